package memif

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/unixsock"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// device is a port's control side. Its sessions come and go on a goroutine of
// their own, and reach the queues through each one's inbox.
type device struct {
	kit.Settings
	kit.LinkState
	options     Options
	setup       ethdev.Setup
	access      unixsock.Access
	address     atomic.Pointer[packet.MAC] // for the queues, in IP mode
	wholeSecret bool                       // a client's next try is with all of it
	memory      *hugepage.Memory
	receivers   []*receiver
	senders     []*sender
	listener    *listener // a server's

	ctx      context.Context // ends at Stop
	cancel   context.CancelCauseFunc
	sessions sync.WaitGroup
	missed   atomic.Uint64 // frames in rings that no queue came to
}

var errStopped = errors.New("the port was closed")

func newDevice(rt *eal.Runtime, o Options, setup ethdev.Setup) (_ ethdev.Backend, err error) {
	access, err := unixsock.ParseAccess(o.PeerUser)
	if err != nil {
		return nil, err
	}
	d := &device{
		access:   access,
		Settings: kit.NewSettings(ethdev.Info{}),
		options:  o,
		setup:    setup,
		memory:   rt.Memory(),
	}
	d.address.Store(new(d.Info().MAC))
	d.setDown(fmt.Errorf("waiting for a peer on %q", o.Socket))
	d.ctx, d.cancel = context.WithCancelCause(context.Background())
	defer func() {
		if err != nil {
			d.cancel(err)
			err = errors.Join(err, d.Close())
		}
	}()
	for range setup.RxQueues {
		connected, err := eventfd.New()
		if err != nil {
			return nil, err
		}
		d.receivers = append(d.receivers, &receiver{port: setup.Port, dataRoom: setup.Pool.DataRoom(), connected: connected, address: &d.address})
	}
	for range setup.TxQueues {
		d.senders = append(d.senders, &sender{pool: setup.Pool})
	}
	if o.Server {
		d.listener, err = eal.Shared[listeners](rt).join(d)
	} else {
		d.sessions.Go(d.keepConnecting)
	}
	return d, err
}

func (d *device) Receiver(i int) ethdev.Receiver { return d.receivers[i] }
func (d *device) Sender(i int) ethdev.Sender     { return d.senders[i] }

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	return map[ethdev.DropReason]uint64{ethdev.RxMissed: d.missed.Load()}
}

func (d *device) SetMAC(mac packet.MAC) error {
	d.address.Store(&mac)
	return d.Settings.SetMAC(mac)
}

// setDown records why there is no link.
func (d *device) setDown(cause error) {
	d.Record(ethdev.Link{Reason: cause.Error()}, d.setup.Changed)
}

// serve hands a session's rings to the queues, and returns when it has ended.
func (d *device) serve(s *session, c channel, peer string) error {
	served := min(len(s.rx), len(d.receivers))
	if err := s.shareQueues(served); err != nil {
		return err
	}
	s.watchInterrupts()
	for i, r := range s.rx[:served] {
		if unseen := d.receivers[i].deliver(r); unseen != nil {
			for _, r := range append([]*ring{unseen}, unseen.siblings...) {
				d.missed.Add(uint64(r.framesLeft()))
			}
			unseen.session.release()
		}
		d.receivers[i].connected.Signal()
	}
	for i, r := range s.tx[:min(len(s.tx), len(d.senders))] {
		if unseen := d.senders[i].deliver(r); unseen != nil {
			unseen.session.release()
		}
	}
	d.setup.Log.Debug().Str("peer", strconv.Quote(peer)).Bool("ip_mode", s.ip).Msg("connected")
	d.Record(ethdev.Link{Up: true}, d.setup.Changed)
	if len(s.rx) < len(d.receivers) || len(s.tx) < len(d.senders) {
		d.setup.Log.Warn().Int("rx_queues", len(s.rx)).Int("tx_queues", len(s.tx)).
			Msg("the peer has fewer queues, so the rest stay down: give both ends the same number")
	}
	err := c.awaitEnd()
	d.endLoan(s, c, err)
	s.end()
	return err
}

func (d *device) Stop() error {
	var err error
	if d.listener != nil {
		err = d.listener.leave(d)
	}
	d.cancel(errStopped)
	d.sessions.Wait()
	return err
}

func (d *device) Close() error {
	for _, r := range d.receivers {
		r.close()
		r.connected.Close()
	}
	for _, s := range d.senders {
		s.close()
	}
	return nil
}
