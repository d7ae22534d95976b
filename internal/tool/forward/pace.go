package forward

import (
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/internal/monitor/traffic"
	"github.com/gopmd/gopmd/mbuf"
)

// now reads the engine's clock.
func (e *Engine) now() time.Duration { return time.Since(e.epoch) }

// schedule is the time in which a port generates: from when its link is first
// up to the end of the run. It is zero until then.
type schedule struct{ start, end time.Duration }

// scheduleOf returns a port's schedule, which the first call starts.
func (e *Engine) scheduleOf(port int) schedule {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := &e.schedules[port]
	if s.end == 0 {
		s.start, s.end = e.now(), math.MaxInt64
		if end := e.first.Sub(e.epoch) + e.config.Duration; e.config.Duration > 0 && end > 0 {
			s.end = end
		}
	}
	return *s
}

func (e *Engine) endSchedules() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := range e.schedules {
		e.schedules[i].end = min(e.schedules[i].end, e.now())
	}
}

// timing is the part of a generator that watches the clock, to pace frames, to
// stamp them, or both.
type timing struct {
	_             cpu.CacheLinePad
	stream        *stream
	started       bool
	paced, stamps bool
	traffic.Pacer
	now       time.Duration // as wanted last read it
	warmUntil time.Duration
	serial    uint64 // in units of serialUnit
	_         cpu.CacheLinePad
}

// start reports whether the output's link is up, and if so starts the clock.
func (t *timing) start() bool {
	if t.started = t.stream.outputUp(); !t.started {
		return false
	}
	e, r := t.stream.engine, t.stream.route
	s := e.scheduleOf(r.output)
	t.paced, t.stamps = e.config.Rate > 0, e.config.Latency
	t.warmUntil, t.serial = s.start+e.config.LatencyWarmup, rand.Uint64()*serialUnit
	if t.paced {
		_, queues := e.ports[r.output].QueueCounts()
		t.Pacer = traffic.NewPacer(s.start, s.end, e.config.Rate, r.txQueue, queues)
	}
	return true
}

// wanted returns how many frames to make now, at most limit.
func (t *timing) wanted(limit int) int {
	if !t.started && !t.start() {
		return 0
	}
	if t.now = t.stream.engine.now(); t.paced {
		return t.Owed(t.now, limit)
	}
	return limit
}

// made takes the frames that followed wanted. A paced frame is stamped with the
// time that it was due, not the time that it leaves: a peer that holds the
// generator up must not thereby hide the delay from the samples.
func (t *timing) made(bufs []mbuf.Buf) {
	if t.stamps {
		key := t.stream.engine.key
		for i, b := range bufs {
			at := t.now
			if t.paced {
				at = min(at, t.TimeOf(t.Next+int64(i)))
			}
			t.serial += serialUnit
			word := t.serial | uint64(at&longestTime)
			if at < t.warmUntil {
				word |= warmingUp
			}
			key.stamp(b, word)
		}
	}
	t.Next += int64(len(bufs))
}

// untilDue returns the time to the streams' next paced frame, or 0 if none is
// waiting for its time.
func (e *Engine) untilDue(streams []*stream) time.Duration {
	const never = math.MaxInt64
	due := time.Duration(never)
	for _, s := range streams {
		if g := s.generator; g != nil && g.timing != nil && g.timing.paced && len(g.unsent) == 0 {
			due = min(due, g.timing.TimeOf(g.timing.Next))
		}
	}
	if due == never {
		return 0
	}
	return max(due-e.now(), 0)
}

// RateReport compares what a port sent with Config.Rate.
type RateReport struct {
	Target float64 `json:"target_pps"`
	// Due counts the packets that the rate called for since the link came up.
	Due uint64 `json:"due_packets"`
	// Reached is whether they were sent, but for one in a hundred or the last.
	Reached bool `json:"reached"`
}

func (s schedule) report(rate float64, now time.Duration, sent uint64) *RateReport {
	whole := traffic.NewPacer(s.start, s.end, rate, 0, 1)
	due := uint64(whole.DueBy(now))
	return &RateReport{Target: rate, Due: due, Reached: sent > 0 && sent+max(due/100, 1) >= due}
}
