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
	// loss. If in doubt, the trial is repeated without catching up.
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
	// through is the bearable rate of the first trial, if that failed.
	through float64
	// once makes a trial that catches up by at most maxLag, and notes it in found.
	once func(rate Rate, maxLag time.Duration) (Trial, error)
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
	s.once = func(rate Rate, maxLag time.Duration) (Trial, error) { return s.tryOnce(ctx, rate, maxLag) }
	return s.narrow(highest, max(fewestFrames/s.config.Duration.Seconds(), 2*traffic.MinRate))
}

// narrow makes the trials, from the highest rate down to floor frames a second, and names the limit.
func (s *searcher) narrow(highest Rate, floor float64) error {
	failure, err := s.try(highest)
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
	s.through = s.bearable(failure)
	guesses := []float64{s.through * 0.99, s.through * 1.005, s.through * 0.9, s.through * 1.1}
	low, high := 0.0, failure.PPS
	for high-low > resolution*high && high > floor {
		rate := (low + high) / 2
		if i := slices.IndexFunc(guesses, func(g float64) bool { return g > max(low, floor) && g < high }); i >= 0 {
			rate = guesses[i]
		}
		trial, err := s.try(Rate{PPS: rate})
		switch {
		case err != nil:
			return err
		case trial.Verdict == Passed:
			low = rate
		default:
			high, failure = rate, trial
		}
	}
	if err := s.refine(low); err != nil {
		return err
	}
	switch {
	case failure.Verdict == Missed:
		s.found.Limit = LimitGenerator
	case s.found.PPS < (1-accuracy+resolution)*low && !s.nearThrough():
		s.found.Limit = s.shortfall
	default:
		s.found.Limit = LimitDevice
	}
	return nil
}

// bearable returns the rate at which what got through in a trial would have been enough.
func (s *searcher) bearable(t Trial) float64 {
	return t.PPS * float64(t.Received) / float64(t.Sent) / (1 - s.Loss/100)
}

// nearThrough reports whether a trial has kept its rate, and passed, at about what an overload gets through.
// The device then bears the generator's stalls, and so they have lowered neither figure.
func (s *searcher) nearThrough() bool {
	return slices.ContainsFunc(s.found.Trials, func(t Trial) bool {
		return t.Verdict == Passed && t.PPS >= 0.99*t.TargetPPS && math.Abs(t.PPS-s.through) <= accuracy*s.through
	})
}

// refine tries the rates that were passed over, below high. A trial that does not catch up after
// stalls may pass with far fewer frames than it was to send, which says little of the rates between.
func (s *searcher) refine(high float64) error {
	if !slices.ContainsFunc(s.found.Trials, func(t Trial) bool { return t.Verdict == Bursty }) {
		return nil
	}
	for low := s.found.PPS; high-low > resolution*high; {
		rate := (low + high) / 2
		trial, err := s.once(Rate{PPS: rate}, traffic.UsualLag)
		switch {
		case err != nil:
			return err
		case trial.Verdict == Passed:
			low = rate
		default:
			high = rate
		}
	}
	return nil
}

// try repeats a Bursty trial, unless the device was plainly full.
func (s *searcher) try(rate Rate) (Trial, error) {
	trial, err := s.once(rate, traffic.UsualLag)
	full := s.nearThrough() && trial.PPS > (1+2*accuracy)*s.through && s.bearable(trial) < (1+accuracy)*s.through
	if err == nil && trial.Verdict == Bursty && !full {
		return s.once(rate, smoothLag)
	}
	return trial, err
}
