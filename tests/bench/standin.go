package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"testing"
)

// standIn is as much of a test as packages guest and pciproxy use.
type standIn struct {
	testing.TB
	dir string

	mu       sync.Mutex
	err      error
	cleanups []func()
}

// asTest runs f and its cleanups, and returns their failures. A skip is one too.
func (l *lab) asTest(f func(testing.TB)) error {
	testing.Init() // for testing.Short
	t := &standIn{dir: l.dir}
	t.Cleanup(func() { f(t) })
	for len(t.cleanups) > 0 {
		last := t.cleanups[len(t.cleanups)-1]
		t.cleanups = t.cleanups[:len(t.cleanups)-1]
		var step sync.WaitGroup // Fatal ends its goroutine
		step.Go(last)
		step.Wait()
	}
	return t.err
}

func (*standIn) Helper()            {}
func (t *standIn) Cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

func (t *standIn) Errorf(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.err = errors.Join(t.err, fmt.Errorf(format, args...))
}

func (t *standIn) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}

func (t *standIn) Error(args ...any) { t.Errorf("%s", fmt.Sprint(args...)) }
func (t *standIn) Fatal(args ...any) { t.Fatalf("%s", fmt.Sprint(args...)) }
func (t *standIn) Skip(args ...any)  { t.Fatal(args...) }

func (t *standIn) TempDir() string {
	dir, err := os.MkdirTemp(t.dir, "")
	if err != nil {
		t.Fatal(err)
	}
	return dir
}
