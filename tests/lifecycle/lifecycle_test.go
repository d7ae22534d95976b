// Package lifecycle checks that a runtime gives back all that it took.
package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/net/memif"
	_ "github.com/gopmd/gopmd/pmd/net/null"
	_ "github.com/gopmd/gopmd/pmd/net/pcap"
	_ "github.com/gopmd/gopmd/pmd/net/ringnet"
)

// holdings is what the process has. Other processes share the machine's count
// of free hugepages, but this one can keep a page only by a mapping or a descriptor.
type holdings struct {
	descriptors, sharedMappings int
	hugetlb                     string
	goroutines, processors      int
}

var hugetlbLine = regexp.MustCompile(`HugetlbPages:.*`)

// measure also returns the number of all mappings, which Go's heap and threads add to.
func measure(t *testing.T) (h holdings, mappings int) {
	fds, fdErr := os.ReadDir("/proc/self/fd")
	maps, mapsErr := os.ReadFile("/proc/self/maps")
	status, statusErr := os.ReadFile("/proc/self/status")
	testenv.Must(t, errors.Join(fdErr, mapsErr, statusErr))
	h = holdings{descriptors: len(fds), hugetlb: string(hugetlbLine.Find(status)), goroutines: runtime.NumGoroutine(), processors: runtime.GOMAXPROCS(0)}
	for line := range strings.Lines(string(maps)) {
		if mappings++; strings.HasSuffix(strings.Fields(line)[1], "s") {
			h.sharedMappings++
		}
	}
	return h, mappings
}

// forward passes packets from the first port of each hop to the second, until
// some have gone all the way.
func forward(w *eal.Worker, ports []*ethdev.Port, hops [][2]int) error {
	rx, tx := make([]*ethdev.RxQueue, len(ports)), make([]*ethdev.TxQueue, len(ports))
	for i, port := range ports {
		var err error
		if rx[i], tx[i], err = port.Queues(w); err != nil {
			return err
		}
	}
	sleeper, err := ethdev.NewSleeper(w.Context(), rx...)
	if err != nil {
		return err
	}
	defer sleeper.Close()
	burst := make([]mbuf.Buf, 32)
	for last := ports[len(ports)-1]; last.Stats().TxPackets < 100; runtime.Gosched() {
		if !w.Running() {
			return fmt.Errorf("packets do not get through: %+v", last.Stats())
		}
		for _, hop := range slices.Backward(hops) { // which leaves packets in every ring
			sleeper.Polled(tx[hop[1]].SendOrDrop(burst[:rx[hop[0]].Receive(burst)]))
		}
	}
	return nil
}

// cycle leaves the ports and the pool for the runtime to close. It returns what
// the process held just before.
func cycle(t *testing.T, memory hugepage.Config, dir string) holdings {
	memif := ",socket-abstract=no,rsize=6,socket=" + filepath.Join(dir, "memif")
	rt, err := eal.Init(eal.Config{Memory: memory, Devices: []string{
		"net_null0",
		"net_memif0,role=server" + memif, "net_memif1" + memif,
		"net_memif2,id=1,role=server" + memif, "net_memif3,id=1,zero-copy=yes,share-pool=yes" + memif,
		"net_ring0",
		"net_pcap0,tx_pcap=" + filepath.Join(dir, "out.pcap"),
	}})
	testenv.Must(t, err)
	defer func() { testenv.Must(t, rt.Close()) }()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 512})
	testenv.Must(t, err)
	ports, err := ethdev.OpenAll(rt, ethdev.Config{Pool: pool})
	testenv.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	for _, port := range ports {
		testenv.Must(t, port.WaitLink(ctx))
	}
	testenv.Must(t, rt.Run(ctx, func(w *eal.Worker) error {
		if w.Index() > 0 {
			return nil
		}
		return forward(w, ports, [][2]int{{0, 1}, {2, 4}, {3, 5}, {5, 6}})
	}))
	held, _ := measure(t)
	return held
}

func TestCyclesLeaveNothingBehind(t *testing.T) {
	t.Run("OrdinaryPages", func(t *testing.T) { runCycles(t, hugepage.Config{Policy: hugepage.Never}) })
	t.Run("Hugepages", func(t *testing.T) {
		testenv.Hugepages(t, 16)
		runCycles(t, hugepage.Config{Policy: hugepage.Require})
	})
}

func runCycles(t *testing.T, memory hugepage.Config) {
	const cycles = 100
	dir, err := os.MkdirTemp("", "lifecycle")
	testenv.Must(t, err)
	defer os.RemoveAll(dir)
	// Without collections, no finalizer closes a forgotten file.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	time.Sleep(time.Nanosecond) // opens the descriptors of Go's poller
	before, mappingsBefore := measure(t)
	for range cycles {
		held := cycle(t, memory, dir)
		if held.descriptors <= before.descriptors || held.sharedMappings <= before.sharedMappings || (held.hugetlb != before.hugetlb) != (memory.Policy == hugepage.Require) {
			t.Fatalf("the measure does not see an open runtime: %+v, and %+v before", held, before)
		}
	}
	testenv.Eventually(t, "goroutines have ended", func() bool { return runtime.NumGoroutine() <= before.goroutines })
	after, mappings := measure(t)
	after.goroutines = before.goroutines
	if after != before || mappings-mappingsBefore >= cycles {
		t.Errorf("before: %+v and %d mappings\n after: %+v and %d mappings", before, mappingsBefore, after, mappings)
	}
}
