package ring

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// A call is one entry in a history.
type call struct {
	enqueue    bool
	how        style
	wanted     int
	moved      []int
	begin, end int64
}

// linearizable checks a history against the package's promise: a bounded queue
// in which dequeues are exact. An enqueue never exceeds the room, and falls
// short of it by no more than overlapping calls moved, or if strict not at all.
func linearizable(size int, strict bool, history []call) porcupine.CheckResult {
	operations := make([]porcupine.Operation, len(history))
	for i, c := range history {
		slack := 0
		for j, other := range history {
			if !strict && j != i && other.begin < c.end && c.begin < other.end {
				slack += len(other.moved)
			}
		}
		operations[i] = porcupine.Operation{Input: c, Output: slack, Call: c.begin, Return: c.end}
	}
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Init:  func() any { return []int(nil) },
		Equal: func(a, b any) bool { return slices.Equal(a.([]int), b.([]int)) },
		Step: func(state, input, slack any) (bool, any) {
			queue, c := state.([]int), input.(call)
			if !c.enqueue {
				n := c.how.expected(c.wanted, len(queue))
				return slices.Equal(c.moved, queue[:n]), queue[n:]
			}
			n, room := len(c.moved), size-len(queue)
			ok := n <= room && n >= c.how.expected(c.wanted, max(room-slack.(int), 0))
			return ok, slices.Concat(queue, c.moved)
		},
	}, operations, testenv.Patience)
}

// record runs random calls, in the styles below a limit, from several goroutines.
func record(cfg Config, limit style, seed uint64) []call {
	const calls = 20
	r := newAt[int](cfg, math.MaxUint64-seed%16)
	producers := goroutines(cfg.SingleProducer, 2)
	histories := make([][]call, producers+goroutines(cfg.SingleConsumer, 2))
	var clock, started atomic.Int64
	var wg sync.WaitGroup
	for g := range histories {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(g)))
			for started.Add(1); started.Load() < int64(len(histories)); {
				runtime.Gosched()
			}
			for i := range calls {
				c := call{enqueue: g < producers, how: style(random.IntN(int(limit)))}
				id := (g*calls + i) * 3
				buf := batch(c.how, []int{id, id + 1, id + 2}[:1+random.IntN(3)])
				c.wanted, c.begin = len(buf), clock.Add(1)
				var n int
				switch {
				case random.IntN(4) == 0:
					n = interrupted(r, c, buf)
				case c.enqueue:
					n = put(r, c.how, buf)
				default:
					n = take(r, c.how, buf)
				}
				c.moved, c.end = buf[:n], clock.Add(1)
				histories[g] = append(histories[g], c)
			}
		})
	}
	wg.Wait()
	return slices.Concat(histories...)
}

// interrupted is a call that loses its processor between claim and publication,
// so that calls overlap however few CPUs are free.
func interrupted(r *Ring[int], c call, buf []int) int {
	s, least := &r.cons, 1
	if c.enqueue {
		s = &r.prod
	}
	if c.how == bulk {
		least = len(buf)
	}
	start, n := s.claim(least, len(buf))
	runtime.Gosched()
	for i := range n {
		if slot := &r.slots[r.index(start+uint64(i))]; c.enqueue {
			*slot = buf[i]
		} else {
			buf[i] = *slot
		}
	}
	if n > 0 {
		s.publish(start, n)
	}
	return n
}

func checkHistories(t *testing.T, cfg Config, limit style, strict bool) {
	for seed := range uint64(scaled(200)) {
		history := record(cfg, limit, seed)
		if result := linearizable(cfg.Size, strict, history); result != porcupine.Ok {
			t.Fatalf("%s: %+v", result, history)
		}
	}
}

func TestLinearizable(t *testing.T) {
	eachMode(t, 3, func(t *testing.T, cfg Config) { checkHistories(t, cfg, styles, false) })
}

func TestSingleSidesWithoutBurstsAreStrictlyLinearizable(t *testing.T) {
	checkHistories(t, Config{Size: 3, SingleProducer: true, SingleConsumer: true}, burst, true)
}

func TestSpecificationRefusesWrongHistories(t *testing.T) {
	in := func(begin, end int64, wanted int, moved ...int) call {
		return call{true, bulk, wanted, moved, begin, end}
	}
	out := func(begin, end int64, wanted int, moved ...int) call {
		return call{false, bulk, wanted, moved, begin, end}
	}
	for name, history := range map[string][]call{
		"reordered":     {in(1, 2, 1, 7), in(3, 4, 1, 8), out(5, 6, 1, 8)},
		"duplicated":    {in(1, 2, 1, 7), out(3, 6, 1, 7), out(4, 5, 1, 7)},
		"overfull":      {in(1, 4, 2, 7, 8), in(2, 3, 1, 9)},
		"falsely empty": {in(1, 2, 1, 7), in(3, 6, 1, 8), out(4, 5, 1)},
		"falsely full":  {in(1, 2, 1, 7), in(3, 4, 1)},
	} {
		if linearizable(2, false, history) != porcupine.Illegal {
			t.Errorf("%s: accepted", name)
		}
	}
}
