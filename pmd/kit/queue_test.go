package kit_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

const room, poolSize = 256, 64

// bench is a device whose Receive runs a test, which so has a real queue.
type bench struct {
	kit.Settings
	kit.LinkState
	setup ethdev.Setup
	run   func(q *ethdev.Queue, setup ethdev.Setup)
	calls []string
}

func (b *bench) Receiver(int) ethdev.Receiver { return b }
func (b *bench) Sender(int) ethdev.Sender     { return nil }
func (b *bench) Stop() error                  { b.calls = append(b.calls, "Stop"); return nil }
func (b *bench) Close() error                 { b.calls = append(b.calls, "Close"); return nil }

func (b *bench) Receive(q *ethdev.Queue, _ []mbuf.Buf) (n, bytes int) {
	b.run(q, b.setup)
	return 0, 0
}

// onQueue returns the drops that run counted, and fails if it leaks a buffer.
func onQueue(t *testing.T, run func(q *ethdev.Queue, setup ethdev.Setup)) map[ethdev.DropReason]uint64 {
	rt := porttest.Runtime(t)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: poolSize, DataRoom: room})
	testenv.Must(t, err)
	port, err := ethdev.NewPort(rt, "net_bench", "", ethdev.Config{Pool: pool}, func(setup ethdev.Setup) (ethdev.Backend, error) {
		return &bench{Settings: kit.NewSettings(ethdev.Info{MTU: 900}), setup: setup, run: run}, nil
	})
	testenv.Must(t, err)
	cache := pool.NewCache()
	rx, err := port.LeaseRx(0, cache)
	testenv.Must(t, err)
	rx.Receive(make([]mbuf.Buf, 1))
	rx.Release()
	cache.Close()
	testenv.Must(t, port.Close(), pool.Close())
	return port.Stats().Drops
}

func TestStartUndoesAFailure(t *testing.T) {
	b, failure := new(bench), errors.New("half way")
	if device, err := kit.Start(b, func() error { return failure }); device != nil || !errors.Is(err, failure) || !slices.Equal(b.calls, []string{"Stop", "Close"}) {
		t.Errorf("got %v and %v after %v", device, err, b.calls)
	}
}

func TestRxSlotsChainAndRefill(t *testing.T) {
	drops := onQueue(t, func(q *ethdev.Queue, setup ethdev.Setup) {
		device := make([]mbuf.Buf, 16)
		slots := kit.NewRxSlots(setup, len(device), kit.StrideFor(setup.Pool, 900), func(at int, fresh []mbuf.Buf) { copy(device[at:], fresh) })
		defer slots.Empty()
		for turn := range 70_000 { // positions wrap
			if slots.Refill(q); slots.Held() != 4 {
				t.Fatalf("the device holds %d slots", slots.Held())
			}
			length, want := 1+turn%922, device[slots.Slot(slots.Tail)*4:]
			b := slots.Take(q, uint32(length))
			for i, part := 0, b; !part.IsZero(); i, part = i+1, part.Next() {
				if part != want[i] || len(part.Bytes()) != min(room, length-i*room) || b.Len() != length {
					t.Fatalf("segment %d of %d bytes is not what the device wrote", i, length)
				}
			}
			q.Cache().Free(b)
		}
		if !slots.Take(q, 923).IsZero() || !slots.Take(q, 0).IsZero() {
			t.Error("a frame of a bad length was delivered")
		}
		hoard := make([]mbuf.Buf, poolSize)
		defer q.Cache().Free(hoard[:q.Cache().AllocBurst(hoard)]...)
		if slots.Refill(q); slots.Held() != 1 {
			t.Errorf("the device holds %d slots, with an empty pool", slots.Held())
		}
	})
	if drops[ethdev.RxTooLong] != 1 || drops[ethdev.RxError] != 1 || drops[ethdev.RxNoBuffer] != 1 {
		t.Errorf("drops %v", drops)
	}
}

func TestPartial(t *testing.T) {
	drops := onQueue(t, func(q *ethdev.Queue, _ ethdev.Setup) {
		var p kit.Partial
		for length, delivered := range map[int]bool{13: false, 700: true, 923: false} {
			data := bytes.Repeat([]byte{7}, length)
			p.Add(pooltest.Packet(t, q.Cache(), data[:5]))
			p.AddCopy(q, 0, data[5:])
			b := p.Finish(q, func(mbuf.Buf) bool { return true })
			if b.IsZero() == delivered || delivered && b.Len() != length {
				t.Errorf("%d bytes: delivered is %v", length, !b.IsZero())
			}
			q.Cache().Free(b)
		}
		p.AddCopy(q, 0, []byte{1})
		p.Discard()
	})
	if drops[ethdev.RxTooLong] != 1 || drops[ethdev.RxError] != 1 {
		t.Errorf("drops %v", drops)
	}
}

func TestPacketLeftUncutIsFreedAndCounted(t *testing.T) {
	drops := onQueue(t, func(q *ethdev.Queue, _ ethdev.Setup) {
		if !kit.MustCut.Settle(q, pooltest.Packet(t, q.Cache(), make([]byte, 600))) {
			t.Error("the packet was not taken")
		}
	})
	if drops[ethdev.TxTooLong] != 1 {
		t.Errorf("drops %v", drops)
	}
}

func TestFit(t *testing.T) {
	onQueue(t, func(q *ethdev.Queue, setup ethdev.Setup) {
		other, err := mbuf.NewPool(setup.Pool.Block().Memory(), mbuf.PoolConfig{Size: poolSize})
		testenv.Must(t, err)
		foreign := other.NewCache()
		defer func() { foreign.Close(); testenv.Must(t, other.Close()) }()
		for name, c := range map[string]struct {
			from                 *mbuf.Cache
			segments, most, room int
			want                 kit.Verdict
			copied               bool
		}{
			"fits":         {q.Cache(), 4, 4, 4, kit.Ready, false},
			"no room":      {q.Cache(), 4, 4, 3, kit.MustWait, false},
			"many":         {q.Cache(), 4, 2, 2, kit.Ready, true},
			"many, later":  {q.Cache(), 4, 2, 1, kit.MustWait, false},
			"never":        {q.Cache(), 4, 1, 1, kit.Drop(ethdev.TxTooLong), false},
			"out of reach": {foreign, 1, 4, 4, kit.Ready, true},
		} {
			original := pooltest.Packet(t, c.from, make([]byte, 100))
			for range c.segments - 1 {
				original.Chain(pooltest.Packet(t, c.from, make([]byte, 100)))
			}
			b := original
			if v := kit.Fit(q, &b, q.Cache(), c.most, c.room); v != c.want || (b != original) != c.copied || b.Len() != 100*c.segments {
				t.Errorf("%s: verdict %d, copied %v, %d bytes", name, v, b != original, b.Len())
			}
			q.Cache().Free(b)
		}
	})
}
