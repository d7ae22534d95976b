package bonding

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/bonding/internal/lacp"
)

const (
	// shortestTurn keeps a flood of LACP frames from taking a whole CPU.
	shortestTurn = time.Millisecond
	longestTurn  = 100 * time.Millisecond // for LACP's timers
	// handover is how long a switch may go on sending to a member that is no longer used.
	handover = 250 * time.Millisecond
	// A move is announced again and again, at gaps that double, as a switch may not
	// forward at once on a new link.
	announcements, firstGap = 6, 100 * time.Millisecond
)

// monitor is the goroutine that watches the links and gives the members their roles.
type monitor struct {
	d       *device
	lacp    *lacp.System  // nil in other modes
	soonest time.Duration // until the next turn

	heard, malformed, failovers atomic.Uint64

	active     set // the last that active-backup used
	toAnnounce int
	announceAt time.Time
}

// start takes the first turn, in which links that are up need no delay.
func (m *monitor) start(d *device, now time.Time) {
	m.d = d
	d.status.Store(new(make([]Member, len(d.members))))
	d.roles.Store(new(roles))
	var sources []packet.MAC
	for _, member := range d.members {
		member.link = member.Link()
		member.up, sources = member.link.Up, append(sources, member.original.mac)
	}
	if o := d.options; o.Mode == LACP {
		m.lacp = lacp.NewSystem(*d.mac.Load(), sources, o.FastLACP)
		m.lacp.Stable, m.lacp.ByCount = o.Selection == Stable, o.Selection == Count
		for i, port := range m.lacp.Ports {
			port.Overrun = overruns(d.members[i])
		}
	}
	m.turn(now)
}

func overruns(m *member) func() bool {
	var last uint64
	return func() bool {
		drops, before := m.Drops(), last
		last = drops[ethdev.RxMissed] + drops[ethdev.RxNoBuffer]
		return last != before
	}
}

func (m *monitor) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			m.leave()
			return
		case <-m.d.kick:
		case <-timer.C:
		}
		m.turn(time.Now())
		timer.Reset(m.soonest)
		time.Sleep(shortestTurn)
	}
}

func (m *monitor) turn(now time.Time) {
	d := m.d
	m.soonest = min(cmp.Or(d.options.PollPeriod, longestTurn), longestTurn)
	// What the last turn posted is still there only if the program is not sending.
	if d.outbox.waiting.Load() && d.tx[0].mu.TryLock() {
		d.outbox.flush(d.tx[0], d.cache)
		d.tx[0].mu.Unlock()
	}
	up := m.readLinks(now)
	next := roles{sending: up, receiving: up}
	switch d.options.Mode {
	case ActiveBackup:
		next = m.chooseActive(up)
	case LACP:
		next = m.negotiate(now, up)
	case Balance:
	}
	for i, member := range d.members {
		if next.receiving.has(i) {
			member.lastUsed = now
		} else if now.Sub(member.lastUsed) < handover {
			next.leaving |= only(i)
		}
	}
	if next != *d.roles.Load() {
		d.roles.Store(new(next))
	}
	m.speak(now, next)
	m.report(next)
	if d.outbox.waiting.Load() {
		m.soonest = shortestTurn
	}
}

func (m *monitor) readLinks(now time.Time) (up set) {
	for i, member := range m.d.members {
		link, delay := member.Link(), m.d.options.DownDelay
		if link.Up != member.link.Up {
			member.changedAt = now
		}
		if member.link = link; link.Up {
			delay = m.d.options.UpDelay
		}
		// With nothing else to use, waiting would only lose traffic.
		if now.Sub(member.changedAt) >= delay || link.Up && !m.anyUp() {
			member.up = link.Up
		} else if member.up != link.Up {
			m.soonest = min(m.soonest, delay-now.Sub(member.changedAt))
		}
		if member.up {
			up |= only(i)
		}
		if info := member.Info(); info.MTU != member.mtu {
			member.mtu = info.MTU
			m.d.setup.Changed()
		}
	}
	return up
}

func (m *monitor) anyUp() bool {
	return slices.ContainsFunc(m.d.members, func(m *member) bool { return m.up })
}

func (m *monitor) chooseActive(up set) roles {
	if up == 0 {
		return roles{}
	}
	if before := m.active; up&before == 0 || m.d.options.Primary != nil && up.has(0) {
		if m.active = only(up.first()); before != 0 && before != m.active {
			m.toAnnounce, m.announceAt = announcements, time.Time{}
			m.failovers.Add(1)
		}
	}
	return roles{sending: m.active, receiving: m.active, spare: up &^ m.active}
}

func (m *monitor) negotiate(now time.Time, up set) (next roles) {
	m.lacp.SetID(*m.d.mac.Load())
	for _, rx := range m.d.rx {
		if rx.rescue(now) {
			m.soonest = min(m.soonest, rescuePeriod)
		}
	}
	for i, port := range m.lacp.Ports {
		member := m.d.members[i]
		port.Up, port.Mbps = up.has(i), member.link.Mbps
		for range len(member.inbox) {
			frame := <-member.inbox
			m.heard.Add(1)
			if answer, ok := port.Receive(now, frame.data[:frame.len]); !ok {
				m.malformed.Add(1)
			} else if answer != nil {
				m.d.outbox.post(i, answer)
			}
		}
	}
	m.lacp.Step(now)
	for i, port := range m.lacp.Ports {
		// A partner may send as soon as it hears that we are in sync.
		if port.Actor.State.Has(lacp.InSync) {
			next.receiving |= only(i)
		}
		if port.Actor.State.Has(lacp.Distributing) {
			next.sending |= only(i)
		}
	}
	return next
}

// speak follows the publishing of the roles, as its frames invite traffic.
func (m *monitor) speak(now time.Time, r roles) {
	m.d.outbox.expire(now, func(member int) bool { return m.lacp != nil || r.sending.has(member) })
	if m.lacp != nil {
		for i, port := range m.lacp.Ports {
			if frame := port.Transmit(now); frame != nil {
				m.d.outbox.post(i, frame)
			}
		}
	}
	if m.toAnnounce > 0 && r.sending != 0 && !now.Before(m.announceAt) {
		m.toAnnounce, m.announceAt = m.toAnnounce-1, now.Add(firstGap<<(announcements-m.toAnnounce))
		m.d.outbox.post(r.sending.first(), m.d.vlans.announcements(*m.d.mac.Load())...)
	}
}

func (m *monitor) leave() {
	if m.lacp == nil {
		return
	}
	for i, port := range m.lacp.Ports {
		if port.Up {
			m.d.outbox.post(i, port.Leave())
		}
	}
	m.d.tx[0].mu.Lock()
	defer m.d.tx[0].mu.Unlock()
	m.d.outbox.flush(m.d.tx[0], m.d.cache)
}

// report publishes the members' states and the bond's link, if they have changed.
func (m *monitor) report(r roles) {
	d := m.d
	var room [MaxMembers]Member
	status, before, link := room[:0], *d.status.Load(), ethdev.Link{Up: r.sending != 0}
	for i, member := range d.members {
		s := Member{Port: member.Port, Active: r.sending.has(i)}
		switch {
		case s.Active:
			link.Mbps += member.link.Mbps
		case !member.link.Up:
			s.Reason = cmp.Or(member.link.Reason, "its link is down")
		case !member.up:
			s.Reason = "its link has only just come up"
		case m.lacp != nil:
			s.Reason = m.lacp.Ports[i].Problem()
		default:
			s.Reason = "it is a backup"
		}
		if m.lacp != nil {
			s.Partner = m.lacp.Ports[i].Partner.System
		}
		if status = append(status, s); s.Active && !before[i].Active {
			d.setup.Log.Info().Str("member", member.Name()).Msg("member in use")
		} else if !s.Active && before[i].Active {
			d.setup.Log.Warn().Str("member", member.Name()).Str("reason", s.Reason).Msg("member out of use")
		}
	}
	if !slices.Equal(status, before) {
		d.status.Store(new(slices.Clone(status)))
	} else if !link.Up {
		return
	}
	if !link.Up {
		var reasons []string
		for _, s := range status {
			reasons = append(reasons, s.Port.Name()+": "+s.Reason)
		}
		link.Reason = "no member can be used (" + strings.Join(reasons, "; ") + ")"
	}
	d.Record(link, d.setup.Changed)
}
