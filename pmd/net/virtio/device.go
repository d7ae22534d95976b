package virtio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// transport is the way to a device, for one session. Its methods are called in this order.
type transport interface {
	// negotiate agrees on the features that choose picks from the device's.
	negotiate(choose func(offered virtio.Features) (virtio.Features, error)) (plan, error)
	// start gives the device the session's rings, sets their kicks, and lets it run.
	start(s *session) error
	// wait returns why the device is gone, or nil once the session's context ends.
	wait(s *session) error
	// stop returns once the device no longer uses the rings or their buffers.
	stop(s *session) error
}

// device is what the control side has in common on both transports.
type device struct {
	kit.LinkState
	setup     ethdev.Setup
	rings     Rings
	memory    *hugepage.Memory
	stock     stock
	receivers []*receiver
	senders   []*sender

	ctx     context.Context // ends at Stop
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	pools   int           // how many private ones were made
	missed  atomic.Uint64 // frames in rings that no queue came to
}

var errStopped = errors.New("the port was closed")

func newDevice(rt *eal.Runtime, rings Rings, setup ethdev.Setup) (*device, error) {
	d := &device{setup: setup, rings: rings, memory: rt.Memory(), stock: newStock(setup.Pool, setup.Port)}
	size := cmp.Or(rings.Size, setup.Depth, defaultRingSize)
	if size < minRingSize || size > virtio.MaxRingSize || size&(size-1) != 0 {
		return nil, fmt.Errorf("ring size %d: choose a power of two from %d to %d", size, minRingSize, virtio.MaxRingSize)
	}
	d.rings.Size = size
	if d.stock.capacity < minCapacity {
		return nil, fmt.Errorf("the pool's buffers hold %d bytes beside a virtio header: use a DataRoom that leaves at least %d", d.stock.capacity, minCapacity)
	}
	d.ctx, d.cancel = context.WithCancelCause(context.Background())
	for range setup.Queues { // the device may use the receive ring of every pair
		d.receivers = append(d.receivers, &receiver{stock: d.stock, interrupt: -1})
	}
	for range setup.TxQueues {
		d.senders = append(d.senders, &sender{link: &d.LinkState})
	}
	return d, nil
}

// queueOf returns the receive queue that serves a pair's ring.
func (d *device) queueOf(pair int) int { return pair % d.setup.RxQueues }

func (d *device) Receiver(i int) ethdev.Receiver { return kit.InTurn(d.receivers, i, d.setup.RxQueues) }
func (d *device) Sender(i int) ethdev.Sender     { return d.senders[i] }

const (
	sendSegmentation    = virtio.NetHostTSO4 | virtio.NetHostTSO6
	receiveSegmentation = virtio.NetGuestTSO4 | virtio.NetGuestTSO6
	longestMerged       = ethdev.FrameOverhead + packet.IPv6Len + 1<<16
)

// choose picks the features of the data path.
func (d *device) choose(offered virtio.Features) (virtio.Features, error) {
	if !offered.Has(virtio.Version1) {
		return 0, errors.New("the device speaks only legacy virtio: enable virtio 1.0 on it")
	}
	chosen := virtio.Version1
	// take adds what is offered of some features, if what they depend on is chosen.
	take := func(wanted bool, features, needAnyOf virtio.Features) {
		if wanted && chosen&needAnyOf != 0 {
			chosen |= offered & features
		}
	}
	take(d.rings.Packed, virtio.RingPacked, chosen)
	take(!d.rings.NoInOrder, virtio.InOrder, chosen)
	take(!d.rings.NoMergeable, virtio.NetMergeable, chosen)
	take(!d.rings.NoOffloads, virtio.NetChecksum|virtio.NetGuestChecksum, chosen)
	take(true, sendSegmentation|virtio.NetHostUSO, virtio.NetChecksum)
	take(true, virtio.NetHostECN, sendSegmentation)
	// A merged packet must fit the ring, or the device would wait for room for ever.
	take(d.longestFrame(chosen, d.rings.Size) >= longestMerged, receiveSegmentation, virtio.NetGuestChecksum)
	take(true, virtio.NetGuestECN, receiveSegmentation)
	return chosen, nil
}

// longestFrame returns the most that a receive ring can hold at once.
func (d *device) longestFrame(features virtio.Features, ringSize int) int {
	if features.Has(virtio.NetMergeable) {
		return min(ringSize, maxMerged) * d.stock.capacity
	}
	return d.stock.capacity
}

// connect brings a device up, and hands its rings to the queues.
func (d *device) connect(t transport) (*session, error) {
	p, err := t.negotiate(d.choose)
	if err != nil {
		return nil, err
	}
	s, err := newSession(d.ctx, d.memory, p)
	if err != nil {
		return nil, fmt.Errorf("allocating rings: %w", err)
	}
	if err := d.supply(s, p); err != nil {
		s.fail(err)
		return nil, errors.Join(err, releaseAll(s.rings))
	}
	rxCount, txCount := min(len(d.receivers), p.pairs), min(len(d.senders), p.pairs)
	cache := d.setup.Pool.NewCache()
	for _, r := range s.rx[:rxCount] {
		d.stock.fill(r, r.cacheOr(cache)) // the queue counts a shortage, and makes it up
		r.publish()
	}
	cache.Close()
	if err := t.start(s); err != nil {
		s.fail(err)
		if stopErr := t.stop(s); stopErr != nil {
			return nil, errors.Join(err, stopErr) // the device may still write to the buffers
		}
		return nil, errors.Join(err, releaseAll(s.rings))
	}
	for i, r := range s.rx[:rxCount] {
		r.kick()
		if unseen := d.receivers[i].waiting.Swap(r); unseen != nil {
			d.missed.Add(unseen.discardReceived(0))
			d.report(unseen.release())
		}
		d.receivers[i].interrupt.SignalShared()
	}
	for i, r := range s.tx[:txCount] {
		d.report(d.senders[i].deliver(r))
	}
	d.setup.Log.Debug().Str("features", fmt.Sprintf("%#x", uint64(p.features))).
		Bool("packed", p.features.Has(virtio.RingPacked)).Int("ring_size", p.ringSize).Msg("device started")
	return s, nil
}

// serve lasts as long as a session, and then stops its device. After an error
// the device may still be running, and so keeps its buffers.
func (d *device) serve(t transport, s *session) error {
	s.fail(t.wait(s))
	d.setLink(ethdev.Link{Reason: context.Cause(s.ctx).Error()})
	if err := t.stop(s); err != nil {
		return err
	}
	s.ended.Store(true)
	for _, rx := range d.receivers {
		rx.interrupt.SignalShared()
	}
	spare := s.rx[min(len(d.receivers), len(s.rx)):]
	d.report(errors.Join(releaseAll(spare), releaseAll(s.tx[min(len(d.senders), len(s.tx)):])))
	return nil
}

func releaseAll(rings []*ring) (err error) {
	for _, r := range rings {
		err = errors.Join(err, r.release())
	}
	return err
}

func (d *device) report(err error) {
	if err != nil {
		d.setup.Log.Error().Err(err).Msg("freeing old rings")
	}
}

func (d *device) setLink(link ethdev.Link) { d.Record(link, d.setup.Changed) }

// halt ends the session, and waits until its device has been stopped.
func (d *device) halt() {
	d.cancel(errStopped)
	d.running.Wait()
}

func (d *device) Close() (err error) {
	d.cancel(errStopped)
	for _, rx := range d.receivers {
		err = errors.Join(err, rx.leave(), rx.deliver(nil))
	}
	for _, tx := range d.senders {
		err = errors.Join(err, tx.leave(), tx.deliver(nil))
	}
	return err
}
