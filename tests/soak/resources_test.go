package soak

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// Go's runtime keeps threads, stacks and caches as it sees fit, so these two
// alone have a margin. It is the same for a soak of any length.
const (
	heapMargin     = 512 << 10
	residentMargin = 12 << 20
)

// counts must be the same at every checkpoint. Mappings are those of files,
// which is all that drivers map.
type counts struct{ descriptors, mappings, goroutines int }

type resources struct {
	counts
	heap, resident int // bytes
}

func (r resources) String() string {
	return fmt.Sprintf("%d descriptors, %d mappings, %d goroutines, heap %d KiB, resident %d KiB",
		r.descriptors, r.mappings, r.goroutines, r.heap>>10, r.resident>>10)
}

// measure gives each lane a turn first, as queues let go of a connection only when polled.
func measure(t *testing.T, lanes []*lane) (r resources) {
	for _, l := range lanes {
		l.turn()
	}
	// Counted first: a collection would close what was leaked in an os.File.
	descriptors, err := os.ReadDir("/proc/self/fd")
	testenv.Must(t, err)
	maps, err := os.ReadFile("/proc/self/maps")
	testenv.Must(t, err)
	r.counts = counts{len(descriptors), bytes.Count(maps, []byte(" /")), runtime.NumGoroutine()}

	runtime.GC() // twice, with the next, to empty each sync.Pool
	debug.FreeOSMemory()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	statm, err := os.ReadFile("/proc/self/statm")
	testenv.Must(t, err)
	var size, pages int
	_, err = fmt.Sscan(string(statm), &size, &pages)
	testenv.Must(t, err)
	r.heap, r.resident = int(memory.HeapAlloc), pages*os.Getpagesize()
	return r
}

// steadyResources returns a baseline, once what the last faults set going has ended.
func steadyResources(t *testing.T, lanes []*lane) (r resources) {
	same := 0
	testenv.Eventually(t, "the process is steady", func() bool {
		now := measure(t, lanes)
		if same++; now.counts != r.counts {
			same = 0
		}
		r = now
		return same == 3
	})
	return r
}

func flatResources(t *testing.T, lanes []*lane, baseline resources) resources {
	for deadline := time.Now().Add(testenv.Patience); ; time.Sleep(10 * time.Millisecond) {
		now := measure(t, lanes)
		// The race detector's shadow memory is never given back.
		if now.counts == baseline.counts && now.heap <= baseline.heap+heapMargin && (raceDetector || now.resident <= baseline.resident+residentMargin) {
			return now
		}
		if time.Now().After(deadline) {
			t.Fatalf("the process is not flat:\nfirst %v\n  now %v", baseline, now)
		}
	}
}

var raceDetector = func() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}()
