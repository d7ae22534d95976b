package bulk

import "time"

const (
	// round is how many packets a rate is measured over.
	round = 4096
	// A pause lasts while gathered packets arrive, and at most longestPause.
	gathered     = 128
	longestPause = 12 * time.Microsecond
	// A peer that may be at its limit takes at most slowestRound, and most polls
	// get fullBurst packets from it, or all that they have room for.
	slowestRound = 2500 * time.Microsecond
	fullBurst    = 24
	// pausedRounds pass before the rate without pauses is measured afresh.
	pausedRounds = 128
	// longestRest is the most rounds between two trials that fail.
	longestRest = 512
	// A round that gains earns a credit, and any other costs some.
	firstCredit, mostCredit = 4, 8
)

// Pacer spaces out a receiver's looks at its ring, if that makes the peer faster.
//
// Each look takes a cache line from the peer, which must wait to get it back. So
// an idle receiver slows a peer that is at its limit. When the peer seems to be,
// Pacer tries a round with pauses, and goes on only while the rate is higher for
// them. A peer with time to spare, or one that waits for replies, gains nothing,
// and is polled without pause.
//
// The zero value is ready. One goroutine uses it.
type Pacer struct {
	pause, due time.Duration // pause is zero unless it is pausing

	packets, bursts, full, idle int // of this round
	began                       time.Duration

	unpaused   time.Duration // the length of the last round without pauses
	target     time.Duration // the longest round that is worth the pauses
	credit     int
	left, rest int // rounds: until the next change, and after a failed trial
}

var epoch = time.Now()

// Waiting reports whether to leave the ring alone for now. Ask it before each
// look for packets beyond those that are known to be there.
func (p *Pacer) Waiting() bool { return p.pause != 0 && p.waitingAt(time.Since(epoch)) }

func (p *Pacer) waitingAt(now time.Duration) bool {
	if now < p.due {
		return true
	}
	if now-p.began > slowestRound { // the flood is over
		p.pause, p.left = 0, 2
	}
	p.due = now + p.pause
	return false
}

// Polled counts a poll that received n packets, with room for so many.
func (p *Pacer) Polled(n, room int) {
	if p.count(n, room) {
		p.endRound(time.Since(epoch))
	}
}

// count reports whether the round is over.
func (p *Pacer) count(n, room int) bool {
	if n == 0 {
		p.idle++
		return false
	}
	if p.bursts++; n >= min(room, fullBurst) {
		p.full++
	}
	p.packets += n
	return p.packets >= round
}

func (p *Pacer) endRound(now time.Duration) {
	took := min(now-p.began, time.Second) * round / time.Duration(p.packets)
	p.left = max(p.left-1, 0)
	if p.pause == 0 {
		p.consider(took)
	} else {
		p.judge(took)
	}
	p.packets, p.bursts, p.full, p.idle, p.began = 0, 0, 0, 0, now
}

// consider starts a trial if one is due, and the receiver mostly waits for a busy peer.
func (p *Pacer) consider(took time.Duration) {
	best := min(took, p.unpaused) // an interrupted round would make any trial look good
	p.unpaused = took
	if p.left == 0 && took <= slowestRound && 4*p.full >= 3*p.bursts && p.idle >= 8*p.bursts {
		p.pause, p.target = min(best*gathered/round, longestPause), best-best/32
		p.left, p.credit = pausedRounds, firstCredit
	}
}

// judge ends the pauses once they have had their time, or have failed too often.
func (p *Pacer) judge(took time.Duration) {
	switch {
	case took <= p.target:
		p.credit = min(p.credit+1, mostCredit)
	case took <= p.target+p.target/4:
		p.credit--
	default: // an interruption, or the peer has caught up with a backlog
		p.credit -= mostCredit / 2
	}
	switch {
	case p.left == 0:
		p.pause, p.left, p.rest = 0, 2, 0
	case p.credit <= 0:
		if p.left < pausedRounds-2*mostCredit { // they did pay for a while
			p.rest = 0
		}
		p.rest = min(4*p.rest+4, longestRest)
		p.pause, p.left = 0, p.rest
	}
}
