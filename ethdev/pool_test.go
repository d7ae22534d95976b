package ethdev_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

func TestOpenAllMakesOnePoolThatFits(t *testing.T) {
	size := func(config ethdev.Config) int {
		ports, err := ethdev.OpenAll(newHost(t, "net_fake0", "net_fake1").rt, config)
		if testenv.Must(t, err); ports[0].Pool() != ports[1].Pool() {
			t.Error("the ports have a pool each")
		}
		return ports[0].Pool().Size()
	}
	if plain, extra := size(ethdev.Config{}), size(ethdev.Config{ExtraBuffers: 77}); extra != plain+77 {
		t.Errorf("%d buffers, and %d with 77 extra", plain, extra)
	}
	if got, inRings := size(ethdev.Config{Queues: 2, Depth: 4096}), 2*2*2*4096; got <= inRings {
		t.Errorf("%d buffers for rings of %d in all", got, inRings)
	}
}

func init() {
	ethdev.Register(ethdev.Driver{
		Name: "net_tapir",
		Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
			return ethdev.NewPort(rt, "net_tapir", args.Name(), config, func(ethdev.Setup) (ethdev.Backend, error) { return newFake(), nil })
		},
		Needs: func(*eal.DeviceArgs, ethdev.Config) ethdev.Needs {
			return ethdev.Needs{Queues: 2, RingBuffers: 8192, WithinPage: true}
		},
	})
}

func TestAnOutsideDriverGetsThePoolThatItAsksFor(t *testing.T) {
	port, err := ethdev.Open(newHost(t).rt, "net_tapir0", ethdev.Config{})
	testenv.Must(t, err)
	if pool := port.Pool(); pool.Size() <= 2*8192 || !pool.WithinPage() {
		t.Errorf("%d buffers; within a page: %v", pool.Size(), pool.WithinPage())
	}
}

func TestReopeningAPortTakesNoMoreMemory(t *testing.T) {
	rt := newHost(t).rt
	open := func(device string) *ethdev.Port {
		port, err := ethdev.Open(rt, device, ethdev.Config{})
		testenv.Must(t, err)
		return port
	}
	first, other := open("net_fake0"), open("net_fake1")
	testenv.Must(t, first.Close())
	if open("net_fake2").Pool() == first.Pool() {
		t.Error("another device got a pool that the closed port's peer may still map")
	}
	again := open("net_fake0")
	if again.Pool() != first.Pool() || other.Pool() == first.Pool() {
		t.Error("only the closed port's pool should be used again")
	}
	testenv.Must(t, again.Close(), again.Pool().Close())
	if open("net_fake0").Pool() == first.Pool() {
		t.Error("a port got a closed pool")
	}
}

func TestFailedOpenKeepsNoPool(t *testing.T) {
	rt, err := eal.Init(eal.Config{CPUs: newHost(t).rt.Config().CPUs[:1], Memory: hugepage.Config{Policy: hugepage.Never, Limit: 64 << 20}})
	testenv.Must(t, err)
	defer func() { testenv.Must(t, rt.Close()) }()
	for range 10 { // the limit fits far fewer pools
		_, err = ethdev.Open(rt, "net_fake0,a=1", ethdev.Config{})
		testenv.WantError(t, err, "unknown key")
	}
	for want, config := range map[string]ethdev.Config{"-1 extra": {ExtraBuffers: -1}, "1025 receive": {Queues: 1025}, "set Config.Pool": {Queues: 64}} {
		_, err = ethdev.Open(rt, "net_fake0", config)
		testenv.WantError(t, err, want)
	}
}

func TestAWorkerLeasesAnyQueueUntilItReturns(t *testing.T) {
	h := newHost(t)
	port, err := ethdev.Open(h.rt, "net_fake0", ethdev.Config{Queues: 3})
	testenv.Must(t, err)
	for range 2 {
		testenv.Must(t, h.rt.Run(t.Context(), func(w *eal.Worker) error {
			if w.Index() > 0 {
				return nil
			}
			rx, err := port.RxQueue(w, 2)
			if err != nil {
				return err
			}
			tx, err := port.TxQueue(w, 1)
			if burst := make([]mbuf.Buf, 1); err == nil && rx.Receive(burst) == 1 {
				tx.Buffer(burst[0])
			}
			return err
		}))
	}
	if rx, tx := port.QueueStats(2).RxPackets, port.QueueStats(1).TxPackets; rx != 2 || tx != 2 {
		t.Errorf("received %d packets and sent %d", rx, tx)
	}
}
