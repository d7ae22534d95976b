package lacp

import (
	"slices"
	"time"

	"github.com/gopmd/gopmd/packet"
)

// System is the actor: some ports, of which those with one partner carry traffic.
type System struct {
	Ports []*Port
	// Stable keeps a working aggregator, even when a better one appears.
	Stable bool
	// ByCount ranks aggregators by their number of links before their bandwidth.
	ByCount bool

	chosen aggregator
}

// aggregator is what the ports that can be used together have in common.
type aggregator struct {
	partner End
	alone   *Port // if the partner's port aggregates with no other
}

// NewSystem returns an active LACP system with a port for each source address.
func NewSystem(id packet.MAC, sources []packet.MAC, shortTimeout bool) *System {
	const lowestPriority, portPriority, key = 0xffff, 0xff, 1
	s := new(System)
	for i, source := range sources {
		p := &Port{Source: source, Actor: End{lowestPriority, id, key, portPriority, uint16(i + 1), Active | Aggregatable}}
		p.Actor.State.set(ShortTimeout, shortTimeout)
		p.forget(disabled)
		s.Ports = append(s.Ports, p)
	}
	return s
}

// SetID changes the system's address. Each partner must then agree anew.
func (s *System) SetID(id packet.MAC) {
	for _, p := range s.Ports {
		if p.Actor.System != id {
			p.Actor.System, p.mustSend = id, true
			p.Partner.State &^= InSync
		}
	}
}

func (p *Port) aggregator() aggregator {
	a := aggregator{partner: End{SystemPriority: p.Partner.SystemPriority, System: p.Partner.System, Key: p.Partner.Key}}
	if !p.Partner.State.Has(Aggregatable) {
		a.alone = p
	}
	return a
}

// Step runs the timers and the selection logic. Call it after any change or
// frame, and ten times a second.
func (s *System) Step(now time.Time) {
	for _, p := range s.Ports {
		p.age(now)
	}
	s.choose()
	// The wait is for links that may yet change the choice.
	settled := s.attached() || !slices.ContainsFunc(s.Ports, func(p *Port) bool { return p.reception == expired })
	for _, p := range s.Ports {
		if !p.heard || p.aggregator() != s.chosen {
			p.detach()
			continue
		}
		if p.selectedAt.IsZero() {
			p.selectedAt = now
		}
		p.mux(settled || now.Sub(p.selectedAt) >= aggregateWait)
	}
}

func (s *System) attached() bool {
	return slices.ContainsFunc(s.Ports, func(p *Port) bool { return p.Actor.State.Has(InSync) })
}

func (s *System) choose() {
	best := s.rank(s.chosen)
	if s.Stable && s.attached() && best[0] > 0 {
		return
	}
	for _, p := range s.Ports {
		if rank := s.rank(p.aggregator()); slices.Compare(rank, best) > 0 {
			s.chosen, best = p.aggregator(), rank
		}
	}
}

// rank puts first an aggregator whose partner is willing to use it.
func (s *System) rank(a aggregator) []int {
	var willing, links, mbps int
	for _, p := range s.Ports {
		if p.reception == current && p.aggregator() == a {
			if links, mbps = links+1, mbps+p.Mbps; p.offered {
				willing = 1
			}
		}
	}
	if s.ByCount {
		return []int{willing, links, mbps}
	}
	return []int{willing, mbps, links}
}
