package gen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/monitor/traffic"
)

const (
	// resolution is how close, as a share, the search brings a rate that passes to one that fails.
	resolution = 0.005
	// accuracy is how far below that failure a throughput may be, and still be called the device's.
	accuracy = 0.02
	// fewestFrames ends the search on a device that loses frames at any rate.
	fewestFrames = 10
)

// SearchConfig describes a search for the throughput of RFC 2544. The zero value works.
type SearchConfig struct {
	// Sizes are searched in turn. The default is Config.Size if that is set, and otherwise the
	// RFC's, from the smallest to 1518, as far as the MTU allows.
	Sizes []Size
	// Loss is the percentage of frames that a trial may lose.
	Loss float64
	// Trial, if set, is called after each trial.
	Trial func(Trial)
}

// Verdict says how a trial went.
type Verdict string

// The verdicts.
const (
	Passed Verdict = "passed"
	Lossy  Verdict = "lossy"
	// Queueing means that nothing was lost only because the device's queue was still filling.
	Queueing Verdict = "queueing"
	// Missed means that the generator's own port had no room for the frames that were lost.
	Missed Verdict = "missed"
	// Bursty means that the generator stalled and then caught up, which may have caused the
	// loss. The trial is repeated without catching up.
	Bursty Verdict = "bursty"
)

// Trial is one step of a search. Its rates are those of one direction.
type Trial struct {
	Size      Size    `json:"size"`
	TargetPPS float64 `json:"target_pps"` // 0 for all that the port takes
	PPS       float64 `json:"pps"`
	Sent      uint64  `json:"sent"`
	Received  uint64  `json:"received"`
	Lost      uint64  `json:"lost"`
	Verdict   Verdict `json:"verdict"`
}

// Limit says what kept a throughput from being higher.
type Limit string

// The limits.
const (
	LimitDevice Limit = "device"
	// LimitBackpressure means that the port took no more: its link was full, or the device held it back.
	LimitBackpressure Limit = "backpressure"
	// LimitRate is Config.Rate, or the speed of the link.
	LimitRate Limit = "rate"
	// LimitGenerator means that the generator could not send or receive any faster, or not steadily.
	// The device may be faster.
	LimitGenerator Limit = "generator"
)

// Throughput is the fastest trial that passed with one size. Its rates are those of one
// direction, and are 0 if none passed.
type Throughput struct {
	Size Size    `json:"size"`
	PPS  float64 `json:"pps"`
	BPS  float64 `json:"bps"`
	// LinePPS is what the link could carry, or 0 if its speed is unknown.
	LinePPS float64 `json:"line_pps"`
	Limit   Limit   `json:"limit"`
	Latency Latency `json:"latency"`
	Trials  []Trial `json:"trials"`
}

// Search finds, for each size, the highest rate at which a device loses no frame. Config.Duration
// is the length of a trial. Config.Rate is the highest to try, by default the link's speed, or else
// all that the port takes. With an error, it returns the sizes that were finished.
func Search(ctx context.Context, rt *eal.Runtime, ports []*ethdev.Port, config Config, search SearchConfig) (found []Throughput, err error) {
	switch {
	case config.Count > 0 || config.Replay != nil:
		return nil, eal.UsageError(errors.New("a search generates frames for a time: give it no count and no recording"))
	case !(search.Loss >= 0 && search.Loss < 100):
		return nil, eal.UsageError(fmt.Errorf("a loss of %g%%: allow from 0 to under 100", search.Loss))
	}
	g, err := newGenerator(rt, ports, config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, g.close()) }()
	sizes := slices.Clone(search.Sizes)
	if len(sizes) == 0 {
		sizes = g.usualSizes()
	}
	for i, size := range sizes {
		if err := size.check(); err != nil {
			return nil, eal.UsageError(err)
		}
		sizes[i] = cmp.Or(size, g.smallest())
	}
	if err := g.rehearse(ctx, sizes...); err != nil {
		return nil, err
	}
	highest := config.Rate
	if highest == (Rate{}) {
		if highest.Percent = 100; slices.ContainsFunc(g.paths, func(p *path) bool { return g.speed(p.from) == 0 }) {
			highest = Rate{Max: true}
		}
	}
	for _, size := range sizes {
		s := searcher{generator: g, SearchConfig: search, found: Throughput{Size: size, Latency: new(traffic.Histogram).Latency()}}
		if err := s.search(ctx, highest); err != nil {
			return found, err
		}
		found = append(found, s.found)
	}
	return found, nil
}

// smallest returns the least size that holds a stamp in each direction.
func (g *generator) smallest() (size Size) {
	for _, p := range g.paths {
		if b, _ := g.newBuilder(p, Size{}); b != nil { // rehearse reports an error
			size.Min = max(size.Min, b.frontLen+fcsLen)
		}
	}
	return size
}

func (g *generator) usualSizes() []Size {
	sizes := []Size{g.config.Size}
	if g.config.Size == (Size{}) {
		for _, size := range []int{128, 256, 512, 1024, 1280, 1518} {
			if !slices.ContainsFunc(g.ends, func(e *end) bool { return e.fits(size-fcsLen, e.tagLen()) != nil }) {
				sizes = append(sizes, Size{Min: size})
			}
		}
	}
	return sizes
}

// searcher finds the throughput of one size.
type searcher struct {
	*generator
	SearchConfig
	found Throughput
	// shortfall is what would have kept the best trial below its target.
	shortfall Limit
}

func (s *searcher) search(ctx context.Context, highest Rate) error {
	t, err := s.newTrial(s.found.Size, highest)
	if err != nil {
		return eal.UsageError(err)
	}
	s.found.LinePPS = lineRate(t.courses[0].meanSize, s.speed(s.ends[0]))
	if pps := min(t.courses[0].pps, t.courses[len(t.courses)-1].pps); pps != unpaced {
		highest = Rate{PPS: pps}
	}
	failure, err := s.try(ctx, highest)
	switch {
	case err != nil:
		return err
	case failure.Verdict == Passed && failure.TargetPPS > 0 && s.found.PPS >= 0.99*failure.TargetPPS:
		s.found.Limit = LimitRate
		return nil
	case failure.Verdict == Passed:
		s.found.Limit = s.shortfall
		return nil
	}
	// What an overloaded device lets through is often just its throughput, so look there first.
	through := failure.PPS * float64(failure.Received) / float64(failure.Sent)
	guesses := []float64{through * 0.99, through * 1.005, through * 0.9}
	floor := max(fewestFrames/s.config.Duration.Seconds(), 2*traffic.MinRate)
	low, high := 0.0, failure.PPS
	for high-low > resolution*high && high > floor {
		rate := (low + high) / 2
		if i := slices.IndexFunc(guesses, func(g float64) bool { return g > max(low, floor) && g < high }); i >= 0 {
			rate = guesses[i]
		}
		trial, err := s.try(ctx, Rate{PPS: rate})
		switch {
		case err != nil:
			return err
		case trial.Verdict == Passed:
			low = rate
		default:
			high, failure = rate, trial
		}
	}
	switch {
	case failure.Verdict == Missed:
		s.found.Limit = LimitGenerator
	case s.found.PPS < (1-accuracy+resolution)*low:
		s.found.Limit = s.shortfall
	default:
		s.found.Limit = LimitDevice
	}
	return nil
}

// try returns a trial that is not Bursty.
func (s *searcher) try(ctx context.Context, rate Rate) (Trial, error) {
	trial, err := s.tryOnce(ctx, rate, traffic.UsualLag)
	if err == nil && trial.Verdict == Bursty {
		return s.tryOnce(ctx, rate, smoothLag)
	}
	return trial, err
}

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
	case late > 0 && r.Lost <= allowed+late && t.maxLag > smoothLag && !s.simulated():
		return Bursty
	case r.Lost <= allowed:
		return Queueing
	case r.Lost <= allowed+r.RxMissed:
		return Missed
	}
	return Lossy
}
