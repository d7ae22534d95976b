package eal_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// running starts work on a new runtime's workers, until the test ends.
func running(t *testing.T, work func(*eal.Worker) error) *eal.Runtime {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- rt.Run(t.Context(), work) }()
	t.Cleanup(func() {
		if err := errors.Join(<-done, rt.Close()); err != nil {
			t.Error(err)
		}
	})
	return rt
}

func TestSynchronizeOutlastsEveryReader(t *testing.T) {
	var current atomic.Pointer[atomic.Bool] // true once reclaimed
	var turns atomic.Int64
	current.Store(new(atomic.Bool))
	rt := running(t, func(w *eal.Worker) error {
		for w.Running() {
			held := current.Load()
			turns.Add(1)
			time.Sleep(200 * time.Microsecond)
			if held.Load() {
				return errors.New("reclaimed in the middle of a turn")
			}
		}
		return nil
	})
	for turns.Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	for range 50 {
		old := current.Swap(new(atomic.Bool))
		rt.Synchronize()
		old.Store(true)
	}
}

func TestSynchronizeSkipsOfflineAndFinishedWorkers(t *testing.T) {
	asleep := make(chan struct{})
	rt := running(t, func(w *eal.Worker) error {
		if w.Index() == 0 {
			w.Offline(func() {
				close(asleep)
				<-w.Context().Done()
			})
		}
		return nil
	})
	<-asleep
	var returned atomic.Bool
	go func() {
		rt.Synchronize()
		returned.Store(true)
	}()
	testenv.Eventually(t, "Synchronize to return", returned.Load)
}

func TestWorkersMaySynchronize(t *testing.T) {
	var finished atomic.Int64
	var self atomic.Pointer[eal.Runtime]
	rt := running(t, func(w *eal.Worker) error {
		for self.Load() == nil && w.Running() {
			time.Sleep(time.Millisecond)
		}
		for range 20 {
			self.Load().Synchronize()
		}
		finished.Add(1)
		return nil
	})
	self.Store(rt)
	testenv.Eventually(t, "every worker to return", func() bool { return int(finished.Load()) == rt.Workers() })
}

func TestMainClosesTheRuntimeAndKeepsTheError(t *testing.T) {
	var kept *eal.Runtime
	failure := errors.New("the program failed")
	err := eal.Main([]string{"--no-huge", "--", "own"}, func(_ context.Context, rt *eal.Runtime, args []string) error {
		if kept = rt; len(args) != 1 || args[0] != "own" {
			t.Errorf("the program got %q", args)
		}
		return failure
	})
	if !errors.Is(err, failure) {
		t.Errorf("Main returned %v", err)
	}
	if err := kept.Run(t.Context(), func(*eal.Worker) error { return nil }); !errors.Is(err, eal.ErrClosed) {
		t.Errorf("Run after Main returned %v", err)
	}
}
