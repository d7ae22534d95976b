package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// Engine forwards between ports. It runs once.
type Engine struct {
	rt     *eal.Runtime
	ports  []*ethdev.Port
	config Config
	routes [][]route // by worker
	epoch  time.Time // of the clock that paces and stamps
	key    runKey
	log    zerolog.Logger
	// blankPools has, by output port, the pool to generate in; nil for the port's own.
	blankPools []*mbuf.Pool

	stop       context.CancelFunc
	started    chan struct{} // closed at the first poll
	recordings atomic.Int32  // recorded queues that are not yet forwarded to their end
	unopened   atomic.Int32  // streams that no worker has made yet
	opening    atomic.Int32  // streams that have some of TxFirst's bursts to send
	// before has, by port, the counters at the start of a Session's run; otherwise it is nil.
	before []ethdev.Stats
	// expectReplies makes the drain wait for packets that are on their way back.
	expectReplies atomic.Bool
	// unwritable counts, by output port, packets lost for want of a buffer to change them in.
	unwritable []atomic.Uint64
	refusals   atomic.Uint64 // times that a generator got no buffer of the ports' pool

	mu          sync.Mutex
	first, last time.Time
	failures    []error
	liveStreams int         // those that have not retired
	schedules   []schedule  // by output port
	roundTrips  *roundTrips // of the streams that have ended; nil without Config.Latency
}

// none is the index of a queue that a route does without.
const none = -1

// route is the plan of a stream.
type route struct {
	mode             Mode
	input, output    int // ports
	rxQueue, txQueue int
	recorded         bool
}

// New spreads the ports' queues over the runtime's workers.
func New(rt *eal.Runtime, ports []*ethdev.Port, config Config) (*Engine, error) {
	if err := config.Check(len(ports)); err != nil {
		return nil, err
	}
	e := &Engine{rt: rt, ports: ports, config: config.withDefaults(),
		log: rt.Logger("fwd"), blankPools: make([]*mbuf.Pool, len(ports)),
		stop: func() {}, started: make(chan struct{}), unwritable: make([]atomic.Uint64, len(ports)),
		epoch: time.Now(), key: runKey(rand.Uint64()), schedules: make([]schedule, len(ports))}
	if config.Latency {
		e.roundTrips = new(roundTrips)
	}
	routes := e.plan()
	for _, r := range routes {
		if r.recorded {
			e.recordings.Add(1)
		}
		if r.mode == FlowGen {
			e.expectReplies.Store(true)
		}
		if err := e.checkFrameFits(r); err != nil {
			return nil, err
		}
	}
	e.makeBlankPool()
	e.liveStreams = len(routes)
	e.unopened.Store(int32(len(routes)))
	e.routes = spread(routes, rt.Workers(), cmp.Or(config.Workers, rt.Workers()))
	return e, nil
}

// plan gives every queue that the mode uses a route.
func (e *Engine) plan() (routes []route) {
	for input, port := range e.ports {
		r := route{mode: e.config.modeOf(input), input: input, output: input}
		if r.mode != ICMPEcho {
			r.output = e.config.Topology.output(input, len(e.ports))
		}
		rxQueues, _ := port.QueueCounts()
		_, txQueues := e.ports[r.output].QueueCounts()
		queues := rxQueues
		switch r.mode {
		case TxOnly:
			queues, rxQueues = txQueues, 0
		case FlowGen:
			queues = max(rxQueues, txQueues)
		}
		recorded := port.Info().Recorded
		for q := range queues {
			r.rxQueue, r.txQueue, r.recorded = q, q%txQueues, recorded
			if q >= rxQueues {
				r.rxQueue, r.recorded = none, false
			}
			if q >= txQueues && (r.mode == RxOnly || r.mode == FlowGen) {
				r.txQueue = none
			}
			routes = append(routes, r)
		}
	}
	return routes
}

func (e *Engine) checkFrameFits(r route) error {
	port, length := e.ports[r.output], e.config.Traffic.frameLen()
	if info := port.Info(); (r.mode.generates() || e.config.TxFirst) && length > info.MaxFrame() {
		return fmt.Errorf("%s: frames of %d bytes exceed its MTU of %d: lower --txpkts or raise --max-pkt-len", port.Name(), length, info.MTU)
	}
	return nil
}

// spread deals routes to at most limit workers, keeping together those that
// share a transmit queue. Neighbours get both directions of one queue index, so
// that a worker frees about as many buffers as it allocates.
func spread(routes []route, workers, limit int) [][]route {
	var groups [][]route
	groupOf := map[[2]int]int{}
	slices.SortStableFunc(routes, func(a, b route) int { return max(a.rxQueue, a.txQueue) - max(b.rxQueue, b.txQueue) })
	for _, r := range routes {
		key := [2]int{r.output, r.txQueue}
		if i, shared := groupOf[key]; shared && r.txQueue != none {
			groups[i] = append(groups[i], r)
			continue
		}
		groupOf[key] = len(groups)
		groups = append(groups, []route{r})
	}
	byWorker := make([][]route, workers)
	used := min(workers, limit, len(groups))
	// testpmd never forwards on the main lcore, so command lines often share it
	// between processes. It is the first to be left out.
	busy := byWorker[min(workers-used, 1):]
	for i, group := range groups {
		w := i * used / len(groups)
		busy[w] = append(busy[w], group...)
	}
	return byWorker
}

// Run forwards until ctx ends, the duration has passed, every recorded input is
// exhausted or failures have left no stream, and then drains. A failure is
// logged when it happens, and returned at the end.
func (e *Engine) Run(ctx context.Context) error {
	ctx, e.stop = context.WithCancel(ctx)
	defer e.stop()
	if e.config.Duration > 0 {
		go e.stopAtDuration(ctx)
	}
	var watcher sync.WaitGroup
	ended := make(chan struct{})
	watcher.Go(func() { e.watchPool(ended) })
	err := e.rt.Run(ctx, e.work)
	close(ended)
	watcher.Wait()
	e.mu.Lock()
	defer e.mu.Unlock()
	return errors.Join(append(e.failures, err)...)
}

func (e *Engine) stopAtDuration(ctx context.Context) {
	select {
	case <-e.started:
	case <-ctx.Done():
		return
	}
	select {
	case <-time.After(e.config.Duration - e.elapsed()):
		e.stop()
	case <-ctx.Done():
	}
}

func (e *Engine) markFirstPoll() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.first.IsZero() {
		e.first = time.Now()
		close(e.started)
	}
}

func (e *Engine) markLastPoll(at time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if at.After(e.last) {
		e.last = at
	}
}

func (e *Engine) elapsed() time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.first.IsZero():
		return 0
	case e.last.IsZero():
		return time.Since(e.first)
	}
	return e.last.Sub(e.first)
}

// Report is a reading of the counters, in the shape of "gopmd fwd --json".
type Report struct {
	// Seconds runs from the first poll to the last, less the drain's final silence.
	Seconds float64      `json:"seconds"`
	Ports   []PortReport `json:"ports"`
	// Latency is nil without Config.Latency, and complete once Run has returned.
	Latency *LatencyReport `json:"latency,omitempty"`
}

// PortReport is one port's share of a Report.
type PortReport struct {
	Name string `json:"name"`
	ethdev.Stats
	Rate *RateReport `json:"rate,omitempty"` // nil without Config.Rate
	// Rules is filled by Engine.ReportRules.
	Rules []RuleReport `json:"rules,omitempty"`
}

// Report reads the counters. Any goroutine may call it, during or after Run.
func (e *Engine) Report() Report {
	report := Report{Seconds: e.elapsed().Seconds()}
	for i, port := range e.ports {
		stats := withUnwritable(e.stats(i), e.unwritable[i].Load())
		report.Ports = append(report.Ports, PortReport{Name: port.Name(), Stats: stats})
	}
	e.addTimings(&report)
	return report
}

func (e *Engine) stats(port int) ethdev.Stats {
	if e.before == nil {
		return e.ports[port].Stats()
	}
	return Since(e.before[port], e.ports[port].Stats())
}

func withUnwritable(stats ethdev.Stats, n uint64) ethdev.Stats {
	if n > 0 {
		stats.TxDropped += n
		stats.Drops[ethdev.TxNoBuffer] += n
	}
	return stats
}

func (e *Engine) addTimings(report *Report) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var sent uint64
	for input := range e.ports {
		if !e.config.modeOf(input).generates() {
			continue
		}
		output := e.config.Topology.output(input, len(e.ports))
		p := &report.Ports[output]
		if sent += p.TxPackets; e.config.Rate > 0 {
			p.Rate = e.schedules[output].report(e.config.Rate, e.now(), p.TxPackets)
		}
	}
	if e.roundTrips != nil {
		report.Latency = e.roundTrips.report(sent)
	}
}
