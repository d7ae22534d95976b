package table

import "time"

// flowForever, 73 years, stands for no timeout. Times are compared by their
// difference, which it keeps from overflowing.
const flowForever time.Duration = 1 << 61

func flowTimeout(timeout time.Duration) time.Duration {
	if timeout == 0 {
		return flowForever
	}
	return min(max(timeout, 1), flowForever)
}

// flowSweep is the state of a pass over the entries. Using a flow only puts its
// deadline off, so lookups need not tell it anything.
type flowSweep struct {
	next int           // the entry to examine; 0 between passes
	due  time.Duration // no flow that the last pass has left behind expires sooner
}

func (s *flowSweep) expect(deadline time.Duration) {
	if deadline-s.due < 0 {
		s.due = deadline
	}
}

// SetTimeout gives one flow its own timeout, counted from its last use, and
// reports whether the flow is there. Zero means for ever.
func (t *Flows[K, V]) SetTimeout(key K, timeout time.Duration) bool {
	_, e := t.find(&key, t.hasher.hash(&key))
	if e == nil {
		return false
	}
	e.timeout = flowTimeout(timeout)
	t.sweep.expect(e.used + e.timeout)
	return true
}

// Expire examines at most limit entries, going on from where it last stopped,
// removes the flows that have been unused for their timeout, and returns their
// number. It is nearly free while none can be due, so call it on every turn of
// the loop. A limit of [Flows.Cap] removes all that are due.
//
// It calls expired, unless that is nil, after removing each flow. That function
// may use the table, for instance to insert the flow again.
func (t *Flows[K, V]) Expire(now time.Duration, limit int, expired func(K, V)) (removed int) {
	s := &t.sweep
	for range min(limit, len(t.entries)) {
		if s.next == 0 {
			if t.count == 0 || now-s.due < 0 {
				break
			}
			s.due = now + flowForever
		}
		e := &t.entries[s.next]
		if s.next++; s.next == len(t.entries) {
			s.next = 0
		}
		switch deadline := e.used + e.timeout; {
		case e.timeout == 0:
		case now-deadline < 0:
			s.expect(deadline)
		default:
			t.Delete(e.key)
			removed++
			if expired != nil {
				expired(e.key, e.value)
			}
		}
	}
	return removed
}
