package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// BurstSize is the most packets that a Worker receives at once.
const BurstSize = 64

// Worker is one goroutine's part of a host. Only that goroutine may call its methods, and they
// consume the packets that they are given.
type Worker struct {
	host     *Host
	eal      *eal.Worker
	index    int
	unpinned context.Context // in place of eal
	cache    *mbuf.Cache
	rx       []*ethdev.RxQueue
	tx       []*ethdev.TxQueue
	sleeper  *ethdev.Sleeper
	known    map[peer]*neighbour // those that it has used, so that it needs no lock for them
	failed   []bool              // the ports whose failure it has logged
	failure  error
	stranded bool   // failures have left no input or no output
	vlan     uint16 // see Embed

	// These hold for one turn of the loop.
	*fib
	now   time.Duration
	moved int

	errors, tooBigErrors budget // apart, so that a scan cannot break path MTU discovery
	nextAgeing           time.Duration
	removalsSeen         uint64
	nextID               uint16
	rejection            packet.ICMPError

	recent         [1024]*neighbour // of known, by the end of the address
	frames         [BurstSize]mbuf.Buf
	local, transit burst
	batch4         batch[[4]byte]
	batch6         batch[[16]byte]
	scratch        [packet.EthernetLen + maxPacket]byte
}

type burst struct {
	n    int
	bufs [BurstSize]mbuf.Buf
}

func (q *burst) add(b mbuf.Buf) {
	q.bufs[q.n] = b
	q.n++
}

// Attach leases to a worker, until it returns, the queues that have its index. [Host.Run] does that
// for you. Every queue needs its worker, as a neighbour's answer may come on any.
func (h *Host) Attach(ew *eal.Worker) (*Worker, error) {
	w := h.newWorker(ew.Cache(h.ports[0].Pool()), ew.Now())
	w.eal, w.index = ew, ew.Index()
	for _, port := range h.ports {
		rx, tx, err := port.Queues(ew)
		if err != nil {
			return nil, err
		}
		w.rx, w.tx = append(w.rx, rx), append(w.tx, tx)
	}
	var err error
	if w.sleeper, err = ethdev.NewSleeper(ew.Context(), w.rx...); err != nil {
		return nil, err
	}
	ew.Defer(w.sleeper.Close)
	h.workers[ew.Index()].Store(w)
	return w, nil
}

func (h *Host) newWorker(cache *mbuf.Cache, now time.Duration) *Worker {
	return &Worker{host: h, cache: cache, known: map[peer]*neighbour{}, failed: make([]bool, len(h.ports)), fib: h.current.Load(), now: now, nextID: uint16(rand.Uint32())}
}

// Running is eal.Worker.Running. It also sends what this turn of the loop has left waiting, runs
// the host's timers, and sleeps while nothing happens.
func (w *Worker) Running() bool {
	if w.unpinned != nil {
		return w.runningUnpinned()
	}
	w.endTurn()
	running := w.eal.Running()
	w.beginTurn(w.eal.Now())
	return running && !w.stranded
}

func (w *Worker) endTurn() {
	if w.flush(); !w.host.config.Poll {
		if w.host.neighbours.asking.Load() {
			w.sleeper.WakeWithin(ageingInterval)
		}
		w.sleeper.Polled(w.moved)
	}
}

func (w *Worker) beginTurn(now time.Duration) {
	if w.fib, w.now, w.moved = w.host.current.Load(), now, 0; now < w.nextAgeing {
		return
	}
	w.nextAgeing = now + ageingInterval
	w.age()
	if fragments := &w.host.fragments; fragments.TryLock() {
		fragments.Expire(w.cache, now)
		fragments.Unlock()
	}
	w.checkPorts()
}

func (w *Worker) flush() {
	for _, tx := range w.tx {
		tx.Flush()
	}
}

// checkPorts logs each port that has failed for good.
func (w *Worker) checkPorts() {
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
			w.host.log.Error().Err(err).Msgf("port %d has failed", port)
			w.failed[port], w.failure = true, cmp.Or(w.failure, err)
		}
	}
	w.stranded = w.failure != nil && (inputs == 0 || outputs == 0)
}

// Err returns the first failure of a port, for a program that cannot do without any.
func (w *Worker) Err() error { return w.failure }

// EAL returns the runtime's worker, for its index and for counters.
func (w *Worker) EAL() *eal.Worker { return w.eal }

// Index returns the number of the worker and of its queues, which is below [Host.Workers].
func (w *Worker) Index() int { return w.index }

// Cache returns the worker's cache of the first port's pool.
func (w *Worker) Cache() *mbuf.Cache { return w.cache }

// Now returns eal.Worker.Now as this turn began.
func (w *Worker) Now() time.Duration { return w.now }

// MarkBusy keeps the worker awake after a turn whose work did not come from a link.
func (w *Worker) MarkBusy() {
	if w.moved++; w.eal != nil {
		w.eal.MarkBusy()
	}
}

// WakeWithin is ethdev.Sleeper.WakeWithin.
func (w *Worker) WakeWithin(d time.Duration) { w.sleeper.WakeWithin(d) }

// Wake is [Host.Wake] for this worker. Unlike the other methods, any goroutine may call it.
func (w *Worker) Wake() { w.sleeper.Wake() }

// MAC returns the Ethernet address of a link.
func (w *Worker) MAC(link int) packet.MAC { return w.links[link].mac }

// Frames receives a burst from a link, of which the host sees nothing unless you give it to
// [Worker.Input]. The caller owns the frames, and the slice until the next call.
func (w *Worker) Frames(link int) []mbuf.Buf {
	n := w.rx[link].Receive(w.frames[:])
	w.moved += n
	return w.frames[:n]
}

// Transmit sends a frame on a link as it is.
func (w *Worker) Transmit(link int, b mbuf.Buf) { w.tx[link].Buffer(b) }

// Offer is [Worker.Transmit] for a sender that can wait: it takes only the first frames, as many as
// it returns. See ethdev.TxQueue.Send.
func (w *Worker) Offer(link int, frames []mbuf.Buf) int {
	w.tx[link].Flush()
	return w.tx[link].Send(frames)
}

// transmitCopy sends a frame that the host made. It ignores an empty one.
func (w *Worker) transmitCopy(link int, frame []byte) {
	if len(frame) == 0 {
		return
	}
	if b, ok := w.cache.Alloc(); ok && w.cache.Write(b, frame) {
		w.transmitOwn(link, b)
	} else {
		w.drop(b, dropNoBuffer)
	}
}

// Drop frees a packet, and counts it under a reason from eal.Runtime.DropReason. A capture
// of drops records it.
func (w *Worker) Drop(b mbuf.Buf, why *eal.Counter) {
	why.AddPacket(w.eal, b)
	w.cache.Free(b)
}

// DropPayload is [Worker.Drop] for a buffer without an Ethernet header, which no capture records.
func (w *Worker) DropPayload(b mbuf.Buf, why *eal.Counter) {
	why.Add(w.eal, 1)
	w.cache.Free(b)
}

func (w *Worker) drop(b mbuf.Buf, why reason) { w.Drop(b, w.host.reasons[why]) }
