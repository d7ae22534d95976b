package ringnet

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

type device struct {
	kit.Settings
	port    uint16
	queues  int // that receive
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
	return &device{Settings: kit.NewSettings(info), port: s.Port, queues: s.RxQueues, in: in, out: out}
}

func (d *device) Link() ethdev.Link {
	if d.out.unplugged.Load() {
		return ethdev.Link{Reason: "the other port of the pair is closed, stopped or down"}
	}
	return ethdev.Link{Up: true}
}

func (d *device) RSS() ethdev.RSS             { return d.in.steering.Load().RSS }
func (d *device) SetRSS(rss ethdev.RSS) error { return d.in.steer(rss) }

func (d *device) Stop() error {
	d.in.plug(false)
	return nil
}

func (d *device) Close() error {
	d.in.leave()
	d.out.leave()
	return nil
}

func (d *device) Receiver(queue int) ethdev.Receiver {
	if len(d.in.rings()) == 0 {
		return absent{}
	}
	return &receiver{wire: d.in, first: queue, next: queue, stride: d.queues, port: d.port}
}

func (d *device) Sender(queue int) ethdev.Sender {
	switch w := d.out; {
	case len(w.rings()) == 0:
		return absent{}
	case w.steering.Load() != nil:
		return &spreader{wire: w}
	default:
		return &sender{wire: w, ring: w.rings()[queue%len(w.rings())]}
	}
}

// half is a port of a pair. Its wires outlast a restart, as the other port is using them.
type half struct{ *device }

func (h half) SetLinkUp(up bool) error {
	h.in.plug(up)
	return nil
}

func (h half) Restart(s ethdev.Setup) error {
	if depth := h.in.config.Size; cmp.Or(s.Depth, depth) != depth {
		return fmt.Errorf("the rings of a pair keep their depth of %d: %w", depth, errors.ErrUnsupported)
	}
	if h.out.config.SingleProducer {
		if err := h.out.grow(s.TxQueues); err != nil {
			return err
		}
	}
	h.queues = s.RxQueues
	return h.in.serve(s.RxQueues, h.in.steering.Load() != nil)
}
