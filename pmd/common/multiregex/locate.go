package multiregex

import (
	"slices"

	"github.com/gopmd/gopmd/regexdev"
)

// locator finds the matches of one rule at a time. It runs the rule's DFA
// backwards and keeps the state at each position, to guide a walk forwards.
//
// If the cache fills on the way back, the states so far are lost, all but one that
// is saved as a checkpoint. The walk rebuilds each such stretch when it gets
// there, so no byte is read backwards more than twice.
type locator struct {
	cache
	rule *rule
	data []byte

	trace       []state // trace[p+1] is the state after reading data[p]
	valid       int     // the last p for which that is so
	checkpoints []checkpoint
	saved       []uint32 // their members
}

type checkpoint struct {
	at    int // the position that was read last
	first int // of its members in saved
}

// appendMatches appends up to limit of a rule's matches, which all lie within w.
func (l *locator) appendMatches(matches []regexdev.Match, r *rule, data []byte, w window, limit int) []regexdev.Match {
	l.rule, l.data = r, data
	l.trace = slices.Grow(l.trace[:0], len(data)+2)[:len(data)+2]
	l.checkpoints, l.saved = append(l.checkpoints[:0], checkpoint{at: w.end}), l.saved[:0]
	l.rewind(w.start - 1)
	for at := w.start; at < w.end && limit > 0; {
		if l.stateAt(at-1) > 0 {
			known := l.trace[:min(l.valid+2, w.end)]
			for at++; at < len(known) && known[at] > 0; {
				at++
			}
			continue
		}
		end := l.walk(at)
		matches = append(matches, regexdev.Match{Rule: r.id, Start: at, Length: end - at})
		at, limit = end, limit-1
	}
	l.data = nil
	return matches
}

// stateAt is never asked for a position more than one before its furthest yet.
func (l *locator) stateAt(at int) state {
	if at > l.valid {
		l.resume(at)
	}
	return l.trace[at+1]
}

// resume drops the checkpoint that the walk has passed, and rebuilds the stretch
// after it. Of the states before that, only the sign stays meaningful.
func (l *locator) resume(at int) {
	last := len(l.checkpoints) - 1
	l.checkpoints, l.saved = l.checkpoints[:last], l.saved[:l.checkpoints[last].first]
	l.reset()
	l.rewind(at)
}

// rewind fills in the trace from the last checkpoint back to a position.
func (l *locator) rewind(to int) {
	m, data, trace := &l.rule.machine, l.data, l.trace
	from := l.checkpoints[len(l.checkpoints)-1]
	now := l.enter(m, kindAt(data, from.at), l.saved[from.first:])
	trace[from.at+1], l.valid = now, from.at
	for at := from.at - 1; at >= to; at-- {
		for words := l.words; at > to && now > 0; at-- {
			next := state(words[int(now)+int(m.column[data[at]])])
			if next == 0 {
				break
			}
			now, trace[at+1] = next, next
		}
		if now = l.step(m, now, data, at); now == 0 {
			l.checkpoints, l.valid = append(l.checkpoints, checkpoint{at, len(l.saved)}), at
			l.saved = append(l.saved, l.found...)
			now = l.enter(m, kindAt(data, at), l.found)
		}
		trace[at+1] = now
	}
}

// walk returns the end of the preferred match that starts at a position.
func (l *locator) walk(at int) int {
	insts := l.set.insts
	for pc := l.rule.start; ; at++ {
		here := l.stateAt(at)
		if insts[pc].op > opByte {
			pc = l.prefer(pc, at, l.members(&l.rule.machine, here))
		}
		if insts[pc].op != opByte {
			return at
		}
		pc = insts[pc].out
	}
}

// prefer returns the first opMatch, or opByte among live, that pc leads to
// without taking a byte. The trace has shown that there is one.
func (l *locator) prefer(pc uint32, at int, live []uint32) uint32 {
	l.seen.clear()
	for l.stack = append(l.stack[:0], pc); ; {
		pc, l.stack = l.stack[len(l.stack)-1], l.stack[:len(l.stack)-1]
		if !l.seen.add(pc) {
			continue
		}
		switch in := &l.set.insts[pc]; in.op {
		case opMatch:
			return pc
		case opByte:
			if _, ok := slices.BinarySearch(live, pc); ok {
				return pc
			}
		case opSplit:
			l.stack = append(l.stack, in.arg, in.out)
		case opAssert:
			if in.arg == 0 || in.arg&^holds(kindAt(l.data, at-1), kindAt(l.data, at)) == 0 {
				l.stack = append(l.stack, in.out)
			}
		}
	}
}
