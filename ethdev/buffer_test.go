package ethdev_test

import (
	"slices"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// buffer gives tx packets of the lengths from first up to, but without, end.
func (h host) buffer(tx *ethdev.TxQueue, first, end int) (lengths []int) {
	for n := first; n < end; n++ {
		tx.Buffer(h.packets(n)[0])
		lengths = append(lengths, n)
	}
	return lengths
}

func (f *fake) wantSent(t *testing.T, want ...int) {
	t.Helper()
	var got []int
	for _, frame := range f.sent {
		got = append(got, len(frame))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("sent frames of %v bytes, want %v", got, want)
	}
}

func TestBufferWaitsForFlushOrAFullBatch(t *testing.T) {
	h, f := newHost(t), newFake()
	_, tx := h.lease(h.open(f, ethdev.Config{}), 0)
	all := h.buffer(tx, 100, 163)
	f.wantSent(t)
	all = append(all, h.buffer(tx, 163, 170)...)
	f.wantSent(t, all[:64]...)
	for range 2 { // the second has nothing to send
		tx.Flush()
		f.wantSent(t, all...)
	}
}

func TestSendOvertakesAndReleaseFlushes(t *testing.T) {
	h, f := newHost(t), newFake()
	_, tx := h.lease(h.open(f, ethdev.Config{}), 0)
	h.buffer(tx, 100, 102)
	tx.SendOrDrop(h.packets(60))
	f.wantSent(t, 60)
	tx.Release()
	f.wantSent(t, 60, 100, 101)

	h.buffer(tx, 200, 270) // the host checks that these are freed
	tx.Release()
	f.wantSent(t, 60, 100, 101)
}

func TestFlushCountsWhatItDrops(t *testing.T) {
	h, f := newHost(t), newFake()
	port := h.open(f, ethdev.Config{})
	_, tx := h.lease(port, 0)
	f.room = 2
	h.buffer(tx, 100, 105)
	tx.Flush()
	f.room = 100
	h.buffer(tx, 200, 204)
	testenv.Must(t, port.Close())
	tx.Release()
	f.wantSent(t, 100, 101)
	if s := port.Stats(); s.TxPackets != 2 || s.TxDropped != 7 || s.Drops[ethdev.TxFull] != 3 || s.Drops[ethdev.TxLinkDown] != 4 {
		t.Errorf("the counts are %+v", s)
	}
}
