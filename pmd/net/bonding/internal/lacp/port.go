package lacp

import (
	"time"

	"github.com/gopmd/gopmd/packet"
)

// The protocol's timers.
const (
	fastPeriod    = time.Second
	slowPeriod    = 30 * time.Second
	missedPeriods = 3 // make a timeout
	aggregateWait = 2 * time.Second
	// gather holds back an answer while the other links are heard, so that it can
	// say "in sync" at once. Only three may be sent in a second.
	gather = 100 * time.Millisecond
)

// reception is the state of the receive machine.
type reception uint8

const (
	disabled reception = iota
	expired
	defaulted
	current
)

// Port is one link of a System.
type Port struct {
	// Source is the address that its frames come from.
	Source packet.MAC
	// Up and Mbps describe the link. The caller keeps them current.
	Up   bool
	Mbps int
	// Overrun, if set, reports whether the link has lost received frames since the
	// last call. A partner whose frames may have been among them is not timed out.
	Overrun func() bool

	// Actor and Partner are this end and the far one. The caller only reads them.
	Actor, Partner End

	reception    reception
	heard        bool      // Partner came from the link, and is not the default
	offered      bool      // the partner says that it is in sync, if not yet with us
	timeout      time.Time // of reception
	selectedAt   time.Time // zero unless it is in the chosen aggregator
	lastSent     time.Time
	mustSend     bool
	pdus, echoes limiter
}

// limiter allows three frames in any second.
type limiter [3]time.Time

func (l *limiter) allow(now time.Time) bool {
	if now.Sub(l[0]) < fastPeriod {
		return false
	}
	*l = limiter{l[1], l[2], now}
	return true
}

// period returns how often the end with that state wants to hear from the other.
func (s State) period() time.Duration {
	if s.Has(ShortTimeout) {
		return fastPeriod
	}
	return slowPeriod
}

// Receive takes a frame for which [Claims] is true. It returns the answer to a
// marker, if one is due, and whether the frame was well formed.
func (p *Port) Receive(now time.Time, frame []byte) (answer []byte, ok bool) {
	if isMarker(frame) {
		if frame[markerAt] == markerRequest && p.echoes.allow(now) {
			answer = answerMarker(frame, p.Source)
		}
		return answer, true
	}
	got, ok := parse(frame)
	if ok && p.Up && got.actor.System != p.Actor.System { // else the link leads back to this system
		p.record(now, got)
	}
	return nil, ok
}

func (p *Port) record(now time.Time, got pdu) {
	if !got.actor.matches(p.Partner, Aggregatable) {
		p.detach()
	}
	if !got.partner.matches(p.Actor, Active|ShortTimeout|Aggregatable|InSync) {
		p.mustSend = true
	}
	p.Partner, p.heard, p.offered = got.actor, true, got.actor.State.Has(InSync)
	agrees := got.partner.matches(p.Actor, Aggregatable) || !got.actor.State.Has(Aggregatable)
	p.Partner.State.set(InSync, p.offered && agrees)
	p.Actor.State.set(Defaulted|Expired, false)
	p.reception, p.timeout = current, now.Add(missedPeriods*p.Actor.State.period())
	p.overrun()
}

func (p *Port) overrun() bool { return p.Overrun != nil && p.Overrun() }

// age runs the receive machine's timers.
func (p *Port) age(now time.Time) {
	switch {
	case !p.Up:
		p.forget(disabled)
	case p.reception == disabled:
		p.expire(now)
	case p.reception == defaulted || now.Before(p.timeout):
	case p.reception == expired:
		p.forget(defaulted)
	case p.overrun():
		p.timeout = now.Add(missedPeriods * p.Actor.State.period())
	default:
		p.expire(now)
	}
}

func (p *Port) expire(now time.Time) {
	p.reception, p.timeout, p.mustSend = expired, now.Add(missedPeriods*fastPeriod), true
	p.Partner.State = p.Partner.State&^InSync | ShortTimeout
	p.Actor.State |= Expired
}

// forget takes the default partner, which is called every second and never carries traffic.
func (p *Port) forget(next reception) {
	p.detach()
	p.reception, p.heard, p.Partner = next, false, End{State: ShortTimeout}
	p.Actor.State = p.Actor.State&^Expired | Defaulted
}

func (p *Port) detach() {
	p.selectedAt = time.Time{}
	p.mux(false)
}

// mux is the mux machine, with independent control of collecting and distributing.
func (p *Port) mux(attached bool) {
	before, state := p.Actor.State, &p.Actor.State
	state.set(InSync, attached)
	state.set(Collecting, attached && p.Partner.State.Has(InSync))
	state.set(Distributing, attached && p.Partner.State.Has(InSync|Collecting))
	p.mustSend = p.mustSend || *state != before
}

// Transmit returns the LACPDU that is due, or nil. Call it after [System.Step].
func (p *Port) Transmit(now time.Time) []byte {
	due := p.mustSend || now.Sub(p.lastSent) >= p.Partner.State.period()
	gathering := !p.Actor.State.Has(InSync) && now.Sub(p.selectedAt) < gather
	if !p.Up || !due || gathering || !p.pdus.allow(now) {
		return nil
	}
	p.mustSend, p.lastSent = false, now
	return pdu{p.Actor, p.Partner}.frame(p.Source)
}

// Leave returns a last LACPDU, which saves the partner waiting for its timeout.
func (p *Port) Leave() []byte {
	p.detach()
	return pdu{p.Actor, p.Partner}.frame(p.Source)
}

// Problem says why a link that is up does not carry traffic, or is empty if it does.
func (p *Port) Problem() string {
	switch state := p.Actor.State; {
	case state.Has(Distributing):
		return ""
	case p.reception != current:
		return "no LACP partner answers; enable LACP on the switch's port"
	case p.selectedAt.IsZero():
		return "its LACP partner is in another group than the one in use"
	default:
		return "its LACP partner is not ready"
	}
}
