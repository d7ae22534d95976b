package eal

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

func start(t *testing.T, config Config) *Runtime {
	t.Helper()
	config.Memory.Policy = hugepage.Never
	rt, err := Init(config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, rt.Close()) })
	return rt
}

func newPool(t *testing.T, rt *Runtime) *mbuf.Pool {
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 64})
	testenv.Must(t, err)
	return pool
}

// background runs work, and returns once every worker has begun. wait returns Run's result.
func background(t *testing.T, rt *Runtime, work func(*Worker)) (wait func() error) {
	began, result := make(chan struct{}, rt.Workers()), make(chan error, 1)
	go func() {
		result <- rt.Run(t.Context(), func(w *Worker) error {
			began <- struct{}{}
			work(w)
			return nil
		})
	}()
	for range rt.Workers() {
		<-began
	}
	return func() error { return <-result }
}

func idle(w *Worker) { <-w.Context().Done() }

type closer func() error

func (f closer) Close() error { return f() }

func TestInit(t *testing.T) {
	allowed := start(t, Config{}).Config().CPUs
	last := allowed[len(allowed)-1]
	if got := start(t, cpus(last, allowed[0], last)).Config().CPUs; !slices.Equal(got, slices.Compact([]int{last, allowed[0]})) {
		t.Errorf("the CPUs are %v", got)
	}
	for want, config := range map[string]Config{
		"not among those this process may use": cpus(last + 1),
		"CPU -1":                               cpus(-1),
		"plain file name":                      {FilePrefix: "a/b"},
		"log pattern":                          {LogLevels: []LogLevel{{Pattern: "pmd.["}}},
	} {
		_, err := Init(config)
		testenv.WantError(t, err, want)
	}
}

func TestLogLevels(t *testing.T) {
	config, _, err := ParseArgs(split("--log-level pmd.*:debug --log-level pmd.net.null:error --log-level lib.eal:off"))
	testenv.Must(t, err)
	var out bytes.Buffer
	logger := zerolog.New(&out).Level(zerolog.InfoLevel)
	config.Logger = &logger
	rt := start(t, config)
	for component, want := range map[string]int{"eal": 0, "pmd.net.null": 1, "ethdev": 2, "pmd.net.memif": 3} {
		out.Reset()
		log := rt.Logger(component)
		for _, level := range []zerolog.Level{zerolog.DebugLevel, zerolog.InfoLevel, zerolog.ErrorLevel} {
			log.WithLevel(level).Send()
		}
		if got := strings.Count(out.String(), `"component":"`+component+`"`); got != want {
			t.Errorf("%s logged %d lines, want %d:\n%s", component, got, want, &out)
		}
	}
	if log := start(t, Config{LogLevels: config.LogLevels}).Logger("pmd.net.memif"); log.Error().Enabled() {
		t.Error("a runtime without a logger logs")
	}
}

func TestCloseOrder(t *testing.T) {
	rt := start(t, Config{})
	var order []string
	failure := errors.New("stuck")
	note := func(name string, err error) closer { return func() error { order = append(order, name); return err } }
	rt.Memory().OnClose(note("memory", nil))
	for _, name := range []string{"older", "newer"} {
		_, err := rt.Attach(name, note(name, failure))
		testenv.Must(t, err)
	}
	wait := background(t, rt, func(w *Worker) {
		if idle(w); w.Index() == 0 {
			order = append(order, "worker")
		}
	})
	if err := rt.Close(); !errors.Is(err, failure) || !slices.Equal(order, []string{"worker", "newer", "older", "memory"}) {
		t.Errorf("closed %v, with error %v", order, err)
	}
	testenv.Must(t, wait())
	_, err := rt.Attach("late", note("late", nil))
	if !errors.Is(err, ErrClosed) || !errors.Is(rt.Run(context.Background(), nil), ErrClosed) {
		t.Error("a closed runtime takes work")
	}
}

func TestCloseLeavesLeasedMemoryMapped(t *testing.T) {
	rt := start(t, Config{})
	cache := newPool(t, rt).NewCache()
	b, _ := cache.Alloc()
	for _, release := range []func(){cache.Close, func() { mbuf.Free(b) }} {
		if err := rt.Close(); !errors.Is(err, hugepage.ErrInUse) {
			t.Fatalf("got %v", err)
		}
		b.Append(1)[0] = 1
		release()
	}
}

func TestCloseGivesUpOnAStuckWorker(t *testing.T) {
	rt := start(t, Config{})
	rt.stopGrace = time.Millisecond
	pool, ready, unstick := newPool(t, rt), make(chan struct{}), make(chan struct{})
	wait := background(t, rt, func(w *Worker) {
		if w.Index() == 0 {
			cache := w.Cache(pool)
			ready <- struct{}{}
			<-unstick
			b, _ := cache.Alloc()
			cache.Free(b)
		}
	})
	<-ready
	testenv.WantError(t, rt.Close(), "has not stopped")
	close(unstick)
	testenv.Must(t, wait())
}

func TestAttachGivesOutNamesAndNumbers(t *testing.T) {
	rt, nothing := start(t, Config{}), closer(func() error { return nil })
	attach := func(name string, want int) *Attachment {
		t.Helper()
		a, err := rt.Attach(name, nothing)
		if err != nil || a.ID() != want {
			t.Fatalf("%q got %+v and %v, want number %d", name, a, err, want)
		}
		return a
	}
	a := attach("a", 0)
	attach("", 1)
	attach("", 2)
	_, err := rt.Attach("a", nothing)
	testenv.WantError(t, err, "already open")
	a.Detach()
	attach("a", 0)
	a.Detach() // not the new one
	attach("b", 3)
}

func TestSharedIsPerRuntimeAndType(t *testing.T) {
	type other int
	a, b := start(t, Config{}), start(t, Config{})
	*Shared[int](a) = 1
	if *Shared[int](a) != 1 || *Shared[int](b) != 0 || *Shared[other](a) != 0 {
		t.Error("values are mixed up")
	}
}
