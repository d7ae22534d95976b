package ethdev_test

import (
	"slices"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

func (h host) tap(port *ethdev.Port) (tap *ethdev.Mirror, detach func()) {
	tap, err := port.Mirror(ethdev.MirrorConfig{Rx: true, Tx: true, SnapLen: 2000})
	testenv.Must(h, err)
	return tap, tap.Close
}

func TestCaptureShowsWhatWasSentOnce(t *testing.T) {
	h, device := newHost(t), newFake()
	port := h.open(device, ethdev.Config{})
	_, tx := h.lease(port, 0)
	tap, detach := h.tap(port)
	testenv.Must(t, port.SetMTU(1500)) // which stores the frame limit again

	device.room = 3
	burst := h.packets(60, unsendable, 1600, 61, 62, 63, 64)
	burst[4].SetVLAN(mbuf.VLAN{TPID: 0x8100, TCI: 1})
	burst = burst[tx.Send(burst):]
	tx.Send(burst) // handed back again
	device.room = 2
	tx.SendOrDrop(burst)
	detach()
	device.room = 1
	tx.SendOrDrop(h.packets(70))

	var got []int
	for p := range tap.Drain() {
		got = append(got, len(p.Data))
	}
	if want := []int{60, 61, 66, 63}; !slices.Equal(got, want) || tap.Lost() != 0 || len(device.sent) != len(want)+1 {
		t.Errorf("captured lengths %v and lost %d of %d sent, want %v", got, tap.Lost(), len(device.sent), want)
	}
}

type sink struct{ *fake }

func (s sink) Sender(int) ethdev.Sender { return s }

func (sink) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	q.Cache().Free(bufs...)
	return len(bufs)
}

func TestCaptureAllocatesNothingAndHoldsNoBuffer(t *testing.T) {
	h := newHost(t)
	port := h.open(sink{newFake()}, ethdev.Config{})
	rx, tx := h.lease(port, 0)
	tap, _ := h.tap(port)
	burst := make([]mbuf.Buf, 32)
	allocs := testing.AllocsPerRun(100, func() { tx.SendOrDrop(burst[:rx.Receive(burst)]) })
	if allocs != 0 || h.pool.Available() != h.pool.Size() || tap.Lost() == 0 {
		t.Errorf("%v allocations, %d buffers out, %d lost from a full ring", allocs, h.pool.Size()-h.pool.Available(), tap.Lost())
	}
}
