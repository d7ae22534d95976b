package kit_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

func TestFirstFatalErrorStays(t *testing.T) {
	var state kit.LinkState
	changes, first := 0, errors.New("first")
	setup := ethdev.Setup{Changed: func() { changes++ }}
	for range 2 {
		state.Record(ethdev.Link{Up: true}, setup.Changed)
	}
	if !state.Up() || state.Fault() != nil || changes != 1 {
		t.Fatalf("up %v with fault %v after %d changes", state.Up(), state.Fault(), changes)
	}
	state.Fail(first, &setup)
	state.Fail(errors.New("second"), &setup)
	state.Record(ethdev.Link{Up: true}, setup.Changed)
	if state.Up() || state.Link() != (ethdev.Link{Reason: "first"}) || !errors.Is(state.Fault(), first) || changes != 2 {
		t.Errorf("link %+v with fault %v after %d changes", state.Link(), state.Fault(), changes)
	}
}

func TestAwaitLooksAgainAfterTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		if kit.Await(time.Second, func() bool { return false }) || time.Since(start) > 2*time.Second {
			t.Errorf("a register that never changes was awaited for %v", time.Since(start))
		}
		looks := 0
		if !kit.Await(time.Second, func() bool { time.Sleep(time.Minute); looks++; return looks == 2 }) {
			t.Error("the device was blamed for a pause of the process")
		}
	})
}

func TestRedialBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var at []time.Duration
		start := time.Now()
		kit.Redial(ctx, 1, 4, func() time.Duration {
			switch at = append(at, time.Since(start)); len(at) {
			case 5:
				return 1
			case 7:
				cancel()
			}
			return 0
		})
		if want := []time.Duration{0, 1, 3, 7, 11, 12, 14}; !slices.Equal(at, want) {
			t.Errorf("attempts at %v, want %v", at, want)
		}
	})
}

func TestCounter32Wraps(t *testing.T) {
	var c kit.Counter32
	c.Update(math.MaxUint32)
	if c.Update(4); c.Total != 1<<32+4 {
		t.Errorf("total %d", c.Total)
	}
}

func TestChangeRollsBack(t *testing.T) {
	setting, refused := 1, errors.New("refused")
	var applied []int
	err := kit.Change(&setting, 2, func() error {
		if applied = append(applied, setting); setting == 2 {
			return refused
		}
		return nil
	})
	if !errors.Is(err, refused) || setting != 1 || !slices.Equal(applied, []int{2, 1}) {
		t.Errorf("setting %d after applying %v: %v", setting, applied, err)
	}
}

func TestLedgerCountsNoPacketAsSentAndLost(t *testing.T) {
	var ledger kit.Ledger
	var spans [3]kit.Span
	for i := range spans {
		ledger.Taken += kit.TallyOf(2, 100)
		ledger.Post(&spans[i])
	}
	ledger.Settle(spans[0].After(), 1)
	scan := func(from uint32, sent kit.Totals) (kit.Totals, bool) { return sent.UpTo(spans[from].After()), true }
	if sent, due := ledger.Completed(scan); sent != (kit.Totals{Packets: 4, Bytes: 200}) || !due {
		t.Errorf("with one completion not reaped: %+v, and more due: %v", sent, due)
	}
	lost := ledger.Abandon(spans[2].Before())
	if packets, bytes := ledger.Report(scan); lost != 2 || packets != 4 || bytes != 200 {
		t.Errorf("%d lost, and %d packets of %d bytes sent", lost, packets, bytes)
	}
}

func TestRingsAreAlignedAndApart(t *testing.T) {
	rings, err := kit.NewRings(porttest.Runtime(t).Memory(), 3, false, 4000, 2)
	testenv.Must(t, err)
	defer func() { testenv.Must(t, rings.Free()) }()
	for i := range 3 {
		descriptors, base := rings.Area(i, 0)
		index, at := rings.Area(i, 1)
		if base%8192 != 0 || base != rings.IOVA(i*8192) || at != base+4096 || len(descriptors) != 4096 || cap(index) != 128 {
			t.Errorf("ring %d has %d bytes at %#x and %d at %#x", i, len(descriptors), base, cap(index), at)
		}
	}
}

func TestPCIRefusesAPoolOutOfReach(t *testing.T) {
	memory, err := hugepage.New(hugepage.Config{Policy: hugepage.Never})
	testenv.Must(t, err)
	pool, err := mbuf.NewPool(memory, mbuf.PoolConfig{Size: 64})
	testenv.Must(t, err)
	_, err = kit.PCI{IDs: []pci.ID{}}.Open(porttest.Runtime(t), "ffff:ff:1f.7", ethdev.Setup{Config: ethdev.Config{Pool: pool}})
	testenv.WantError(t, err, "cannot reach the pool")
	testenv.Must(t, pool.Close(), memory.Close())
}

func TestPCITakesOnlyAnAddress(t *testing.T) {
	rt := porttest.Runtime(t)
	for _, name := range []string{"net_gve0", "ffff:ff:1f.7_representor_vf0"} {
		args, err := eal.ParseDeviceArgs(name)
		testenv.Must(t, err)
		_, err = kit.PCI{}.Open(rt, name, ethdev.Setup{})
		testenv.WantError(t, err, "takes a PCI address")
		testenv.WantError(t, kit.PCI{}.Limits(rt, args, new(ethdev.Limits)), "takes a PCI address")
	}
}
