package forward

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// Session runs one engine after another on the same ports, as the commands at a
// prompt ask. It belongs to one goroutine. It never resets a port's counters,
// because that would lose the packets between a reading and the reset.
type Session struct {
	rt    *eal.Runtime
	ports []*ethdev.Port
	pool  *mbuf.Pool   // the newest of the ports' pools
	spent []*mbuf.Pool // to close once nothing uses them

	engine  *Engine // the latest, or nil
	numbers []int   // of its ports
	runs    int
	used    []int // the ports that any engine has had

	// What the earlier engines counted.
	seconds    float64
	unwritable []uint64
}

// NewSession takes the ports that [OpenPorts] returned.
func NewSession(rt *eal.Runtime, ports []*ethdev.Port) *Session {
	return &Session{rt: rt, ports: ports, pool: ports[0].Pool(), unwritable: make([]uint64, len(ports))}
}

// Next returns an engine for the ports with these numbers, which reports only
// its own run. The one before must have returned from Run.
func (s *Session) Next(numbers []int, config Config) (*Engine, error) {
	s.closeSpent()
	ports, config := config.Select(s.ports, numbers)
	e, err := New(s.rt, ports, config)
	if err != nil {
		return nil, err
	}
	for i, port := range ports {
		e.before = append(e.before, port.Stats())
		if pool := e.blankPools[i]; pool != nil && !slices.Contains(s.spent, pool) {
			s.spent = append(s.spent, pool)
		}
		if !slices.Contains(s.used, numbers[i]) {
			s.used = append(s.used, numbers[i])
		}
	}
	if last := s.engine; last != nil {
		s.seconds += last.elapsed().Seconds()
		for i, number := range s.numbers {
			s.unwritable[number] += last.unwritable[i].Load()
		}
	}
	s.engine, s.numbers = e, numbers
	s.runs++
	return e, nil
}

// closeSpent keeps the pools that a port still has, or whose buffers are still
// in a ring. No engine may be running.
func (s *Session) closeSpent() {
	s.spent = slices.DeleteFunc(s.spent, func(pool *mbuf.Pool) bool { return pool.Close() == nil })
}

// StartPort starts a stopped port with the queues of p, on a larger pool if they
// need one. No engine may be running.
func (s *Session) StartPort(ctx context.Context, number int, p PortConfig, config Config) error {
	defer s.closeSpent()
	layout, err := p.fitPool(s.rt, config)
	if err != nil {
		return err
	}
	if layout.Size > s.pool.Size() || layout.WithinPage && !s.pool.WithinPage() {
		pool, err := newPool(s.rt, layout)
		if err != nil {
			return err
		}
		s.pool, s.spent = pool, append(s.spent, s.pool)
	}
	port := s.ports[number]
	err = port.Start(ctx, ethdev.QueueConfig{RxQueues: p.RxQueues, TxQueues: p.TxQueues, Depth: p.Depth, Pool: s.pool, Isolated: &p.Isolated})
	if err != nil {
		return err
	}
	return p.setRSS(port)
}

// Stats returns a port's counters since it was opened.
func (s *Session) Stats(number int) ethdev.Stats {
	n := s.unwritable[number]
	if i := slices.Index(s.numbers, number); i >= 0 {
		n += s.engine.unwritable[i].Load()
	}
	return withUnwritable(s.ports[number].Stats(), n)
}

// Report adds up all the runs, for the ports that took part in any, or else for
// all ports. It has rates and latency only if there was just one run.
func (s *Session) Report() (Report, error) {
	var report Report
	if s.runs == 1 {
		report = s.engine.Report()
	} else if s.runs > 1 {
		report.Seconds = s.seconds + s.engine.elapsed().Seconds()
	}
	numbers := s.used
	for i := 0; s.runs == 0 && i < len(s.ports); i++ {
		numbers = append(numbers, i)
	}
	var ports []*ethdev.Port
	for i, number := range numbers {
		if ports = append(ports, s.ports[number]); i == len(report.Ports) {
			report.Ports = append(report.Ports, PortReport{Name: s.ports[number].Name()})
		}
		report.Ports[i].Stats = s.Stats(number)
	}
	err := reportRules(ports, &report)
	return report, err
}

// Stream is where packets go. Its ports are numbered as in the session, and a
// queue that it does without is negative.
type Stream struct {
	Input, RxQueue, Output, TxQueue int
	Peer                            string // the address that Output sends to; empty for FlowGen's default
}

// Streams returns, by worker, what an engine from [Session.Next] would poll.
func (s *Session) Streams(numbers []int, config Config) [][]Stream {
	ports, config := config.Select(s.ports, numbers)
	e := &Engine{ports: ports, config: config.withDefaults()}
	streams := make([][]Stream, s.rt.Workers())
	for w, routes := range spread(e.plan(), s.rt.Workers(), cmp.Or(config.Workers, s.rt.Workers())) {
		for _, r := range routes {
			stream := Stream{Input: numbers[r.input], RxQueue: r.rxQueue, Output: numbers[r.output], TxQueue: r.txQueue}
			if peer, set := config.Peers[r.output]; set {
				stream.Peer = peer.String()
			}
			streams[w] = append(streams[w], stream)
		}
	}
	return streams
}

// AwaitStart returns when ended is closed, or when every stream is open and
// TxFirst's bursts have left. It waits only a second for those, as a link may be down.
func (e *Engine) AwaitStart(ended <-chan struct{}) {
	var limit <-chan time.Time
	for {
		if e.unopened.Load() == 0 {
			if e.opening.Load() == 0 {
				return
			}
			if limit == nil {
				limit = time.After(time.Second)
			}
		}
		select {
		case <-ended:
			return
		case <-limit:
			return
		case <-time.After(time.Millisecond):
		}
	}
}

// Since returns what was counted between two readings.
func Since(before, now ethdev.Stats) ethdev.Stats {
	drops := map[ethdev.DropReason]uint64{}
	for reason, n := range now.Drops {
		if n > before.Drops[reason] {
			drops[reason] = n - before.Drops[reason]
		}
	}
	return ethdev.Stats{
		RxPackets: now.RxPackets - before.RxPackets, RxBytes: now.RxBytes - before.RxBytes,
		TxPackets: now.TxPackets - before.TxPackets, TxBytes: now.TxBytes - before.TxBytes,
		RxMissed: now.RxMissed - before.RxMissed, RxErrors: now.RxErrors - before.RxErrors, RxNoBuf: now.RxNoBuf - before.RxNoBuf,
		TxDropped: now.TxDropped - before.TxDropped, RxFiltered: now.RxFiltered - before.RxFiltered, Drops: drops,
	}
}
