package porttest

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/pooltest"
	"github.com/gopmd/gopmd/internal/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

const lossyFrameLen = 60

// lossy is a device that takes every packet, and can report earlier ones lost.
type lossy struct{ lost int }

func (*lossy) Info() ethdev.Info                            { return ethdev.Info{MTU: 1500, MaxMTU: 1500} }
func (*lossy) Link() ethdev.Link                            { return ethdev.Link{Up: true} }
func (d *lossy) Receiver(int) ethdev.Receiver               { return d }
func (d *lossy) Sender(int) ethdev.Sender                   { return d }
func (*lossy) Stop() error                                  { return nil }
func (*lossy) Close() error                                 { return nil }
func (*lossy) Receive(*ethdev.Queue, []mbuf.Buf) (int, int) { return 0, 0 }

func (d *lossy) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	q.Retract(ethdev.TxError, d.lost, d.lost*lossyFrameLen)
	q.Cache().Free(bufs...)
	return len(bufs)
}

// CheckSteadyCounts opens a port whose device loses packets after taking them,
// and requires that the sent counts that a monitor gives fall only at a reset.
func CheckSteadyCounts(t testing.TB, rt *eal.Runtime, monitor func(*ethdev.Port) (packets, bytes uint64)) {
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 256})
	testenv.Must(t, err)
	device, cache := new(lossy), pooltest.Cache(t, pool)
	port, err := ethdev.NewPort(rt, "net_lossy", "", ethdev.Config{Pool: pool}, func(ethdev.Setup) (ethdev.Backend, error) { return device, nil })
	testenv.Must(t, err)
	tx, err := port.LeaseTx(0, cache)
	testenv.Must(t, err)
	defer tx.Release()
	for i, step := range []struct {
		reset        bool
		lost, sent   int
		exact, shown uint64
	}{
		{sent: 10, exact: 10, shown: 10},
		{lost: 4, sent: 1, exact: 7, shown: 10},
		{sent: 5, exact: 12, shown: 12},
		{reset: true, sent: 2, exact: 2, shown: 2},
		{lost: 6, sent: 1, exact: 0, shown: 2},
	} {
		if device.lost = step.lost; step.reset {
			port.ResetStats()
		}
		burst := make([]mbuf.Buf, step.sent)
		tx.SendOrDrop(burst[:cache.AllocPackets(burst, 0, lossyFrameLen)])
		packets, bytes := monitor(port)
		if exact := port.Stats().TxPackets; packets != step.shown || bytes != step.shown*lossyFrameLen || exact != step.exact {
			t.Errorf("step %d, %+v: the monitor has %d packets and %d bytes, and the port %d packets", i, step, packets, bytes, exact)
		}
	}
}
