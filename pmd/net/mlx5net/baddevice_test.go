package mlx5net

import (
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

// Each case spoils one completion of a burst that has looped back.
func TestImpossibleCompletions(t *testing.T) {
	const burst, spoilt = 16, 11
	for name, c := range map[string]struct {
		send   bool
		spoil  func(*prm.CQE)
		reason string
	}{
		"ReceiveLength":  {false, func(c *prm.CQE) { c.ByteCount.Set(2049) }, "2049 bytes"},
		"ReceiveNothing": {false, func(c *prm.CQE) { c.ByteCount.Set(0) }, "0 bytes"},
		"ReceiveIndex":   {false, func(c *prm.CQE) { c.WQECounter.Set(3) }, "out of turn"},
		"Compressed":     {false, func(c *prm.CQE) { c.OpOwn |= 0xc }, "unknown kind"},
		"SendBeyond":     {true, func(c *prm.CQE) { c.WQECounter.Set(300) }, "not outstanding"},
		"SendWithin":     {true, func(c *prm.CQE) { c.WQECounter.Set(1) }, "not outstanding"},
		"SendKind":       {true, func(c *prm.CQE) { c.OpOwn |= 0x20 }, "unknown kind"},
	} {
		t.Run(name, func(t *testing.T) {
			adapter, err := mlx5sim.New(mlx5sim.Config{Loopback: true})
			testenv.Must(t, err)
			rt, slot := sim.Start(t, adapter)
			pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024})
			testenv.Must(t, err)
			var d *device
			port, err := ethdev.NewPort(rt, driverName, "", ethdev.Config{Pool: pool}, func(setup ethdev.Setup) (_ ethdev.Backend, err error) {
				d = &device{setup: setup}
				d.adapter, err = mlx5.Open(rt, slot.Address(), mlx5.ClassEth)
				testenv.Must(t, err)
				return d, d.open()
			})
			testenv.Must(t, err)
			cache := pooltest.Cache(t, pool)
			rx, err := port.LeaseRx(0, cache)
			testenv.Must(t, err)
			defer rx.Release()
			tx, err := port.LeaseTx(0, cache)
			testenv.Must(t, err)
			defer tx.Release()

			slot.SetManual(true)
			bufs := make([]mbuf.Buf, burst)
			for i := range bufs {
				bufs[i] = pooltest.Packet(t, cache, broadcast[:])
				clear(bufs[i].Append(54))
			}
			tx.SendOrDrop(bufs)
			for slot.Step() {
			}
			slot.SetManual(false)
			if c.send {
				c.spoil(d.senders[0].cq.Peek())
				if tx.SendOrDrop([]mbuf.Buf{pooltest.Packet(t, cache, make([]byte, 60))}); port.Stats().Drops[ethdev.TxLinkDown] != 1 {
					t.Errorf("sending went on: %+v", port.Stats())
				}
			} else {
				entries, _ := d.receivers[0].ring.cq.Ring()
				c.spoil(&entries[spoilt])
				n := rx.Receive(bufs)
				if cache.Free(bufs[:n]...); n != spoilt || rx.Receive(bufs) != 0 || rx.Err() == nil {
					t.Errorf("received %d frames, want %d and then an error, which is %v", n, spoilt, rx.Err())
				}
			}
			if link := port.Link(); link.Up || !strings.Contains(link.Reason, c.reason) {
				t.Errorf("the link is %+v, want it down for %q", link, c.reason)
			}
		})
	}
}
