package ethdev_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// drifting is a device whose MTU changes by itself.
type drifting struct {
	*fake
	mtu, reads atomic.Int32
}

func (d *drifting) Info() ethdev.Info {
	d.reads.Add(1)
	return ethdev.Info{MTU: int(d.mtu.Load()), MaxMTU: 9000}
}

func TestAPortFollowsEventsAndNotLooks(t *testing.T) {
	h, device := newHost(t), &drifting{fake: newFake()}
	device.mtu.Store(1500)
	var changed func()
	port, err := ethdev.NewPort(h.rt, "net_fake", "", ethdev.Config{Pool: h.pool}, func(s ethdev.Setup) (ethdev.Backend, error) {
		changed = s.Changed
		return device, nil
	})
	testenv.Must(t, err)
	_, tx := h.lease(port, 0)
	reads := device.reads.Load()
	if allocs := testing.AllocsPerRun(10, func() { port.Info() }); allocs != 0 || device.reads.Load() != reads {
		t.Errorf("Info made %v allocations and asked the driver %d times", allocs, device.reads.Load()-reads)
	}
	device.mtu.Store(3000)
	changed()
	testenv.Eventually(t, "a long frame is sent", func() bool {
		tx.SendOrDrop(h.packets(3000))
		return len(device.sent) > 0
	})
	testenv.Must(t, port.Close())
	changed() // a late event is harmless
}

func TestAFrameBeyondTheDevicesOneTagIsCounted(t *testing.T) {
	h, device := newHost(t), newFake()
	device.info.OneTag = true
	port := h.open(device, ethdev.Config{})
	_, tx := h.lease(port, 0)
	tx.SendOrDrop(h.packets(1518, 1519))
	wantStats(t, port.Stats(), ethdev.Stats{TxPackets: 1, TxBytes: 1518, TxDropped: 1, Drops: drops{ethdev.TxTooLong: 1}})
}

// late is a device that says afterwards what it has sent.
type late struct {
	*fake
	left    uint64
	failure error
}

func (l *late) Sender(int) ethdev.Sender      { return l }
func (l *late) Sent() (packets, bytes uint64) { return l.left, 60 * l.left }

func (l *late) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	q.End(l.failure)
	return l.fake.Send(q, bufs)
}

func TestOnlyConfirmedPacketsCountAsSent(t *testing.T) {
	h, device := newHost(t), &late{fake: newFake()}
	port := h.open(device, ethdev.Config{})
	rx, tx := h.lease(port, 0)
	rx.Release()
	tx.SendOrDrop(h.packets(60, 60, 60, 60))
	wantStats(t, port.Stats(), ethdev.Stats{})
	device.left = 2
	wantStats(t, port.Stats(), ethdev.Stats{TxPackets: 2, TxBytes: 120})
	device.left = 1 // a driver's mistake
	wantStats(t, port.QueueStats(0), ethdev.Stats{TxPackets: 2, TxBytes: 120})
	port.ResetStats()
	device.left = 3
	tx.Release()
	testenv.Must(t, port.Close())
	device.left = 4 // no longer to be asked
	wantStats(t, port.Stats(), ethdev.Stats{TxPackets: 1, TxBytes: 60})
}

func TestAnOutputThatHasFailedSaysWhy(t *testing.T) {
	h, device := newHost(t), &late{fake: newFake()}
	_, tx := h.lease(h.open(device, ethdev.Config{}), 0)
	testenv.Must(t, tx.Err())
	device.failure = errors.New("the disk is full")
	tx.Send(nil)
	testenv.WantError(t, tx.Err(), "net_fake0: the disk is full")
}
