package ethdev_test

import (
	"fmt"
	"maps"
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

func TestFilteredCaptureShowsEachPacketAsSentOrDropped(t *testing.T) {
	h, device := newHost(t), newFake()
	port := h.open(device, ethdev.Config{})
	_, tx := h.lease(port, 0)
	tap, err := port.Mirror(ethdev.MirrorConfig{Tx: true, Drops: true, Filter: func(b mbuf.Buf) bool { return b.Len()%2 == 1 }})
	testenv.Must(t, err)

	device.room = 4
	tx.SendOrDrop(h.packets(1601, 1602, 60, 61, unsendable, 62, 63, 64))
	device.room = 601 // more than is staged at once
	tx.SendOrDrop(h.packets(append(slices.Repeat([]int{60}, 600), 65, 67)...))
	var got []string
	for p := range tap.Drain() {
		got = append(got, fmt.Sprint(p.WireLen, " ", p.Dropped))
	}
	if want := []string{"1601 tx_too_long", "61 ", "17 tx_error", "63 tx_full", "65 ", "67 tx_full"}; !slices.Equal(got, want) || tap.Lost() != 0 {
		t.Errorf("captured %q and lost %d, want %q", got, tap.Lost(), want)
	}
	if stats := port.Stats(); stats.TxPackets != 604 || stats.TxBytes != 60+61+62+600*60+65 {
		t.Errorf("the counters are %+v", stats)
	}
}

func TestCaptureOfDropsAllocatesNothing(t *testing.T) {
	h, device := newHost(t), newFake()
	port := h.open(device, ethdev.Config{})
	rx, tx := h.lease(port, 0)
	config := ethdev.MirrorConfig{Rx: true, Tx: true, Drops: true, Filter: func(mbuf.Buf) bool { return true }}
	tap, err := port.Mirror(config)
	own, ownErr := ethdev.MirrorProgramDrops(h.rt, config)
	testenv.Must(t, err, ownErr)
	device.room = 0
	burst, blocked := make([]mbuf.Buf, 2), h.rt.DropReason("blocked")
	allocs := testing.AllocsPerRun(9, func() {
		rx.Receive(burst)
		blocked.AddPacket(nil, burst[0])
		h.cache.Free(burst[0])
		tx.SendOrDrop(burst[1:])
	})
	own.Close()
	rx.Receive(burst[:1])
	blocked.AddPacket(nil, burst[0])
	h.cache.Free(burst[0])
	reasons := map[string]int{}
	for _, p := range ethdev.DrainMirrors(tap, own) {
		reasons[p.Dropped]++
	}
	if want := map[string]int{"": 21, "blocked": 10, "tx_full": 10}; allocs != 0 || !maps.Equal(reasons, want) || blocked.Total() != 11 {
		t.Errorf("%v allocations, %d blocked, and captured %v", allocs, blocked.Total(), reasons)
	}
}
