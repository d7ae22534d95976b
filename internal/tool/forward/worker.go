package forward

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

// Bounds of the drain.
const (
	// drainPackets exceeds any ring, and ends the drain of a port that never runs dry.
	drainPackets = 1 << 16
	// replySilence is how long inputs stay empty before no more replies are expected.
	replySilence = 100 * time.Millisecond
	receiveLimit = 250 * time.Millisecond
	sendLimit    = time.Second
	// fewestTurns come before those limits, which a starved worker could sleep through.
	fewestTurns = 1024
)

// A worker that may sleep, and has waited stalledTurns for an output, naps
// between tries: outputs cannot wake it.
const (
	stalledTurns = 4096
	stalledNap   = 2 * time.Millisecond
)

func (e *Engine) work(w *eal.Worker) error {
	streams, err := e.openStreams(w)
	if err != nil || len(streams) == 0 {
		return err
	}
	if e.config.Idle == Sleep {
		if err := e.pollOrSleep(w, streams); err != nil {
			return err
		}
	} else {
		e.markFirstPoll()
		for w.Running() {
			for _, s := range streams {
				s.poll()
			}
		}
	}
	e.endSchedules()
	e.markLastPoll(e.drain(streams))
	for _, s := range streams {
		if s.tendOutput(); s.stopwatch != nil {
			e.addRoundTrips(&s.stopwatch.roundTrips)
		}
	}
	return nil
}

// openStreams leases the worker's queues until it returns.
func (e *Engine) openStreams(w *eal.Worker) (streams []*stream, err error) {
	outputs := map[[2]int]*ethdev.TxQueue{}
	for _, r := range e.routes[w.Index()] {
		cache := w.Cache(e.ports[r.input].Pool())
		txCache := cache
		if r.mode.generates() {
			txCache = w.Cache(cmp.Or(e.blankPools[r.output], e.ports[r.output].Pool()))
		}
		var rx *ethdev.RxQueue
		if r.rxQueue != none {
			if rx, err = e.ports[r.input].LeaseRx(r.rxQueue, cache); err != nil {
				return nil, err
			}
			w.Defer(rx.Release)
		}
		key := [2]int{r.output, r.txQueue}
		tx := outputs[key]
		if tx == nil && r.txQueue != none {
			if tx, err = e.ports[r.output].LeaseTx(r.txQueue, txCache); err != nil {
				return nil, err
			}
			w.Defer(tx.Release)
			outputs[key] = tx
		}
		s := e.newStream(r, cache, txCache, rx, tx)
		w.Defer(s.abandon)
		e.unopened.Add(-1)
		streams = append(streams, s)
	}
	return streams, nil
}

func (e *Engine) pollOrSleep(w *eal.Worker, streams []*stream) error {
	var inputs []*ethdev.RxQueue
	for _, s := range streams {
		if s.rx != nil {
			inputs = append(inputs, s.rx)
		}
	}
	sleeper, err := ethdev.NewSleeper(w.Context(), inputs...)
	if err != nil {
		return err
	}
	defer sleeper.Close()
	e.markFirstPoll()
	for stalls := 0; w.Running(); {
		moved := 0
		for _, s := range streams {
			moved += s.poll()
		}
		if moved == 0 { // the next turn may be a whole sleep away
			for _, s := range streams {
				s.tendOutput()
			}
		}
		if moved > 0 || !anyStalled(streams) {
			stalls = 0
			sleeper.Polled(moved)
			continue
		}
		switch wait := e.untilDue(streams); {
		case wait > 0:
			stalls = 0
			restBefore(w, wait)
		case stalls < stalledTurns:
			stalls++
		default:
			w.Offline(func() { time.Sleep(stalledNap) })
		}
	}
	return nil
}

// restBefore sleeps through part of the wait for a paced frame, if that is worth
// it. The inputs are not watched meanwhile, so it takes one nap at most.
func restBefore(w *eal.Worker, wait time.Duration) {
	const timerSlack = 50 * time.Microsecond // by which Linux oversleeps
	if wait >= 2*timerSlack {
		// Go's own timers round short sleeps up to a millisecond.
		span := unix.NsecToTimespec(int64(min(wait-timerSlack, stalledNap)))
		w.Offline(func() { _ = unix.Nanosleep(&span, nil) }) // a signal is just an early wake-up
	}
}

func anyStalled(streams []*stream) bool {
	for _, s := range streams {
		if s.stalled() {
			return true
		}
	}
	return false
}

// drain stops generating and reading files, and passes on what is held or
// waiting in live inputs. It returns when it last moved a packet.
func (e *Engine) drain(streams []*stream) (lastMoved time.Time) {
	for _, s := range streams {
		s.windDown()
	}
	var silence time.Duration
	if e.expectReplies.Load() {
		silence = replySilence
	}
	start := time.Now()
	lastMoved = start
	for turn, budget := 0, drainPackets*len(streams); ; turn++ {
		now := time.Now() // before the polls, so that being descheduled is not taken for silence
		past := func(limit time.Duration) bool { return turn >= fewestTurns && now.Sub(start) > limit }
		moved, holding, receiving := 0, false, false
		for _, s := range streams {
			moved += s.poll()
			if budget <= 0 || past(receiveLimit) {
				s.rx = nil
			}
			holding = holding || len(s.held) > 0 && s.outputUp()
			receiving = receiving || s.rx != nil
		}
		if budget -= moved; moved > 0 {
			lastMoved = time.Now()
		}
		settled := !receiving || moved == 0 && now.Sub(lastMoved) >= silence
		if settled && !holding || past(sendLimit) {
			return lastMoved
		}
	}
}
