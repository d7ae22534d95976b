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

// looped is a port whose burst of 60-byte frames has come back, and waits to be received.
type looped struct {
	device *device
	port   *ethdev.Port
	cache  *mbuf.Cache
	rx     *ethdev.RxQueue
	tx     *ethdev.TxQueue
}

func loopBurst(t *testing.T, o Options, burst int) (l looped) {
	adapter, err := mlx5sim.New(mlx5sim.Config{Loopback: true})
	testenv.Must(t, err)
	rt, slot := sim.Start(t, adapter)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024})
	testenv.Must(t, err)
	l.port, err = ethdev.NewPort(rt, driverName, "", ethdev.Config{Pool: pool}, func(setup ethdev.Setup) (_ ethdev.Backend, err error) {
		l.device = &device{setup: setup, options: o}
		l.device.adapter, err = mlx5.Open(rt, slot.Address(), mlx5.ClassEth)
		testenv.Must(t, err)
		return l.device, l.device.open()
	})
	testenv.Must(t, err)
	l.cache = pooltest.Cache(t, pool)
	l.rx, err = l.port.LeaseRx(0, l.cache)
	testenv.Must(t, err)
	t.Cleanup(l.rx.Release)
	l.tx, err = l.port.LeaseTx(0, l.cache)
	testenv.Must(t, err)
	t.Cleanup(l.tx.Release)

	slot.SetManual(true)
	defer slot.SetManual(false)
	bufs := make([]mbuf.Buf, burst)
	for i := range bufs {
		bufs[i] = pooltest.Packet(t, l.cache, broadcast[:])
		clear(bufs[i].Append(54))
	}
	l.tx.SendOrDrop(bufs)
	for slot.Step() {
	}
	return l
}

// The burst is one session: a title, and arrays of minis in entries 1 and 8.
func TestImpossibleSessions(t *testing.T) {
	const burst, spoilt = 16, 11
	rows, lro := Options{MultiPacketReceive: true, MultiPacketQueues: 1}, Options{LRO: true}
	count := func(n uint32) func([]prm.CQE) { return func(e []prm.CQE) { e[0].ByteCount.Set(n) } }
	mini := func(word uint32) func([]prm.CQE) {
		return func(e []prm.CQE) { prm.Minis(e[8:])[spoilt-8].ByteCount.Set(word) }
	}
	const stride = 1 << prm.StrideCountShift
	for name, c := range map[string]struct {
		options Options
		spoil   func([]prm.CQE)
		good    int
		reason  string
	}{
		"None":        {Options{}, count(0), 0, "compressed 0"},
		"One":         {Options{}, count(1), 0, "compressed 1"},
		"OverRing":    {Options{}, count(513), 0, "compressed 513"},
		"Huge":        {rows, count(1<<32 - 1), 0, "compressed 4294967295"},
		"OverWritten": {Options{}, count(40), burst, "0 bytes"},
		"Counter":     {Options{}, func(e []prm.CQE) { e[0].WQECounter.Set(1) }, 0, "out of turn"},
		"Length":      {Options{}, mini(2049), spoilt, "2049 bytes"},
		"Empty":       {Options{}, mini(0), spoilt, "0 bytes"},
		"NoStrides":   {rows, mini(60), spoilt, "0 strides"},
		"EmptyFiller": {rows, mini(prm.StrideFiller), spoilt, "0 strides"},
		"OverRow":     {rows, mini(54*stride + 60), spoilt, "54 strides"},
		"OverStride":  {rows, mini(stride + 2049), spoilt, "2049 bytes"},
		"Stride":      {rows, func(e []prm.CQE) { e[0].WQECounter.Set(5) }, 0, "from number 5"},
		"Row":         {rows, func(e []prm.CQE) { e[0].WQEID.Set(1) }, 0, "out of turn"},
		"BeyondRow":   {lro, func(e []prm.CQE) { e[spoilt].WQECounter.Set(64) }, spoilt, "from number 64"},
		"MergedNoTCP": {lro, func(e []prm.CQE) { e[spoilt].UserIndex[0] = 2 }, burst - 1, ""},
	} {
		t.Run(name, func(t *testing.T) {
			l, bufs := loopBurst(t, c.options, burst), make([]mbuf.Buf, 64)
			entries, _ := l.device.receivers[0].ring.cq.Ring()
			c.spoil(entries)
			n := l.rx.Receive(bufs)
			if l.cache.Free(bufs[:n]...); n != c.good || l.rx.Receive(bufs) != 0 {
				t.Errorf("received %d frames, want %d", n, c.good)
			}
			if link, stats := l.port.Link(), l.port.Stats(); link.Up != (c.reason == "") || !strings.Contains(link.Reason, c.reason) || link.Up && stats.RxErrors != 1 {
				t.Errorf("the link is %+v, want the reason %q; counters %+v", link, c.reason, stats)
			}
		})
	}
}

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
		"Compressed":     {false, func(c *prm.CQE) { c.OpOwn |= prm.CQECompressed }, "unknown kind"},
		"SendBeyond":     {true, func(c *prm.CQE) { c.WQECounter.Set(300) }, "not outstanding"},
		"SendWithin":     {true, func(c *prm.CQE) { c.WQECounter.Set(1) }, "not outstanding"},
		"SendKind":       {true, func(c *prm.CQE) { c.OpOwn |= 0x20 }, "unknown kind"},
	} {
		t.Run(name, func(t *testing.T) {
			l := loopBurst(t, Options{NoCompression: true}, burst)
			d, port, cache, rx, tx, bufs := l.device, l.port, l.cache, l.rx, l.tx, make([]mbuf.Buf, burst)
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
