package ringnet

import (
	"cmp"
	"sync/atomic"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/ring"
)

// wire is one direction of a link: a ring for each queue of the receiving port.
type wire struct {
	rings    []*ring.Ring[mbuf.Buf]
	borrowed bool // the rings are the program's
	// steering is the receiver's RSS, which senders apply. It is nil without
	// RSS, and then stays so.
	steering      atomic.Pointer[steering]
	unplugged     atomic.Bool            // the receiver has stopped
	senderChanged atomic.Pointer[func()] // the sending port's Setup.Changed
	users         atomic.Int32           // ends not yet closed
}

// steering never changes once it is published.
type steering struct {
	ethdev.RSS
	hasher *packet.Hasher
}

func newWire(config ethdev.Config) (*wire, error) {
	w := &wire{}
	for range config.RxQueues {
		r, err := ring.New[mbuf.Buf](ring.Config{
			Size:           cmp.Or(config.Depth, defaultDescriptors),
			SingleProducer: config.TxQueues == 1 || config.RSS == nil && config.TxQueues <= config.RxQueues,
			SingleConsumer: true,
		})
		if err != nil {
			return nil, err
		}
		w.rings = append(w.rings, r)
	}
	if config.RSS != nil {
		return w, w.steer(kit.DefaultRSS(config.RxQueues))
	}
	return w, nil
}

func (w *wire) steer(rss ethdev.RSS) error {
	hasher, err := packet.NewHasher(rss.Key, rss.Fields)
	if err == nil {
		w.steering.Store(&steering{rss, hasher})
	}
	return err
}

// leave frees what is in the rings once neither end can touch them.
func (w *wire) leave() {
	if w.users.Add(-1) > 0 || w.borrowed {
		return
	}
	var burst [64]mbuf.Buf
	for _, r := range w.rings {
		for n := r.DequeueBurst(burst[:]); n > 0; n = r.DequeueBurst(burst[:]) {
			mbuf.Free(burst[:n]...)
		}
	}
}

type device struct {
	kit.Settings
	port    uint16
	in, out *wire
}

func newDevice(s ethdev.Setup, in, out *wire) *device {
	var info ethdev.Info
	if !out.borrowed {
		info.Offloads = mbuf.OffloadChecksum | mbuf.OffloadSegmentation | mbuf.OffloadVLAN
	}
	if in.steering.Load() != nil {
		info.RSSFields = packet.HashAll
	}
	out.senderChanged.Store(&s.Changed)
	in.users.Add(1)
	out.users.Add(1)
	return &device{Settings: kit.NewSettings(info), port: s.Port, in: in, out: out}
}

func (d *device) Link() ethdev.Link {
	if d.out.unplugged.Load() {
		return ethdev.Link{Reason: "the other port of the pair is closed"}
	}
	return ethdev.Link{Up: true}
}

func (d *device) RSS() ethdev.RSS             { return d.in.steering.Load().RSS }
func (d *device) SetRSS(rss ethdev.RSS) error { return d.in.steer(rss) }

func (d *device) Stop() error {
	d.in.unplugged.Store(true)
	if changed := d.in.senderChanged.Load(); changed != nil {
		(*changed)()
	}
	return nil
}

func (d *device) Close() error {
	d.in.leave()
	d.out.leave()
	return nil
}

func (d *device) Receiver(queue int) ethdev.Receiver {
	if len(d.in.rings) == 0 {
		return absent{}
	}
	return &receiver{ring: d.in.rings[queue], port: d.port}
}

func (d *device) Sender(queue int) ethdev.Sender {
	switch w := d.out; {
	case len(w.rings) == 0:
		return absent{}
	case w.steering.Load() != nil:
		return &spreader{wire: w}
	default:
		return &sender{wire: w, ring: w.rings[queue%len(w.rings)]}
	}
}
