package ring

import (
	"math"
	"math/rand/v2"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// TestWeakMemory builds this package on the simulated machine of model_test.go.
func TestWeakMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("builds the package again")
	}
	goTool := testenv.Program(t, "go", "golang")
	out, err := exec.CommandContext(t.Context(), goTool, "test", "-tags=ringmodel", "-run=^TestModel", "-v", ".").CombinedOutput()
	t.Logf("%s", out)
	if err != nil || !strings.Contains(string(out), "--- PASS: TestModelHolds") {
		t.Fatalf("the model failed: %v", err)
	}
}

// scaled shrinks a count for -short runs, which emulators use.
func scaled(n int) int {
	if testing.Short() {
		return n / 10
	}
	return n
}

func goroutines(single bool, shared int) int {
	if single {
		return 1
	}
	return shared
}

// A message is heap data, so the race detector checks the handover.
type message struct{ producer, sequence int }

// stress passes messages across the wrap of the positions in every style. Each
// must arrive once, and in its producer's order.
func stress(t *testing.T, cfg Config, shared, messages int, prepare func()) {
	producers, consumers := goroutines(cfg.SingleProducer, shared), goroutines(cfg.SingleConsumer, shared)
	each := messages / producers
	r := newAt[*message](cfg, math.MaxUint64-uint64(messages/2))
	arrived := make([]atomic.Bool, producers*each)
	var received atomic.Int64
	var wg sync.WaitGroup
	deadline := time.Now().Add(testenv.Patience)
	// loop repeats a call, in random styles and sizes, for as long as more reports true.
	loop := func(seed int, more func() bool, call func(style, []*message) int) {
		prepare()
		random := rand.New(rand.NewPCG(1, uint64(seed)))
		buf := make([]*message, 16)
		for more() {
			how := style(random.IntN(int(styles)))
			if call(how, batch(how, buf[:1+random.IntN(len(buf))])) > 0 {
				continue
			}
			if time.Now().After(deadline) {
				t.Errorf("stuck after %d of %d messages", received.Load(), len(arrived))
				return
			}
			backOff(spinRounds)
		}
	}
	for p := range producers {
		sent := 0
		wg.Go(func() {
			loop(p, func() bool { return sent < each }, func(how style, buf []*message) int {
				buf = buf[:min(len(buf), each-sent)]
				for i := range buf {
					buf[i] = &message{p, sent + i}
				}
				n := put(r, how, buf)
				sent += n
				return n
			})
		})
	}
	for c := range consumers {
		next := make([]int, producers)
		wg.Go(func() {
			loop(-c, func() bool { return received.Load() < int64(len(arrived)) }, func(how style, buf []*message) int {
				n := take(r, how, buf)
				for _, m := range buf[:n] {
					if m.sequence < next[m.producer] || arrived[m.producer*each+m.sequence].Swap(true) {
						t.Errorf("%+v is repeated or out of order", *m)
					}
					next[m.producer] = m.sequence + 1
				}
				if size := r.Len(); size < 0 || size > cfg.Size {
					t.Errorf("Len is %d", size)
				}
				received.Add(int64(n))
				return n
			})
		})
	}
	wg.Wait()
}

func TestStress(t *testing.T) {
	eachMode(t, 500, func(t *testing.T, cfg Config) { stress(t, cfg, 3, scaled(300_000), func() {}) })
	t.Run("one slot", func(t *testing.T) { stress(t, Config{Size: 1}, 2, scaled(500), func() {}) })
}

// TestStressPlain streams pointer-free elements, which have a copy of their own.
func TestStressPlain(t *testing.T) {
	eachMode(t, 1000, func(t *testing.T, cfg Config) {
		r, total := newAt[int](cfg, math.MaxUint64-1000), scaled(500_000)
		go func() {
			buf := make([]int, 37)
			for sent := 0; sent < total && t.Context().Err() == nil; runtime.Gosched() {
				for i := range buf {
					buf[i] = sent + i
				}
				sent += r.EnqueueBurst(buf)
			}
		}()
		buf, deadline := make([]int, 32), time.Now().Add(testenv.Patience)
		for want := 0; want < total; runtime.Gosched() {
			for _, got := range buf[:r.DequeueBurst(buf)] {
				if got != want {
					t.Fatalf("got %d, want %d", got, want)
				}
				want++
			}
			if time.Now().After(deadline) {
				t.Fatalf("stuck at %d", want)
			}
		}
	})
}

// eachShortage runs a test where goroutines cannot all run at once. Each
// goroutine that the test starts calls prepare first.
func eachShortage(t *testing.T, test func(t *testing.T, prepare func())) {
	t.Run("many goroutines", func(t *testing.T) { test(t, func() {}) })
	t.Run("one processor", func(t *testing.T) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		test(t, func() {})
	})
	t.Run("threads on one CPU", func(t *testing.T) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(32)) // so that only the kernel can make way
		var allowed, first unix.CPUSet
		if err := unix.SchedGetaffinity(0, &allowed); err != nil {
			t.Fatal(err)
		}
		for cpu := 0; first.Count() == 0; cpu++ {
			if allowed.IsSet(cpu) {
				first.Set(cpu)
			}
		}
		test(t, func() {
			runtime.LockOSThread() // never unlocked, so the pinned thread ends with the goroutine
			if err := unix.SchedSetaffinity(0, &first); err != nil {
				t.Error(err)
			}
		})
	})
}

func TestStressShortOfCPUs(t *testing.T) {
	eachShortage(t, func(t *testing.T, prepare func()) { stress(t, Config{Size: 1000}, 12, scaled(200_000), prepare) })
}

// TestPreemptedCall stops a call between its claim and its publication, until
// the next call has given up spinning.
func TestPreemptedCall(t *testing.T) {
	eachShortage(t, func(t *testing.T, prepare func()) {
		const others = 8
		r := newAt[int](Config{Size: 1 + others}, math.MaxUint64)
		for _, s := range []*side{&r.prod, &r.cons} {
			before := r.Len()
			start, _ := s.claim(1, 1)
			var finished atomic.Int32
			for range others {
				go func() {
					prepare()
					if s == &r.prod {
						r.Enqueue(1)
					} else {
						r.Dequeue()
					}
					finished.Add(1)
				}()
			}
			testenv.Eventually(t, "a call stalls", func() bool { return s.stalled.Load() > 0 })
			if finished.Load() != 0 || r.Len() != before {
				t.Fatal("a call overtook the preempted one")
			}
			go func() {
				prepare()
				s.publish(start, 1)
			}()
			testenv.Eventually(t, "every call finishes", func() bool { return finished.Load() == others })
			if want := r.Cap() - before; r.Len() != want || s.stalled.Load() != 0 {
				t.Fatalf("Len is %d, want %d; %d calls are stalled", r.Len(), want, s.stalled.Load())
			}
		}
	})
}

func TestReservationLeavesOtherSideRunning(t *testing.T) {
	eachMode(t, 4, func(t *testing.T, cfg Config) {
		r := newAt[int](cfg, 0)
		r.EnqueueBulk([]int{1, 2})
		free := r.ReserveEnqueue(2)
		if n := r.DequeueBurst(make([]int, 4)); n != 2 {
			t.Errorf("dequeued %d beside an open reservation, want 2", n)
		}
		free.Commit(1)
		used := r.ReserveDequeue(2)
		defer used.Commit(0)
		if n := r.EnqueueBurst(make([]int, 4)); n != 3 {
			t.Errorf("enqueued %d beside an open reservation, want 3", n)
		}
	})
}
