package soak

import (
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

const (
	// outage is how many packets are sent into a fault. It is well over what any
	// may lose, so that a driver which swallows them is found out.
	outage = 8 * depth
	// dpdkEvery says in which rounds testpmd is the peer. It needs a CPU of its own.
	dpdkEvery = 6
)

// fault strikes while packets are under way, waits for evidence that it has, and
// mends what it broke. It returns how many packets may have vanished uncounted.
type fault struct {
	name   string
	strike func() (allowed uint64)
}

// round has every fault once and then more until end, and leaves the lane quiet.
func (l *lane) round(number int, end time.Time) {
	for _, i := range l.plan.Perm(len(l.faults)) {
		l.suffer(l.faults[i])
	}
	if l.dpdk != nil && number%dpdkEvery == l.dpdk.firstRound {
		l.dpdk.visit()
	}
	for time.Now().Before(end) && !l.t.Failed() {
		l.suffer(l.faults[l.plan.IntN(len(l.faults))])
	}
	l.until("only the receive ring has buffers", func() bool { return outOf(l.own) <= l.stocked && outOf(l.spare) == 0 })
}

func (l *lane) suffer(f fault) {
	l.flow(l.plan.Uint64N(16 * depth))
	l.audit("steady traffic", 0)
	l.flow(1 + l.plan.Uint64N(2*depth))
	l.audit(f.name, f.strike())
	l.happened[f.name]++
}

// starvation empties the pool until the port has run short. Nothing may vanish.
func (l *lane) starvation() fault {
	return fault{"starvation", func() uint64 {
		before := l.outer.Stats()
		l.starve()
		l.until("the port runs out of buffers", func() bool {
			l.offer()
			// Through a loopback plug nothing arrives if the sender, which copies some packets, runs short first.
			now := l.outer.Stats()
			return now.RxNoBuf > before.RxNoBuf || now.Drops[ethdev.TxNoBuffer] > before.Drops[ethdev.TxNoBuffer]+outage
		})
		if l.window == 0 {
			l.push(l.plan.Uint64N(outage))
		}
		l.refill()
		return 0
	}}
}

func (l *lane) starve() {
	l.hoard = l.hoard[:len(l.hoard)+l.own.AllocBurst(l.hoard[len(l.hoard):poolSize])]
}

func (l *lane) refill() {
	mbuf.Free(l.hoard...)
	l.hoard = l.hoard[:0]
}

// awaitLink forwards, but sends nothing new, until the link is as wanted.
func (l *lane) awaitLink(up bool) {
	l.t.Helper()
	l.until(map[bool]string{true: "the link is up", false: "the link is down"}[up], func() bool { return l.outer.Link().Up == up })
}

// sendIntoOutage sends through the moment when the link goes down, and well after.
func (l *lane) sendIntoOutage() {
	l.push(2 * burstSize)
	l.awaitLink(false)
	l.push(outage)
}
