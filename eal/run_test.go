package eal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// maskOf returns a thread's CPUs, or nil if it has ended.
func maskOf(thread int) (ids []int) {
	set := unix.NewCPUSet(maxLcores)
	if unix.SchedGetaffinityDynamic(thread, set) != nil {
		return nil
	}
	for id := range maxLcores {
		if set.IsSet(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func spin(w *Worker) {
	for w.Running() {
		continue
	}
}

func TestWorkersArePinned(t *testing.T) {
	order := slices.Clone(start(t, Config{}).Config().CPUs)
	slices.Reverse(order)
	rt := start(t, Config{CPUs: order})
	for range 20 {
		var ran atomic.Int32
		testenv.Must(t, rt.Run(t.Context(), func(w *Worker) error {
			ran.Add(1)
			runtime.Gosched()
			if got := maskOf(0); w.CPU() != order[w.Index()] || !slices.Equal(got, []int{w.CPU()}) || unix.Gettid() == os.Getpid() {
				return fmt.Errorf("thread %d may run on %v", unix.Gettid(), got)
			}
			return nil
		}))
		if int(ran.Load()) != len(order) {
			t.Fatalf("%d workers ran", ran.Load())
		}
	}
}

func TestOtherThreadsKeepTheirMask(t *testing.T) {
	rt := start(t, Config{})
	allowed := rt.Config().CPUs
	var workers sync.Map
	inspect := func() error {
		threads, err := os.ReadDir("/proc/self/task")
		for _, entry := range threads {
			id, _ := strconv.Atoi(entry.Name())
			mask := maskOf(id)
			if _, worker := workers.Load(id); !worker && mask != nil && !slices.Equal(mask, allowed) {
				return fmt.Errorf("thread %d may run on %v only", id, mask)
			}
		}
		return err
	}
	var known sync.WaitGroup
	known.Add(rt.Workers())
	testenv.Must(t, rt.Run(t.Context(), func(w *Worker) error {
		workers.Store(unix.Gettid(), true)
		known.Done()
		known.Wait()
		// Goroutines that each keep a thread make the scheduler start more.
		release := make(chan struct{})
		defer close(release)
		for range max(64/rt.Workers(), 2) {
			locked := make(chan struct{})
			go func() { runtime.LockOSThread(); close(locked); <-release }()
			<-locked
		}
		runtime.GC()
		return inspect()
	}))
	workers.Clear()
	testenv.Must(t, inspect())
}

func TestProgramRunsBesideSpinningWorkers(t *testing.T) {
	for _, processors := range []int{1, runtime.GOMAXPROCS(0)} {
		t.Run(fmt.Sprint("GOMAXPROCS=", processors), func(t *testing.T) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(processors))
			rt := start(t, Config{})
			wait := background(t, rt, spin)
			if got := runtime.GOMAXPROCS(0); got != processorsFor(processors, rt.Workers()) {
				t.Errorf("GOMAXPROCS is %d beside %d workers", got, rt.Workers())
			}
			var rounds atomic.Int32
			go func() {
				for range 3 {
					<-time.After(time.Millisecond)
					runtime.GC()
					go rounds.Add(1)
				}
			}()
			testenv.Eventually(t, "timers, collections and goroutines have run", func() bool { return rounds.Load() == 3 })
			testenv.Must(t, errors.Join(rt.Close(), wait()))
			if got := runtime.GOMAXPROCS(0); got != processors {
				t.Errorf("GOMAXPROCS is %d afterwards", got)
			}
		})
	}
}

func TestFailureStopsTheRest(t *testing.T) {
	cause := errors.New("the cause")
	for name, c := range map[string]struct {
		fail         func(*Worker) error
		text         string
		wraps, panic bool
	}{
		"error":          {func(*Worker) error { return cause }, "the cause", true, false},
		"panic":          {func(*Worker) error { panic(cause) }, "run_test.go", true, true},
		"panic of text":  {func(*Worker) error { panic("oops") }, "panic: oops", false, true},
		"fault":          {func(*Worker) error { return (*run)(nil).ctx.Err() }, "nil pointer", false, true},
		"Goexit":         {func(*Worker) error { runtime.Goexit(); return nil }, "Goexit", false, false},
		"deferred panic": {func(w *Worker) error { w.Defer(func() { panic(cause) }); return nil }, "the cause", true, true},
		"deferred exit":  {func(w *Worker) error { w.Defer(runtime.Goexit); return nil }, "Goexit", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			rt := start(t, Config{})
			pool := newPool(t, rt)
			var order []int
			err := rt.Run(t.Context(), func(w *Worker) error {
				if first := w.Cache(pool); w.Cache(pool) != first {
					t.Error("a worker has two caches of one pool")
				}
				if w.Index() > 0 {
					idle(w)
					spin(w)
					return errors.New("a later failure")
				}
				w.Defer(func() { order = append(order, 1) })
				w.Defer(func() { order = append(order, 2) })
				return c.fail(w)
			})
			testenv.WantError(t, err, c.text)
			if _, panicked := errors.AsType[*PanicError](err); panicked != c.panic || errors.Is(err, cause) != c.wraps || !strings.HasPrefix(err.Error(), "worker 0 on CPU") {
				t.Errorf("got %v", err)
			}
			if !slices.Equal(order, []int{2, 1}) {
				t.Errorf("deferred calls ran as %v", order)
			}
			testenv.Must(t, rt.Run(t.Context(), func(w *Worker) error { return w.Context().Err() }))
		})
	}
}

func TestContextStopsWorkers(t *testing.T) {
	rt := start(t, Config{})
	ctx, cancel := context.WithCancel(t.Context())
	testenv.Must(t, rt.Run(ctx, func(w *Worker) error { cancel(); spin(w); return nil }))
	testenv.Must(t, rt.Run(ctx, func(w *Worker) error {
		if w.Running() {
			return errors.New("running under an ended context")
		}
		return nil
	}))
}

func TestTwoRuntimesAtOnce(t *testing.T) {
	before := runtime.GOMAXPROCS(0)
	a, b := start(t, Config{}), start(t, Config{})
	pool := newPool(t, b)
	proceed := make(chan struct{})
	waitA, waitB := background(t, a, idle), background(t, b, func(w *Worker) {
		<-proceed
		buf, ok := w.Cache(pool).Alloc()
		if w.Cache(pool).Free(buf); !w.Running() || !ok && b.Workers() < 8 {
			t.Error("closing one runtime harmed the other")
		}
	})
	testenv.WantError(t, a.Run(t.Context(), nil), "already running")
	testenv.Must(t, errors.Join(a.Close(), waitA()))
	if got := runtime.GOMAXPROCS(0); got != processorsFor(before, b.Workers()) {
		t.Errorf("GOMAXPROCS went from %d to %d", before, got)
	}
	close(proceed)
	if testenv.Must(t, waitB()); runtime.GOMAXPROCS(0) != before {
		t.Errorf("GOMAXPROCS ends as %d", runtime.GOMAXPROCS(0))
	}
}

func TestTheCollectorGetsAProcessorOfItsOwn(t *testing.T) {
	for _, c := range [][3]int{{1, 1, 4}, {2, 1, 4}, {2, 2, 4}, {4, 1, 5}, {4, 2, 7}, {4, 4, 8}, {2, 0, 2}} {
		if got := processorsFor(c[0], c[1]); got != c[2] {
			t.Errorf("%d processors and %d workers make %d, want %d", c[0], c[1], got, c[2])
		}
	}
}
