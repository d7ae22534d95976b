package virtio

import (
	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// turns is a receive queue that serves several rings, which share an interrupt. A
// port with more transmit than receive queues needs it, as rings come in pairs.
type turns struct {
	_     cpu.CacheLinePad
	rings []*receiver
	next  int
	_     cpu.CacheLinePad
}

// queueOf returns the receive queue that serves a pair's ring.
func (d *device) queueOf(pair int) int { return pair % d.setup.RxQueues }

func (d *device) Receiver(i int) ethdev.Receiver {
	t := new(turns)
	for pair, rx := range d.receivers {
		if d.queueOf(pair) == i {
			t.rings = append(t.rings, rx)
		}
	}
	if len(t.rings) == 1 {
		return t.rings[0]
	}
	return t
}

func (t *turns) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	for i := 0; i < len(t.rings) && n == 0; i++ {
		n, bytes = t.rings[t.next].Receive(q, bufs)
		t.next = (t.next + 1) % len(t.rings)
	}
	return n, bytes
}

func (t *turns) Arm(q *ethdev.Queue) (fd int, ready bool) {
	for i, rx := range t.rings {
		own, ready := rx.Arm(q)
		if ready {
			return -1, true
		}
		if i == 0 || own < 0 { // if one ring must be polled, so must the queue
			fd = own
		}
	}
	return fd, false
}

func (t *turns) Disarm(q *ethdev.Queue) {
	for _, rx := range t.rings {
		rx.Disarm(q)
	}
}
