package memif

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/eventfd"
	"github.com/gopmd/gopmd/pmd/internal/soft"
)

// device is a port's control side. Its sessions come and go on a goroutine of
// their own, and reach the queues through each one's inbox.
type device struct {
	soft.Settings
	soft.LinkState
	options   Options
	setup     ethdev.Setup
	memory    *hugepage.Memory
	receivers []*receiver
	senders   []*sender
	listener  *listener // a server's

	ctx      context.Context // ends at Stop
	cancel   context.CancelCauseFunc
	sessions sync.WaitGroup
	missed   atomic.Uint64 // frames in rings that no queue came to
}

var errStopped = errors.New("the port was closed")

func newDevice(rt *eal.Runtime, o Options, setup ethdev.Setup) (_ ethdev.Backend, err error) {
	d := &device{
		Settings: soft.NewSettings(ethdev.Info{}),
		options:  o,
		setup:    setup,
		memory:   rt.Memory(),
	}
	d.Record(ethdev.Link{Reason: "waiting for a peer on " + o.Socket}, setup.Log, true)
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
		d.receivers = append(d.receivers, &receiver{port: setup.Port, dataRoom: setup.Pool.DataRoom(), connected: connected})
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

// setDown records why there is no link, and logs it if that is news.
func (d *device) setDown(cause error) {
	d.Record(ethdev.Link{Reason: cause.Error()}, d.setup.Log, d.ctx.Err() != nil)
}

// serve hands a session's rings to the queues, and returns when it has ended.
func (d *device) serve(s *session, c channel, peer string) error {
	s.watchInterrupts()
	for i, r := range s.rx {
		if unseen := d.receivers[i].deliver(r); unseen != nil {
			d.missed.Add(uint64(unseen.framesLeft()))
			unseen.session.release()
		}
		d.receivers[i].connected.Signal()
	}
	for i, r := range s.tx {
		if unseen := d.senders[i].deliver(r); unseen != nil {
			unseen.session.release()
		}
	}
	d.Record(ethdev.Link{Up: true}, d.setup.Log.With().Str("peer", peer).Logger(), false)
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
