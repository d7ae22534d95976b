package ethdev_test

import (
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

// moody is a device that is made anew at each start, and fails when it is told to.
type moody struct {
	*fake
	failure *error // of its setters
	filter  ethdev.Filter
	missed  uint64
	errors  uint64
}

func (m *moody) SetMTU(mtu int) error {
	if *m.failure == nil {
		m.info.MTU = mtu
	}
	return *m.failure
}

func (m *moody) SetFilter(f ethdev.Filter) (exact bool, err error) {
	m.filter = f
	return len(f.Unicast) == 0, *m.failure
}

func (m *moody) Drops() map[ethdev.DropReason]uint64 { return drops{ethdev.RxMissed: m.missed} }
func (m *moody) Counters() map[string]uint64         { return map[string]uint64{"crc": m.errors} }

// restartable is a port and the devices that it has had.
type restartable struct {
	*ethdev.Port
	devices             []*moody
	openErr, settingErr error
}

func (h host) restartable(config ethdev.Config) *restartable {
	r, err := new(restartable), error(nil)
	config.Pool = h.pool
	r.Port, err = ethdev.NewPort(h.rt, "net_moody", "", config, func(ethdev.Setup) (ethdev.Backend, error) {
		if r.openErr != nil {
			return nil, r.openErr
		}
		r.devices = append(r.devices, &moody{fake: newFake(), failure: &r.settingErr, errors: 1000})
		return r.last(), nil
	})
	testenv.Must(h, err)
	return r
}

func (r *restartable) last() *moody { return r.devices[len(r.devices)-1] }

func TestRestartKeepsSettingsAndCounters(t *testing.T) {
	h := newHost(t)
	port := h.restartable(ethdev.Config{Queues: 2, MTU: 2000})
	use := func(queue int) {
		rx, tx := h.lease(port.Port, queue)
		h.drain(rx, 1)
		tx.SendOrDrop(h.packets(100, 5000))
		port.last().missed++
		port.last().errors++
		rx.Release()
		tx.Release()
	}
	use(0)
	use(1)
	filter := ethdev.Filter{Promiscuous: true, VLANs: []uint16{0, 7}}
	testenv.Must(t, port.Stop(), port.Stop(), port.SetMTU(3000), port.SetFilter(filter))
	if _, err := port.LeaseRx(0, h.cache); !errors.Is(err, ethdev.ErrStopped) || !port.Stopped() {
		t.Errorf("leasing from a stopped port: %v", err)
	}
	testenv.Must(t, port.Start(t.Context(), ethdev.QueueConfig{Queues: 1}))
	use(0)
	wantStats(t, port.Stats(), ethdev.Stats{RxPackets: 3, RxBytes: 192, TxPackets: 3, TxBytes: 300, TxDropped: 3, RxMissed: 3,
		Drops: drops{ethdev.TxTooLong: 3, ethdev.RxMissed: 3}})
	if d := port.last(); d.info.MTU != 3000 || !reflect.DeepEqual(d.filter, filter) || port.QueueStats(0).TxPackets != 2 || port.DeviceCounters()["crc"] != 3 {
		t.Errorf("the new device is %+v, with %+v and %v", d, d.info, port.DeviceCounters())
	}
	port.ResetStats()
	wantStats(t, port.Stats(), ethdev.Stats{Drops: drops{}})
	if port.last().errors = 2; port.DeviceCounters()["crc"] != 2 {
		t.Errorf("after a reset of both the port and the device, the counters are %v", port.DeviceCounters())
	}
}

func TestStartWaitsForLeasesAndSurvivesFailure(t *testing.T) {
	h, broken := newHost(t), errors.New("broken")
	port := h.restartable(ethdev.Config{MTU: 2000})
	start := func() error { return port.Start(t.Context(), ethdev.QueueConfig{}) }
	testenv.WantError(t, start(), "call Stop first")
	rx, tx := h.lease(port.Port, 0)
	testenv.Must(t, port.Stop())
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	testenv.WantError(t, port.Start(ended, ethdev.QueueConfig{}), "receive queue 0 is still leased")
	testenv.WantError(t, port.Start(ended, ethdev.QueueConfig{Depth: 3}), "power of two")

	port.openErr = broken
	result := make(chan error)
	go func() { result <- start() }()
	rx.Release()
	tx.Release()
	testenv.WantError(t, <-result, "broken")
	port.openErr, port.settingErr = nil, broken
	testenv.WantError(t, start(), "broken")
	if port.settingErr = nil; port.Link().Up || !port.Stopped() {
		t.Error("the port runs after a failed start")
	}
	if testenv.Must(t, start()); port.last().info.MTU != 2000 {
		t.Errorf("failed starts changed the MTU to %d", port.last().info.MTU)
	}

	rx, _ = h.lease(port.Port, 0)
	testenv.Must(t, port.Stop())
	go func() { result <- start() }()
	if testenv.Must(t, port.Close()); !errors.Is(<-result, ethdev.ErrClosed) || !errors.Is(rx.Err(), ethdev.ErrClosed) {
		t.Error("closing does not end a start that is waiting")
	}
	for i, d := range port.devices {
		if wantCloses := min(len(port.devices)-1-i, 1); d.stops.Load() != 1 || int(d.closes.Load()) != wantCloses {
			t.Errorf("device %d was stopped %d times and closed %d times", i, d.stops.Load(), d.closes.Load())
		}
	}
}

func TestPortsMoveToOneLargerPool(t *testing.T) {
	h := newHost(t, "net_null0", "net_null1")
	ports, err := ethdev.OpenAll(h.rt, ethdev.Config{Queues: 2, RSS: &ethdev.RSS{Fields: packet.HashIPv4, Table: []uint16{1}}})
	testenv.Must(t, err)
	first := ports[0].Pool()
	restart := func(queues int) (table []uint16) {
		for _, port := range ports {
			testenv.Must(t, port.Stop(), port.Start(t.Context(), ethdev.QueueConfig{Queues: queues}))
		}
		rss, err := ports[0].RSS()
		if testenv.Must(t, err); rss.Fields != packet.HashIPv4 {
			t.Errorf("the RSS fields are now %v", rss.Fields)
		}
		return rss.Table[:4]
	}
	if table := restart(2); ports[0].Pool() != first || !reflect.DeepEqual(table, []uint16{1, 1, 1, 1}) {
		t.Errorf("the same queues got another pool, or the table %v", table)
	}
	if table := restart(3); ports[0].Pool().Size() <= first.Size() || ports[1].Pool() != ports[0].Pool() || !reflect.DeepEqual(table, []uint16{0, 1, 2, 0}) {
		t.Errorf("more queues got pools of %d and %d, and the table %v", ports[0].Pool().Size(), ports[1].Pool().Size(), table)
	}
}

func TestAPoolServesOnePeer(t *testing.T) {
	h := newHost(t)
	open := func(peer string) *ethdev.Port {
		port, err := ethdev.NewPort(h.rt, "net_sharing", "", ethdev.Config{Depth: 1}.ForPeer(peer), func(ethdev.Setup) (ethdev.Backend, error) { return newFake(), nil })
		testenv.Must(t, err)
		testenv.Must(t, port.Close())
		return port
	}
	if first := open("a").Pool(); open("b").Pool() == first || open("a").Pool() != first {
		t.Error("a pool must be used again for its own peer, and for no other")
	}
}
