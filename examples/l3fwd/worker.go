package main

import (
	"cmp"
	"errors"
	"io"
	"log"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

const burstSize = 64

// worker is one goroutine's state. Its methods consume the packet that they are given.
type worker struct {
	*router
	cache    *mbuf.Cache
	rx       []*ethdev.RxQueue
	tx       []*ethdev.TxQueue
	known    map[host]*neighbour // those that it has used, so that it needs no lock for them
	latest   *neighbour
	drops    drops
	failed   map[int]bool // the ports whose failure it has logged
	failure  error
	stranded bool // failures have left no input or no output

	// These hold for one turn of the loop.
	*fib
	now time.Time

	errors, tooBigErrors budget // apart, so that a scan cannot break path MTU discovery
	nextAgeing           time.Time
	removalsSeen         uint64

	burst   [burstSize]mbuf.Buf
	batch4  batch[[4]byte]
	batch6  batch[[16]byte]
	scratch [1500]byte
}

func (r *router) work(ew *eal.Worker) error {
	if queues, _ := r.ports[0].QueueCounts(); ew.Index() >= queues {
		return nil
	}
	w := &worker{router: r, cache: ew.Cache(r.ports[0].Pool()), known: map[host]*neighbour{}, failed: map[int]bool{}}
	for _, port := range r.ports {
		rx, tx, err := port.Queues(ew)
		if err != nil {
			return err
		}
		w.rx, w.tx = append(w.rx, rx), append(w.tx, tx)
	}
	sleeper, err := ethdev.NewSleeper(ew.Context(), w.rx...)
	if err != nil {
		return err
	}
	defer sleeper.Close()
	defer r.totals.take(&w.drops)
	for ew.Running() && !w.stranded {
		sleeper.Polled(w.turn(time.Now()))
	}
	return w.failure
}

// checkPorts logs each port that has failed for good.
func (w *worker) checkPorts() {
	inputs, outputs := 0, 0
	for port, rx := range w.rx {
		rxErr, txErr := rx.Err(), w.tx[port].Err()
		if rxErr == nil {
			inputs++
		} else if errors.Is(rxErr, io.EOF) {
			rxErr = nil
		}
		if txErr == nil {
			outputs++
		}
		if err := cmp.Or(txErr, rxErr); err != nil && !w.failed[port] {
			log.Printf("port %d has failed: %v", port, err)
			w.failed[port], w.failure = true, cmp.Or(w.failure, err)
		}
	}
	w.stranded = w.failure != nil && (inputs == 0 || outputs == 0)
}

// turn routes a burst from each port, and returns how many packets came.
func (w *worker) turn(now time.Time) (received int) {
	w.fib, w.now = w.current.Load(), now
	for port, rx := range w.rx {
		if n := rx.Receive(w.burst[:]); n > 0 {
			w.classifyBurst(port, w.burst[:n])
			w.routeBatches()
			received += n
		}
	}
	if now.After(w.nextAgeing) {
		w.age()
		w.checkPorts()
		w.totals.take(&w.drops)
	}
	for _, tx := range w.tx {
		tx.Flush()
	}
	return received
}

// send sends a frame that the router made. It ignores an empty one.
func (w *worker) send(port int, frame []byte) {
	if len(frame) == 0 {
		return
	}
	if b, ok := w.cache.Alloc(); ok && w.cache.Write(b, frame) {
		w.tx[port].Buffer(b)
	} else {
		w.drop(b, dropNoBuffer)
	}
}

func (w *worker) drop(b mbuf.Buf, why reason) {
	w.drops[why]++
	w.cache.Free(b)
}
