package gen

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/monitor/traffic"
	"github.com/gopmd/gopmd/mbuf"
)

const (
	// linger is how long duplicates are waited for once every frame has arrived.
	linger = 50 * time.Millisecond
	// choresInterval is how often neighbours and the ports' errors are looked at.
	choresInterval = 100 * time.Millisecond
)

// Run sends test frames, waits for those that are still under way, and reports on them. Loss is no
// error. If ctx ends, sending stops, and the result covers what was sent. A port's failure is returned
// with the result so far. The caller keeps the ports, whose filters Run may widen.
func Run(ctx context.Context, rt *eal.Runtime, ports []*ethdev.Port, config Config) (_ Result, err error) {
	g, err := newGenerator(rt, ports, config)
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, g.close()) }()
	if err := g.rehearse(ctx, g.config.Size); err != nil {
		return Result{}, err
	}
	t, err := g.newTrial(g.config.Size, g.config.Rate)
	if err != nil {
		return Result{}, eal.UsageError(err)
	}
	return t.run(ctx)
}

// rehearse refuses sizes that cannot be sent before it touches the network, and then prepares that.
func (g *generator) rehearse(ctx context.Context, sizes ...Size) error {
	for _, p := range g.paths {
		for _, size := range sizes {
			if _, err := g.newBuilder(p, size); err != nil {
				return eal.UsageError(fmt.Errorf("%v: %w", p.from, err))
			}
		}
	}
	return g.prepare(ctx)
}

// run is eal.Runtime.Run for the workers that have queues.
func (g *generator) run(ctx context.Context, work func(*eal.Worker) error) error {
	errs := make([]error, g.queues)
	err := g.rt.Run(ctx, func(w *eal.Worker) error {
		if w.Index() >= g.queues {
			return nil
		}
		errs[w.Index()] = work(w)
		return errs[w.Index()]
	})
	for _, cause := range errs {
		if cause != nil {
			return cause // which worker found it does not matter
		}
	}
	return err
}

// stopped says why workers were told to stop.
func stopped(ctx context.Context) error {
	if ctx.Err() == nil {
		return eal.ErrClosed
	}
	return fmt.Errorf("stopped before the measurement was complete: %w", ctx.Err())
}

// trial is one spell of sending, and the wait after it.
type trial struct {
	*generator
	courses          []*course
	duration, maxLag time.Duration
	blankPools       [2]*mbuf.Pool // by end
	strangers        []strangers   // by worker

	sending atomic.Int32 // how many workers are
	over    atomic.Bool
}

// course is a path's part of a trial.
type course struct {
	*path
	id        uint32  // in the stamps of its first queue
	pps       float64 // unpaced, or 0 for a recording's own pace
	meanSize  float64
	replay    *replay
	senders   []*sender // these two are by queue
	receivers []*receiver
}

func (c *course) paced() bool { return c.pps != 0 && c.pps != unpaced }

func (g *generator) newTrial(size Size, rate Rate) (*trial, error) {
	t := &trial{generator: g, duration: g.config.Duration, maxLag: traffic.UsualLag, strangers: make([]strangers, g.queues)}
	if rate.Max && g.config.Count == 0 && g.simulated() {
		return nil, errors.New("on a simulated clock, no time passes while frames are sent as fast as possible: give a rate")
	}
	for _, p := range g.paths {
		c, err := g.newCourse(p, size, rate)
		if err != nil {
			return nil, fmt.Errorf("%v: %w", p.from, err)
		}
		t.courses = append(t.courses, c)
	}
	return t, nil
}

func (g *generator) simulated() bool { return g.rt.Config().Clock != nil }

func (g *generator) newCourse(p *path, size Size, rate Rate) (c *course, err error) {
	c = &course{path: p, id: g.nextID}
	g.nextID += MaxQueues // so that a late frame does not count for the next trial
	var first *builder
	if g.config.Replay != nil {
		if c.replay, err = g.newReplay(p); err != nil {
			return nil, err
		}
		c.meanSize = c.replay.meanSize
	} else {
		if first, err = g.newBuilder(p, size); err != nil {
			return nil, err
		}
		c.meanSize = first.meanSize()
	}
	if rate != (Rate{}) {
		if c.pps, err = rate.pps(c.meanSize, g.speed(p.from)); err != nil {
			return nil, err
		}
	}
	for queue := range g.queues {
		s := &sender{course: c, queue: queue, left: math.MaxUint64}
		if count, queues := g.config.Count, uint64(g.queues); count > 0 {
			if s.left = count / queues; uint64(queue) < count%queues {
				s.left++
			}
		}
		if first != nil {
			s.builder = first.forQueue(queue, c.id+uint32(queue))
		}
		c.senders = append(c.senders, s)
	}
	for range g.queues {
		c.receivers = append(c.receivers, newReceiver(c))
	}
	return c, nil
}

// makeBlankPool saves clearing long frames, if the port keeps no buffers: nothing but the course's
// fronts is ever written to the pool. Without one, frames are only made more slowly.
func (t *trial) makeBlankPool(c *course) {
	first := c.senders[0].builder
	if first == nil || int(slices.Max(first.lengths)) == first.frontLen || !traffic.CopiesFrames(t.rt, c.from.port) {
		return
	}
	pool, err := mbuf.NewPool(t.rt.Memory(), mbuf.PoolConfig{DataRoom: int(slices.Max(first.lengths)), CacheSize: burstSize, Size: 4 * burstSize * t.queues})
	if err == nil {
		t.blankPools[c.from.index] = pool
		for _, s := range c.senders {
			s.builder.blank = true
		}
	}
}

func (t *trial) run(ctx context.Context) (Result, error) {
	for _, c := range t.courses {
		t.makeBlankPool(c)
	}
	missed, dropped := t.portLosses()
	stopProgress := t.showProgress()
	t.sending.Store(int32(t.queues))
	err := t.generator.run(ctx, func(w *eal.Worker) error { return t.work(w, true) })
	interrupted := !t.over.Load()
	if err == nil && interrupted && ctx.Err() != nil && !t.simulated() { // whose workers would get no turn
		t.sending.Store(0)
		ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.config.Wait+linger)
		err = t.generator.run(ending, func(w *eal.Worker) error { return t.work(w, false) })
		cancel()
	}
	stopProgress()
	for _, pool := range t.blankPools {
		if pool != nil {
			err = errors.Join(err, pool.Close())
		}
	}
	result := t.result()
	result.RxMissed, result.TxDropped = t.portLosses()
	result.RxMissed, result.TxDropped, result.Interrupted = result.RxMissed-missed, result.TxDropped-dropped, interrupted
	return result, err
}

// portLosses returns what the generator's own ports have lost so far.
func (g *generator) portLosses() (missed, dropped uint64) {
	for _, e := range g.ends {
		stats := e.port.Stats()
		missed, dropped = missed+stats.RxMissed, dropped+stats.TxDropped
	}
	return missed, dropped
}

func (t *trial) showProgress() (stop func()) {
	if t.config.Progress == nil {
		return func() {}
	}
	var showing sync.WaitGroup
	start, done, ticker := t.rt.Now(), make(chan struct{}), time.NewTicker(t.config.ProgressPeriod)
	showing.Go(func() {
		defer ticker.Stop()
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				sent, received := t.totals()
				t.config.Progress(Progress{t.rt.Now() - start, sent, received})
			}
		}
	})
	return func() {
		close(done)
		showing.Wait()
	}
}

// totals is for any goroutine.
func (t *trial) totals() (sent, received uint64) {
	for _, c := range t.courses {
		for queue, s := range c.senders {
			received += c.receivers[queue].published.Load()
			sent += s.sent.Load()
		}
	}
	return sent, received
}
