package classrig

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// witness takes the failures of a check that is meant to fail.
type witness struct {
	testing.TB
	mu       sync.Mutex
	failures []string
}

func (w *witness) Error(args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures = append(w.failures, fmt.Sprint(args...))
}

func (w *witness) Errorf(format string, args ...any) { w.Error(fmt.Sprintf(format, args...)) }
func (w *witness) Fatal(args ...any)                 { w.Error(args...); runtime.Goexit() }
func (w *witness) Fatalf(format string, args ...any) { w.Fatal(fmt.Sprintf(format, args...)) }

// WantFailure wants a check to fail, and its first failure to hold some text.
func WantFailure(t *testing.T, text string, check func(testing.TB)) {
	t.Helper()
	w := &witness{TB: t}
	var wg sync.WaitGroup
	wg.Go(func() { check(w) })
	wg.Wait()
	if len(w.failures) == 0 || !strings.Contains(w.failures[0], text) {
		t.Errorf("the check reported %.300q; want %q", w.failures, text)
	}
}
