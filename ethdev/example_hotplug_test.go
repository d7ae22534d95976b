package ethdev_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// echo serves each port that comes on added, until that port is stopped or closed.
func echo(w *eal.Worker, added <-chan *ethdev.Port) error {
	type queues struct {
		rx *ethdev.RxQueue
		tx *ethdev.TxQueue
	}
	var served []queues
	burst := make([]mbuf.Buf, 32)
	for w.Running() {
		select {
		case port := <-added:
			rx, tx, err := port.Queues(w)
			if err != nil {
				return err
			}
			served = append(served, queues{rx, tx})
		default:
		}
		served = slices.DeleteFunc(served, func(q queues) bool {
			q.tx.SendOrDrop(burst[:q.rx.Receive(burst)])
			if q.rx.Err() == nil {
				return false
			}
			q.rx.Release()
			q.tx.Release()
			return true
		})
	}
	return nil
}

// crew is a runtime whose workers run echo until stop is called.
type crew struct {
	added []chan *ethdev.Port
	stop  func() error
}

func startCrew(rt *eal.Runtime) crew {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error)
	c := crew{stop: func() error { cancel(); return <-result }}
	for range rt.Workers() {
		c.added = append(c.added, make(chan *ethdev.Port))
	}
	go func() { result <- rt.Run(ctx, func(w *eal.Worker) error { return echo(w, c.added[w.Index()]) }) }()
	return c
}

// serve gives a port to a worker for each of its queues, and waits until they have all used it.
func (c crew) serve(port *ethdev.Port) {
	queues, _ := port.QueueCounts()
	for i, added := range c.added[:queues] {
		before := port.QueueStats(i).TxPackets
		for added <- port; port.QueueStats(i).TxPackets == before; {
			time.Sleep(time.Millisecond)
		}
	}
}

// Ports come and go, and change their queues, while the workers run.
func Example_hotplug() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	rt, err := eal.Init(eal.Config{})
	check(err)
	workers := startCrew(rt)

	port, err := ethdev.Open(rt, "net_null0", ethdev.Config{})
	check(err)
	workers.serve(port)

	check(port.Stop()) // the worker sees that, and releases its queues
	check(port.Start(context.Background(), ethdev.QueueConfig{Queues: rt.Workers()}))
	workers.serve(port)

	check(port.Close()) // the last worker to let go frees the device
	fmt.Println(len(ethdev.Ports(rt)), "ports are left")
	check(workers.stop())
	check(rt.Close())
	// Output: 0 ports are left
}

func TestPortsComeAndGoUnderWorkers(t *testing.T) {
	h := newHost(t)
	workers, config := startCrew(h.rt), ethdev.Config{Pool: h.pool, Queues: min(h.rt.Workers(), 2)}
	steady, err := ethdev.Open(h.rt, "net_null0", config)
	testenv.Must(t, err)
	workers.serve(steady)
	for range 10 {
		port, err := ethdev.Open(h.rt, "net_null1", config)
		testenv.Must(t, err)
		workers.serve(port)
		testenv.Must(t, port.SetFilter(ethdev.Filter{Promiscuous: true, VLANs: []uint16{1}}), port.Stop(), port.Start(t.Context(), ethdev.QueueConfig{Queues: 1}))
		workers.serve(port)
		testenv.Must(t, port.Close())
	}
	testenv.Must(t, workers.stop())
	if s := steady.Stats(); s.TxPackets != s.RxPackets || len(s.Drops) > 0 || h.pool.Available() != h.pool.Size() {
		t.Errorf("the port that stayed counted %+v, and %d buffers are out", s, h.pool.Size()-h.pool.Available())
	}
}
