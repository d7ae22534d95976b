package ethdev

import (
	"slices"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/device/rules"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/ring"
)

// inboxSize is within what the default pool allows a queue beyond its rings.
const inboxSize = 1024

// steering is what a receive queue needs to apply flow rules in software. It may be
// used once the queue has had detourRules.
type steering struct {
	table    *rules.Table
	queues   []*Queue             // of the port
	inbox    *ring.Ring[mbuf.Buf] // packets that rules have sent here from other queues
	lossless bool                 // the device is Recorded

	// For the queue's own goroutine.
	judge      *rules.Judge
	inboxFirst bool
	idlePhase  uint32 // in which the rules last had no need of software
	sinceIdle  int    // packets from the device in that phase
	parcel     [rules.MaxBurst]mbuf.Buf
}

// engageRules needs port.mu.
func (p *Port) engageRules() {
	for _, q := range p.rx {
		if q.steering == nil {
			inbox, _ := ring.New[mbuf.Buf](ring.Config{Size: inboxSize, SingleConsumer: true}) // a valid size
			q.steering = &steering{table: p.rules, queues: p.rx, inbox: inbox, lossless: p.info.Recorded, judge: p.rules.NewJudge(q.index)}
		}
	}
	for _, q := range p.rx {
		q.setDetour(detourRules, true)
	}
}

func (q *Queue) steered() bool { return q.gate.Load()&detourRules != 0 }

// receiveSteered takes turns between the device and the inbox, so that neither starves the other.
func (q *Queue) receiveSteered(bufs []mbuf.Buf) (n int) {
	s := q.steering
	if s.inboxFirst = !s.inboxFirst; s.inboxFirst {
		if n = s.inbox.DequeueBurst(bufs); n == len(bufs) {
			return n
		}
	}
	if room := s.room(bufs[n:]); len(room) > 0 {
		phase, needed := s.table.Phase()
		arrived, _ := q.receiver.Receive(q, room)
		if n += q.sift(room[:arrived]); !needed {
			q.windDown(phase, arrived)
		}
	}
	if !s.inboxFirst {
		n += s.inbox.DequeueBurst(bufs[n:])
	}
	return n
}

// room makes a device that loses nothing by waiting wait for the inboxes.
func (s *steering) room(bufs []mbuf.Buf) []mbuf.Buf {
	if !s.lossless || !s.table.Steers() {
		return bufs
	}
	if slices.ContainsFunc(s.queues, func(q *Queue) bool { return q.steering.inbox.Len() > inboxSize/2 }) {
		return nil
	}
	return bufs[:min(len(bufs), max(inboxSize/2/len(s.queues), 1))]
}

// windDown returns the queue to the plain path, once the device has yielded every
// packet that it let through for the sake of a rule in software.
func (q *Queue) windDown(phase uint32, arrived int) {
	s := q.steering
	if s.idlePhase != phase {
		s.idlePhase, s.sinceIdle = phase, 0
	}
	if s.sinceIdle += arrived; arrived > 0 && s.sinceIdle < maxDescriptors {
		return
	}
	q.setDetour(detourRules, false) // pairs with handOff and engageRules
	if now, _ := s.table.Phase(); now != phase || s.inbox.Len() > 0 {
		q.setDetour(detourRules, true)
	}
}

// steer applies the rules, moves the packets that stay on this queue to the front, and
// returns their number.
func (q *Queue) steer(bufs []mbuf.Buf) (kept int) {
	s := q.steering
	for rest := bufs; len(rest) > 0; rest = rest[min(len(rest), rules.MaxBurst):] {
		burst := rest[:min(len(rest), rules.MaxBurst)]
		verdicts := s.judge.Burst(burst)
		for i, verdict := range verdicts {
			if verdict == q.index {
				bufs[kept] = burst[i]
				kept++
			} else if !burst[i].IsZero() {
				q.dispatch(verdict, s.gather(burst[i:], verdicts[i:]))
			}
		}
	}
	return kept
}

// gather takes out of bufs the packets that have the verdict of the first.
func (s *steering) gather(bufs []mbuf.Buf, verdicts []int) []mbuf.Buf {
	n := 0
	for i, verdict := range verdicts {
		if verdict == verdicts[0] {
			s.parcel[n], bufs[i] = bufs[i], mbuf.Buf{}
			n++
		}
	}
	return s.parcel[:n]
}

func (q *Queue) dispatch(verdict int, bufs []mbuf.Buf) {
	switch verdict {
	case rules.Dropped:
		q.drop(RxRuleDrop, bufs...)
	case rules.Unmatched:
		q.drop(RxUnmatched, bufs...)
	default:
		q.handOff(q.steering.queues[verdict], bufs)
	}
}

func (q *Queue) handOff(to *Queue, bufs []mbuf.Buf) {
	if n := to.steering.inbox.EnqueueBurst(bufs); n < len(bufs) {
		q.drop(RxHandoffFull, bufs[n:]...)
	}
	barrier.Full() // pairs with windDown and Sleeper.wait
	if !to.steered() {
		to.setDetour(detourRules, true)
	}
	to.rouse()
}

func (q *Queue) rouse() {
	if q.sleeper.Load() != nil {
		if s := q.sleeper.Swap(nil); s != nil {
			s.wake()
		}
	}
}

func (q *Queue) hasMail() bool { return q.steered() && q.steering.inbox.Len() > 0 }

// finish says that the queue will hand nothing more to others, which may be waiting
// to report the end of their input.
func (q *Queue) finish() {
	if !q.finished.Swap(true) && q.steered() {
		for _, other := range q.steering.queues {
			other.rouse()
		}
	}
}

// awaitsOthers reports whether a queue whose own input has ended may still get packets.
func (q *Queue) awaitsOthers() bool {
	if q.finish(); !q.steered() || !q.begin() {
		return false
	}
	s := q.steering
	return s.table.Steers() && slices.ContainsFunc(s.queues, func(other *Queue) bool { return !other.finished.Load() }) || q.hasMail()
}

// emptyInbox needs port.mu, and that no queue is leased.
func (q *Queue) emptyInbox() {
	for s := q.steering; s != nil && s.inbox.Len() > 0; {
		left := s.parcel[:s.inbox.DequeueBurst(s.parcel[:])]
		q.Count(RxMissed, len(left))
		mbuf.Free(left...)
	}
}
