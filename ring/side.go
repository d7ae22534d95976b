package ring

import "sync/atomic"

// pad keeps what one core writes away from what another reads. It spans two
// 64-byte cache lines because CPUs fetch them in pairs.
type pad [128]byte

// held is added to a head for as long as a reservation is open. It puts the
// head so far past any limit that the room looks negative.
const held = 1 << 62

// busy is the count of a claim that must wait for another call on its side.
const busy = -1

// spinRounds of waiting outlast a call that is running on another core.
const spinRounds = 128

// A side is the producers' or the consumers' half of the protocol. A call claims
// slots by moving head, uses them, and publishes them by moving tail.
//
// Positions count elements modulo 2^64, so no goroutine can sleep long enough
// for a head to come round to the value that it read. (Commit(0) does restore a
// head, but room only grows while a head stands still.)
//
// Every acquire (A) and release (R) has a label and names its counterparts.
type side struct {
	_        [0]atomic.Uint64 // aligns the positions on 32-bit machines
	head     uint64           // the next position to claim
	limit    uint64           // an earlier value of *opposite + lead, which saves reading the other core's line
	lead     uint64           // how far head may pass the opposite tail: the capacity, or 0 for consumers
	opposite *uint64          // the other side's tail
	stalled  atomic.Int32     // calls that wait behind a preempted one
	single   bool             // head and limit belong to one goroutine
	watched  atomic.Bool      // a consumer sleeps; only ever set on the producers' side
	wakers   wakers
	_        pad
	_        [0]atomic.Uint64
	tail     uint64 // every position before it is published
	_        pad
}

// claim takes between least and most slots. If it cannot, n is 0.
func (s *side) claim(least, most int) (start uint64, n int) {
	if s.single {
		return s.claimSingle(least, most)
	}
	return s.claimShared(least, most, false)
}

func (s *side) claimSingle(least, most int) (start uint64, n int) {
	start = s.head
	if int64(s.limit-start) < int64(most) {
		s.limit = s.currentLimit()
		room := int64(s.limit - start)
		if room < int64(least) {
			if room < 0 {
				panic("ring: a single producer or consumer began a call before its last one ended: " +
					"commit the open reservation, or clear SingleProducer or SingleConsumer")
			}
			return 0, 0
		}
		most = min(most, int(room))
	}
	s.head = start + uint64(most)
	return start, most
}

func (s *side) claimShared(least, most int, hold bool) (start uint64, n int) {
	for round := 0; ; round++ {
		if start, n = s.tryShared(least, most, hold); n != busy {
			return start, n
		}
		backOff(round)
	}
}

// tryShared claims on a shared side, unless it is busy. It calls nothing, and
// so needs no stack frame.
func (s *side) tryShared(least, most int, hold bool) (start uint64, n int) {
	if most == 0 {
		return 0, 0
	}
	// Claims queued behind a preempted call each need a context switch to
	// finish. If new ones could join them, that queue would never drain.
	for s.stalled.Load() == 0 {
		// A1 pairs with R2 and R3, so the opposite tail read below is at least
		// as new as the one that let head get here. An older one would make up
		// a full or empty ring that never was.
		start = loadAcquire(&s.head)
		n = most
		// A2 pairs with R1.
		if int64(loadAcquire(&s.limit)-start) < int64(most) {
			limit := s.currentLimit()
			room := int64(limit - start)
			if room < 0 { // held
				break
			}
			if room < int64(least) {
				return 0, 0
			}
			n = int(min(int64(most), room))
			// R1 pairs with A2 and passes on what A4 acquired. Overwriting
			// a newer limit costs only another look at the opposite tail.
			storeRelease(&s.limit, limit)
		}
		next := start + uint64(n)
		if hold {
			next = start + held
		}
		// R2 pairs with A1. A3 pairs with R3: since A1, a reservation may have
		// used these slots and given them all back.
		if swapAcquireRelease(&s.head, start, next) {
			return start, n
		}
	}
	return 0, busy
}

func (s *side) currentLimit() uint64 {
	// A4 pairs with the other side's R4: it has finished with the slots.
	return loadAcquire(s.opposite) + s.lead
}

// publish hands n > 0 claimed slots to the other side.
func (s *side) publish(start uint64, n int) {
	if !s.isTurn(start) {
		s.awaitTurn(start)
	}
	s.moveTail(start + uint64(n))
	s.wakeIfWatched()
}

func (s *side) moveTail(to uint64) {
	// R4 pairs with A5 and with the other side's A4.
	storeRelease(&s.tail, to)
}

func (s *side) wakeIfWatched() {
	if s.watched.Load() {
		s.wake()
	}
}

func (s *side) isTurn(start uint64) bool {
	// A5 pairs with the R4 of the claim before this one, so that this claim's
	// R4 vouches for those slots too.
	return s.single || loadAcquire(&s.tail) == start
}

func (s *side) awaitTurn(start uint64) {
	for round := range spinRounds {
		backOff(round)
		if s.isTurn(start) {
			return
		}
	}
	s.stalled.Add(1)
	for round := spinRounds; !s.isTurn(start); round++ {
		backOff(round)
	}
	s.stalled.Add(-1)
}

// hold takes up to most slots and keeps later claims out until commit, which
// can therefore give some back.
func (s *side) hold(most int) (start uint64, n int) {
	most = max(most, 0)
	if !s.single {
		return s.claimShared(1, most, true)
	}
	if start, n = s.claimSingle(1, most); n > 0 {
		s.head = start + held
	}
	return start, n
}

func (s *side) heldAt(start uint64) bool { return loadRelaxed(&s.head) == start+held }

// commit ends a hold and publishes its first n slots.
func (s *side) commit(start uint64, n int) {
	if s.single {
		s.head = start + uint64(n)
	} else {
		// R3 pairs with A1 and A3 of whoever claims the slots given back.
		storeRelease(&s.head, start+uint64(n))
	}
	if n > 0 {
		s.publish(start, n)
	}
}
