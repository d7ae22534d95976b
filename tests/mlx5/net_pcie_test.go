package mlx5_test

import (
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const inlining = ",txqs_min_inline=0"

// The work is that of the suite mlx5-pcie in tests/bench, and the bounds are what that
// suite counts for DPDK 24.11.
func TestNetPCIeTraffic(t *testing.T) {
	const packets, waiting = 8192, 256
	for _, c := range []struct {
		keys                string
		frame, burst        int
		bytes, transactions float64
	}{
		{"", 60, 32, 255.827, 3.9563},
		{"", 60, 8, 279.713, 4.4256},
		{",mprq_en=1,rxqs_min_mprq=1" + inlining, 60, 32, 181.640, 1.7516},
		{"", 1514, 32, 3435.827, 15.9563},
	} {
		r := newNetRig(t, nil).open(c.keys, ethdev.Config{Depth: 512})
		r.slot.SetManual(true)
		r.model.SetPeer(func([]byte) {})
		frame, bufs := wireDatagram(netOwnMAC, c.frame, 9), make([]mbuf.Buf, c.burst)
		arrive := func(n int) {
			for range n {
				r.model.Inject(frame)
			}
			r.settle()
		}
		forward := func() mlx5model.Traffic {
			for range packets / c.burst {
				if n := r.rx[0].Receive(bufs); r.tx.Send(bufs[:n]) != c.burst {
					t.Fatalf("%+v: a burst of %d; counters %+v", c, n, r.port.Stats())
				}
				r.settle()
				arrive(c.burst)
			}
			return r.model.Usage().PCIe
		}
		arrive(waiting)
		before, after := forward(), forward()
		r.slot.SetManual(false)
		bytes, transactions := float64(after.Bytes-before.Bytes)/packets, float64(after.Transactions-before.Transactions)/packets
		if t.Logf("%.3f bytes and %.4f transactions", bytes, transactions); bytes > c.bytes || transactions > c.transactions {
			t.Errorf("that is more than %+v", c)
		}
	}
}

// Long bursts of inlined packets ask for no completion, so something else must.
func TestNetCountsInlinedBursts(t *testing.T) {
	const burst = 20
	frame := netFlow{payload: 46}.frame()
	start := func(t *testing.T) *netRig {
		r := newNetRig(t, nil).open(inlining, ethdev.Config{})
		r.slot.SetManual(true)
		r.tx.SendOrDrop(r.burst(frame, burst))
		return r
	}
	want := func(r *netRig, sent, lost uint64) {
		r.Helper()
		if s := r.port.Stats(); s.TxPackets != sent || s.TxBytes != 100*sent || s.TxDropped != lost {
			r.Errorf("counters %+v, want %d sent and %d lost", s, sent, lost)
		}
	}
	t.Run("Idle", func(t *testing.T) {
		r := start(t)
		for round := range uint64(100) { // several laps of the ring
			want(r, round*burst, 0)
			r.settle()
			want(r, (round+1)*burst, 0)
			r.tx.SendOrDrop(r.burst(frame, burst))
		}
		r.slot.SetManual(false)
	})
	t.Run("Failed", func(t *testing.T) {
		r := start(t)
		r.settle()
		r.model.FailNextSend(prm.SyndromeLocalProtection)
		r.tx.SendOrDrop(r.burst(frame, burst))
		r.settle()
		want(r, burst, 0)
		r.slot.SetManual(false)
		r.tx.Release()
		want(r, burst, burst)
	})
	for name, stuck := range map[string]bool{"Closed": false, "ClosedStuck": true} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			sent, lost := uint64(0), uint64(burst)
			if !stuck {
				r.settle()
				sent, lost = lost, sent
				r.slot.SetManual(false)
			}
			r.tx.Release()
			r.rx[0].Release()
			testenv.Must(t, r.port.Close())
			want(r, sent, lost)
		})
	}
	t.Run("FullRing", func(t *testing.T) {
		r := start(t)
		taken := uint64(burst)
		for n := burst; n > 0; taken += uint64(n) {
			bufs := r.burst(frame, burst)
			n = r.tx.Send(bufs)
			r.cache.Free(bufs[n:]...)
		}
		want(r, 0, 0)
		r.settle()
		want(r, taken, 0)
		r.slot.SetManual(false)
	})
}
