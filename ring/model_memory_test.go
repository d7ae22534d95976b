//go:build ringmodel

package ring

// A release/acquire memory, explored exhaustively.
//
// Each shared word keeps every value stored to it. Each thread has a view: per
// word, the oldest value that it may still read. A load returns any value from
// there on, and a store lands anywhere after it, so accesses to different words
// appear in any order. Only barriers carry views between threads: a release
// attaches the thread's view to its value, and an acquire adopts that view.
//
// Slots are plain memory. Using one while its last use is missing from the
// thread's view is a data race: the CPU would be free to swap the two. What the
// model leaves out is a load of a shared word that reads a store not yet executed.
// States are remembered by a 64-bit hash.

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
)

const (
	modelWords   = 6
	modelSlots   = 2
	modelThreads = 4
	modelStores  = 6 // per word
)

// A view holds an index into each word's stores, then a count of each slot's uses.
type view [modelWords + modelSlots]uint8

func (v *view) join(w view) {
	for i := range v {
		v[i] = max(v[i], w[i])
	}
}

type store struct {
	value   uint64
	view    view
	swapped bool // nothing may come between it and the store before
}

// A state is copied at each step.
type state struct {
	stores [modelWords][modelStores]store
	newest view
	slots  [modelSlots]uint64
	views  [modelThreads]view
}

func (m *state) latest(place int) uint64 { return m.stores[place][m.newest[place]].value }

// insert makes s the store at index at of a word, written by thread t.
func (m *state) insert(t, place int, at uint8, s store, release bool) {
	shift := func(v *view) {
		if v[place] >= at {
			v[place]++
		}
	}
	for p := range m.stores {
		for i := range m.newest[p] + 1 {
			shift(&m.stores[p][i].view)
		}
	}
	for i := range m.views {
		shift(&m.views[i])
	}
	m.newest[place]++
	m.views[t][place] = at
	if release {
		s.view.join(m.views[t])
	}
	copy(m.stores[place][at+1:], m.stores[place][at:m.newest[place]])
	m.stores[place][at] = s
}

type threads [modelThreads]*step

type explorer struct {
	scenario
	removed string // the barrier to do without
	steps   uint32
	seed    maphash.Seed
	seen    map[uint64]bool
	ends    int // executions in which every thread finished
}

// explore returns the first violation in any execution of a scenario.
func explore(sc scenario, removed string) (*explorer, error) {
	e := &explorer{scenario: sc, removed: removed, seed: maphash.MakeSeed(), seen: map[uint64]bool{}}
	var m state
	r := sc.newRing()
	for place, p := range wordsOf(r) {
		m.stores[place][0].value = *p
	}
	copy(m.slots[:], r.slots)
	var ts threads
	for t := range ts {
		program := func(*thread) {}
		if t < len(sc.programs) {
			program = sc.programs[t]
		}
		ts[t] = e.replay(program, nil)
	}
	return e, e.visit(m, ts)
}

func (e *explorer) replay(program func(*thread), history []uint64) *step {
	s := replay(e.newRing(), program, history)
	e.steps++
	s.id = e.steps
	return s
}

func (e *explorer) has(barrier string) bool { return barrier != "" && barrier != e.removed }

// resume goes on from a step of thread t that returned result.
func (e *explorer) resume(m state, ts threads, t int, result uint64) error {
	s := ts[t]
	if s.next[result] == nil {
		s.next[result] = e.replay(s.program, append(slices.Clone(s.history), result))
	}
	ts[t] = s.next[result]
	return e.visit(m, ts)
}

func (e *explorer) visit(m state, ts threads) error {
	key := struct {
		state
		ids [modelThreads]uint32
	}{state: m}
	for t, s := range ts {
		key.ids[t] = s.id
	}
	hash := maphash.Comparable(e.seed, key)
	if e.seen[hash] {
		return nil
	}
	e.seen[hash] = true

	stopped := true
	for t, s := range ts {
		if s.kind == stepWait || s.kind == stepDone {
			continue
		}
		stopped = false
		if err := e.advance(m, ts, t); err != nil {
			return err
		}
	}
	if stopped {
		return e.judge(&m, ts)
	}
	return nil
}

// advance tries every way in which thread t can take its next step.
func (e *explorer) advance(m state, ts threads, t int) error {
	s := ts[t]
	if s.kind == stepReadSlot || s.kind == stepWriteSlot {
		slot := modelWords + s.place
		if m.views[t][slot] != m.newest[slot] {
			return fmt.Errorf("thread %d races on slot %d", t, s.place)
		}
		m.views[t][slot]++
		m.newest[slot]++
		if s.kind == stepWriteSlot {
			m.slots[s.place] = s.value
		}
		return e.resume(m, ts, t, m.slots[s.place])
	}
	for i := m.views[t][s.place]; i <= m.newest[s.place]; i++ {
		next, found := m, m.stores[s.place][i]
		writes := s.kind == stepStore || s.kind == stepSwap && found.value == s.old
		if writes && i < m.newest[s.place] && m.stores[s.place][i+1].swapped {
			continue
		}
		next.views[t][s.place] = i
		// A swap that fails orders nothing.
		if e.has(s.acquire) && (s.kind == stepLoad || writes) {
			next.views[t].join(found.view)
		}
		switch {
		case s.kind == stepStore:
			next.insert(t, s.place, i+1, store{value: s.value}, e.has(s.release))
			found.value = 0 // a store learns nothing
		case writes: // a swap passes on the view of the store that it replaces
			next.insert(t, s.place, i+1, store{s.value, found.view, true}, e.has(s.release))
		}
		if err := e.resume(next, ts, t, found.value); err != nil {
			return err
		}
	}
	return nil
}

// judge checks an execution in which no thread can go on.
func (e *explorer) judge(m *state, ts threads) error {
	var outcomes []outcome
	for _, s := range ts {
		if s.kind == stepDone {
			outcomes = append(outcomes, s.outcome)
		} else if slices.ContainsFunc(s.polled, func(r read) bool { return r.value != m.latest(r.place) }) {
			return nil // another look would show this waiter something new
		}
	}
	if len(outcomes) < len(ts) {
		return errors.New("deadlock")
	}
	e.ends++
	r := e.newRing()
	for place, p := range wordsOf(r) {
		*p = m.latest(place)
	}
	copy(r.slots, m.slots[:])
	return e.check(r, outcomes)
}
