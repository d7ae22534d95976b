package kit

import (
	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// WakingReceiver is a receive ring that can be slept on.
type WakingReceiver interface {
	ethdev.Receiver
	ethdev.Waker
}

type turns struct {
	_     cpu.CacheLinePad
	rings []WakingReceiver
	next  int
	_     cpu.CacheLinePad
}

// InTurn returns one of so many receive queues, for a device that may use more rings
// than the port has queues. The queue serves each ring whose index it equals, modulo
// queues. Those rings must wake a sleeper through the same descriptor.
func InTurn[R WakingReceiver](rings []R, queue, queues int) ethdev.Receiver {
	t := new(turns)
	for i := queue; i < len(rings); i += queues {
		t.rings = append(t.rings, rings[i])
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
