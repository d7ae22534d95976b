//go:build ringmodel

package ring

// This file stands in for machine.go. It turns the package's real code into a
// sequence of memory steps for the explorer in model_memory_test.go.

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
)

type stepKind int

const (
	stepLoad stepKind = iota
	stepStore
	stepSwap
	stepReadSlot
	stepWriteSlot
	stepWait // the thread is in a waiting loop
	stepDone
)

// A step is what a thread does next, given all that it has read so far.
type step struct {
	kind             stepKind
	place            int // an index into thread.words, or into the slots
	old, value       uint64
	acquire, release string // the barriers of this access, named by source line

	program func(*thread)
	history []uint64 // the results of the steps before
	polled  []read   // the loads of the current call since its last write
	outcome outcome
	next    map[uint64]*step
	id      uint32
}

type read struct {
	place int
	value uint64
}

// An outcome is what a thread's calls returned.
type outcome struct {
	in, out []uint64
	short   bool // some call moved less than it was asked to
}

// A thread runs a program on a private ring, whose shared words and slots are
// never used: their values come from the history.
type thread struct {
	ring    *Ring[uint64]
	words   []*uint64
	history []uint64
	polled  []read
	outcome outcome
}

var running *thread

func wordsOf(r *Ring[uint64]) []*uint64 {
	return []*uint64{&r.prod.head, &r.prod.limit, &r.prod.tail, &r.cons.head, &r.cons.limit, &r.cons.tail}
}

// replay runs a program from its start, and returns the first step beyond the history.
func replay(r *Ring[uint64], program func(*thread), history []uint64) (s *step) {
	running = &thread{ring: r, words: wordsOf(r), history: history}
	defer func() {
		stopped := recover()
		if s, _ = stopped.(*step); s == nil {
			panic(stopped)
		}
		s.program, s.history, s.next = program, history, map[uint64]*step{}
		s.polled, s.outcome = running.polled, running.outcome
	}()
	program(running)
	panic(&step{kind: stepDone})
}

func (t *thread) do(s *step) uint64 {
	if len(t.history) == 0 {
		panic(s)
	}
	result := t.history[0]
	t.history = t.history[1:]
	if s.kind == stepLoad {
		t.polled = append(t.polled, read{s.place, result})
	} else {
		t.polled = nil
	}
	return result
}

func (t *thread) place(p *uint64) int { return slices.Index(t.words, p) }

func barrierName(order, file string, line int) string {
	return fmt.Sprintf("%s at %s:%d", order, filepath.Base(file), line)
}

func callersBarrier(order string) string {
	_, file, line, _ := runtime.Caller(2)
	return barrierName(order, file, line)
}

func loadRelaxed(p *uint64) uint64 {
	for _, s := range []*side{&running.ring.prod, &running.ring.cons} {
		if s.single && p == &s.head {
			return *p // private, and written without a step
		}
	}
	return running.do(&step{kind: stepLoad, place: running.place(p)})
}

func loadAcquire(p *uint64) uint64 {
	return running.do(&step{kind: stepLoad, place: running.place(p), acquire: callersBarrier("acquire")})
}

func storeRelease(p *uint64, v uint64) {
	running.do(&step{kind: stepStore, place: running.place(p), value: v, release: callersBarrier("release")})
}

func swapAcquireRelease(p *uint64, old, v uint64) bool {
	return running.do(&step{
		kind: stepSwap, place: running.place(p), old: old, value: v,
		acquire: callersBarrier("acquire"), release: callersBarrier("release"),
	}) == old
}

func move[T any](dst, src []T) int {
	to, from := any(dst).([]uint64), any(src).([]uint64)
	n := min(len(to), len(from))
	for i := range n {
		for place := range running.ring.slots {
			switch &running.ring.slots[place] {
			case &to[i]:
				running.do(&step{kind: stepWriteSlot, place: place, value: from[i]})
			case &from[i]:
				to[i] = running.do(&step{kind: stepReadSlot, place: place})
			}
		}
	}
	return n
}

// backOff parks the thread for good. A round of waiting only loads, so the
// executions in which the wait ends are those in which it never began.
func backOff(int) { panic(&step{kind: stepWait}) }
