package barrier_test

import (
	"sync"
	"testing"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// Which instruction each function emits is asserted in tests/arch.

// spin waits for another goroutine. On a busy machine that one may need this CPU, and only blocking
// gives it up.
func spin(done func() bool) {
	for tries := 1; !done(); tries++ {
		barrier.Pause()
		if tries%2048 == 0 {
			time.Sleep(time.Microsecond)
		}
	}
}

// handOff passes heap data back and forth under an index. Under -race it also shows that the
// detector sees the edge.
func handOff[T uint16 | uint32 | uint64](t *testing.T, acquire func(*T) T, release func(*T, T)) {
	const turns = 200
	shared := new(struct {
		turn    T // first, for 64-bit alignment
		payload [32]T
	})
	var players sync.WaitGroup
	for _, first := range []T{0, 1} {
		players.Go(func() {
			for turn := first; turn < turns; turn += 2 {
				spin(func() bool { return acquire(&shared.turn) == turn })
				for i, got := range shared.payload {
					if got != turn {
						t.Errorf("turn %d: payload[%d] is stale: %d", turn, i, got)
					}
					shared.payload[i] = turn + 1
				}
				release(&shared.turn, turn+1)
			}
		})
	}
	players.Wait()
}

func TestHandOff(t *testing.T) {
	t.Run("16", func(t *testing.T) { handOff(t, barrier.LoadAcquire16, barrier.StoreRelease16) })
	t.Run("32", func(t *testing.T) { handOff(t, barrier.LoadAcquire32, barrier.StoreRelease32) })
	t.Run("64", func(t *testing.T) { handOff(t, barrier.LoadAcquire64, barrier.StoreRelease64) })
}

func TestIndicesKeepTheirWidth(t *testing.T) {
	halves := [4]uint16{1, 2, 3, 4}
	barrier.StoreRelease16(&halves[1], 0xfedc)
	barrier.StoreRelease16(&halves[2], 0xba98)
	if want := [4]uint16{1, 0xfedc, 0xba98, 4}; halves != want || barrier.LoadAcquire16(&halves[1]) != want[1] {
		t.Errorf("16-bit words are %#x, want %#x", halves, want)
	}
	words := [3]uint32{1, 2, 3}
	barrier.StoreRelease32(&words[1], 0xfedcba98)
	if want := [3]uint32{1, 0xfedcba98, 3}; words != want || barrier.LoadAcquire32(&words[1]) != want[1] {
		t.Errorf("32-bit words are %#x, want %#x", words, want)
	}
}

// Store buffering is the one reordering that x86 shows: without Full, both sides can miss the
// other's store.
func TestFullOrdersStoreBeforeLoad(t *testing.T) {
	rounds := 8000
	if testing.Short() {
		rounds = 1000
	}
	var arrived [2]uint32
	flags := [2][]uint32{make([]uint32, rounds), make([]uint32, rounds)}
	seen := [2][]uint32{make([]uint32, rounds), make([]uint32, rounds)}
	var sides sync.WaitGroup
	for me := range 2 {
		sides.Go(func() {
			for round := range uint32(rounds) {
				if round%16 == 0 {
					barrier.StoreRelease32(&arrived[me], round+1)
					spin(func() bool { return barrier.LoadAcquire32(&arrived[1-me]) > round })
				}
				barrier.StoreRelease32(&flags[me][round], 1)
				barrier.Full()
				seen[me][round] = barrier.LoadAcquire32(&flags[1-me][round])
			}
		})
	}
	sides.Wait()
	for round := range rounds {
		if seen[0][round] == 0 && seen[1][round] == 0 {
			t.Fatalf("round %d: both loads passed the earlier store", round)
		}
	}
}

// An illegal instruction or a faulting prefetch ends the test binary.
func TestInstructionsExecute(*testing.T) {
	for _, fence := range []func(){
		barrier.Full, barrier.Load, barrier.Store, barrier.ToDevice, barrier.FromDevice,
		barrier.WCStart, barrier.WCFlush, barrier.Pause,
	} {
		fence()
	}
	for _, unmapped := range []uintptr{0, 1, ^uintptr(0)} {
		barrier.Prefetch(unmapped)
		barrier.PrefetchWrite(unmapped)
	}
}

func TestCyclesAdvance(t *testing.T) {
	start, began := barrier.Cycles(), time.Now()
	testenv.Eventually(t, "the counter passes a million ticks", func() bool { return barrier.Cycles() > start+1e6 })
	ticks := barrier.Cycles() - start
	if limit := 100 * uint64(time.Since(began)+time.Second); ticks > limit {
		t.Errorf("counter moved by %d, faster than 100 GHz", ticks)
	}
}
