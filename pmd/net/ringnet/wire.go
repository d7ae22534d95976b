package ringnet

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/ring"
)

// wire is one direction of a link. It starts with a ring for each queue of the
// receiving port. A restart only adds rings, as the other end may be running.
type wire struct {
	all      atomic.Pointer[[]*ring.Ring[mbuf.Buf]]
	growing  sync.Mutex
	config   ring.Config
	borrowed bool // the rings are the program's
	// steering is the receiver's RSS, which senders apply. It is nil without
	// RSS, and then stays so.
	steering      atomic.Pointer[steering]
	unplugged     atomic.Bool            // the receiver is closed, or its link is set down
	senderChanged atomic.Pointer[func()] // the sending port's Setup.Changed
	users         atomic.Int32           // ends not yet closed
}

// steering never changes once it is published.
type steering struct {
	ethdev.RSS
	hasher *packet.Hasher
}

func newWire(config ethdev.Config) (*wire, error) {
	w := &wire{config: ring.Config{
		Size:           cmp.Or(config.Depth, defaultDescriptors),
		SingleProducer: config.RSS == nil && config.TxQueues <= config.RxQueues,
		SingleConsumer: true,
	}}
	w.all.Store(new([]*ring.Ring[mbuf.Buf]))
	return w, w.serve(config.RxQueues, config.RSS != nil)
}

func borrow(rings []*ring.Ring[mbuf.Buf]) *wire {
	w := &wire{borrowed: true}
	w.all.Store(new(slices.Clone(rings)))
	return w
}

func (w *wire) rings() []*ring.Ring[mbuf.Buf] { return *w.all.Load() }

// serve fits the wire to so many receive queues.
func (w *wire) serve(queues int, rss bool) error {
	if err := w.grow(queues); err != nil || !rss {
		return err
	}
	return w.steer(kit.DefaultRSS(queues))
}

func (w *wire) grow(n int) error {
	w.growing.Lock()
	defer w.growing.Unlock()
	rings := slices.Clone(w.rings())
	for len(rings) < n {
		r, err := ring.New[mbuf.Buf](w.config)
		if err != nil {
			return err
		}
		rings = append(rings, r)
	}
	w.all.Store(&rings)
	return nil
}

func (w *wire) steer(rss ethdev.RSS) error {
	hasher, err := packet.NewHasher(rss.Key, rss.Fields)
	if err == nil {
		w.steering.Store(&steering{rss, hasher})
	}
	return err
}

func (w *wire) plug(in bool) {
	w.unplugged.Store(!in)
	if changed := w.senderChanged.Load(); changed != nil {
		(*changed)()
	}
}

// leave frees what is in the rings once neither end can touch them.
func (w *wire) leave() {
	if w.users.Add(-1) > 0 || w.borrowed {
		return
	}
	var burst [64]mbuf.Buf
	for _, r := range w.rings() {
		for n := r.DequeueBurst(burst[:]); n > 0; n = r.DequeueBurst(burst[:]) {
			mbuf.Free(burst[:n]...)
		}
	}
}
