package gen

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"
)

func (s *searcher) tryOnce(ctx context.Context, rate Rate, maxLag time.Duration) (Trial, error) {
	t, err := s.newTrial(s.found.Size, rate)
	if err != nil {
		return Trial{}, err
	}
	t.maxLag = maxLag
	r, err := t.run(ctx)
	switch {
	case err != nil:
		return Trial{}, err
	case r.Interrupted:
		return Trial{}, stopped(ctx)
	}
	for _, d := range r.Directions {
		if d.Received == 0 && len(s.found.Trials) == 0 {
			return Trial{}, fmt.Errorf("none of %d frames of size %v from port %d arrived at port %d, so there is no throughput to find: "+
				"check the device's routes and MTU with a plain run", d.Sent, s.found.Size, d.From, d.To)
		}
	}
	directions := float64(len(r.Directions))
	trial := Trial{Size: s.found.Size, TargetPPS: rate.PPS, PPS: r.PPS / directions, Sent: r.Sent, Received: r.Received, Lost: r.Lost, Verdict: s.judge(t, r)}
	if trial.Verdict == Passed && trial.PPS > s.found.PPS {
		s.found.PPS, s.found.BPS, s.found.Latency = trial.PPS, r.BPS/directions, r.Latency
		s.shortfall = t.shortfall()
	}
	if s.found.Trials = append(s.found.Trials, trial); s.Trial != nil {
		s.Trial(trial)
	}
	return trial, nil
}

// shortfall blames the port if a queue spent a tenth of the trial waiting for room.
func (t *trial) shortfall() Limit {
	for _, c := range t.courses {
		if slices.ContainsFunc(c.senders, func(s *sender) bool { return s.full > t.duration/10 }) {
			return LimitBackpressure
		}
	}
	return LimitGenerator
}

func (s *searcher) judge(t *trial, r Result) Verdict {
	var late uint64
	var growth time.Duration
	for i, c := range t.courses {
		final := time.Duration(math.MaxInt64)
		for queue, sender := range c.senders {
			late, final = late+sender.late, min(final, c.receivers[queue].finalLatency)
		}
		if final != math.MaxInt64 {
			growth = max(growth, final-*r.Directions[i].Latency.Min)
		}
	}
	allowed := uint64(s.Loss / 100 * float64(r.Sent))
	queueing := s.Loss == 0 && growth.Seconds() > resolution*r.Seconds
	switch {
	case r.Lost <= allowed && !queueing:
		return Passed
	case late > 0 && r.Lost <= allowed+min(late, r.Sent/2) && t.maxLag > smoothLag && !s.simulated():
		return Bursty
	case r.Lost <= allowed:
		return Queueing
	case r.Lost <= allowed+r.RxMissed:
		return Missed
	}
	return Lossy
}
