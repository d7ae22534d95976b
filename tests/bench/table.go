package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/table"
)

func init() {
	for i, c := range []routeCase{
		{name: "routes-ipv4", routes: 1_000_000, wanted: [3]string{"1.2x", "under 2 s", "under 150 MiB"}},
		{name: "routes-ipv4-tenth", routes: 100_000, wanted: [3]string{"1.2x"}},
		{name: "routes-ipv6", ipv6: true, routes: 200_000, wanted: [3]string{"1.0x"}},
		{name: "routes-ipv6-tenth", ipv6: true, routes: 20_000},
	} {
		what := fmt.Sprint(c.routes, " IPv4 routes, ")
		if c.ipv6 {
			what = fmt.Sprint(c.routes, " IPv6 routes, ")
		}
		register(suite{
			name: c.name, order: 40 + i, prepare: c.prepare, ours: c.ours, reference: c.dpdk,
			rows: []row{
				{title: what + "lookups", unit: "M/s", wanted: c.wanted[0]},
				{title: what + "time to load", lowerIsBetter: true, unit: "s", wanted: c.wanted[1]},
				{title: what + "memory", lowerIsBetter: true, unit: "MiB", wanted: c.wanted[2]},
			},
		})
	}
}

// routeBurst is what dpdk-test-fib looks up in a call.
const routeBurst = 64

// A routeCase keeps its load in files, so that the other suites' collector does
// not have to scan it.
type routeCase struct {
	name   string
	ipv6   bool
	routes int
	wanted [3]string
}

type routeTable[A any] interface {
	Add(netip.Prefix, table.NextHop) error
	LookupBurst([]A, []table.NextHop)
	Close() error
}

func (c routeCase) prepare(l *lab) error { return newRouteLoad(c.ipv6, c.routes).write(l.dir) }

func (c routeCase) ours(l *lab) ([]float64, error) {
	if c.ipv6 {
		return measureRoutes(l, c.routes, table.NewIPv6Routes, netip.AddrFrom16)
	}
	return measureRoutes(l, c.routes, table.NewIPv4Routes, netip.AddrFrom4)
}

func measureRoutes[A [4]byte | [16]byte, T routeTable[A]](l *lab, count int, create func(table.RouteConfig) (T, error), addrFrom func(A) netip.Addr) (values []float64, err error) {
	prefixes, addrs, err := readRouteLoad(l.dir, count, addrFrom)
	if err != nil {
		return nil, err
	}
	run := func() (_ []float64, err error) {
		before, err := residentMiB()
		if err != nil {
			return nil, err
		}
		start := time.Now()
		routes, err := create(table.RouteConfig{Routes: len(prefixes)})
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, routes.Close()) }()
		for i, p := range prefixes {
			if err := routes.Add(p, table.NextHop(routeHop(i))); err != nil {
				return nil, err
			}
		}
		seconds := time.Since(start).Seconds()
		rate, err := lookupRate(routes, addrs)
		after, errAfter := residentMiB()
		runtime.KeepAlive(prefixes) // freeing the input would hide the table's growth
		runtime.KeepAlive(addrs)
		return []float64{rate, seconds, after - before}, errors.Join(err, errAfter)
	}
	_, errPin := ringRate(1, l.cpus[1:], func([]uint64) { values, err = run() })
	return values, errors.Join(err, errPin)
}

// lookupRate times one pass as dpdk-test-fib does: each burst alone, between two
// fenced readings of the cycle counter.
func lookupRate[A any](routes routeTable[A], addrs []A) (float64, error) {
	fenced := func() uint64 {
		barrier.Full()
		barrier.FromDevice() // on x86 Full does not hold back RDTSC, as DPDK's MFENCE can
		return barrier.Cycles()
	}
	hops := make([]table.NextHop, routeBurst)
	var cycles uint64
	start, first := time.Now(), fenced()
	for burst := range slices.Chunk(addrs, routeBurst) {
		before := fenced()
		routes.LookupBurst(burst, hops)
		cycles += fenced() - before
	}
	mhz := float64(fenced()-first) / time.Since(start).Seconds() / 1e6
	if slices.Contains(hops, table.NoRoute) {
		return 0, errors.New("an address inside a route was not found")
	}
	return mhz * float64(len(addrs)) / float64(cycles), nil
}

// residentMiB is the process's memory, on the heap and off it, without garbage.
func residentMiB() (float64, error) {
	debug.FreeOSMemory()
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return 0, err
	}
	var size, resident float64
	_, err = fmt.Sscan(string(statm), &size, &resident)
	return resident * float64(os.Getpagesize()) / (1 << 20), err
}

var (
	fibLookupLine = regexp.MustCompile(`AVG FIB lookup (\d+\.\d+)`)
	fibAddLine    = regexp.MustCompile(`AVG FIB add (\d+)`) // one for each tenth of the routes
	fibHeapLine   = regexp.MustCompile(`Heap on socket \d+ was expanded by (\d+)MB`)
)

// dpdk runs dpdk-test-fib with 4-byte next hops. Its memory is what its heap
// grew by, less its copy of the input.
func (c routeCase) dpdk(l *lab) ([]float64, error) {
	args := []string{"--no-pci", "--in-memory", "--no-telemetry", "--log-level=lib.eal:debug", "-l", fmt.Sprint(l.cpus[1]),
		"--", "-f", filepath.Join(l.dir, routesFile), "-t", filepath.Join(l.dir, addrsFile), "-e", "4"}
	// It needs a node for each IPv4 route beyond /24. For IPv6 it reserves
	// nodes route by route, nearly two each, though they share them.
	nodes, input := c.routes/40, 16*c.routes+4*routeLookups
	if c.ipv6 {
		args, nodes, input = append(args, "-6"), 2*c.routes, 32*c.routes+16*routeLookups
	}
	args = append(args, "-g", fmt.Sprint(nodes))
	program := cmp.Or(os.Getenv("GOPMD_TEST_FIB"), "dpdk-test-fib")
	output, err := exec.Command(program, args...).CombinedOutput()
	sum := func(line *regexp.Regexp, wanted string) (total float64) {
		for _, m := range line.FindAllSubmatch(output, -1) {
			value, _ := strconv.ParseFloat(string(m[1]), 64) // the patterns admit only numbers
			total += value
		}
		if total == 0 && err == nil {
			err = errors.New("it did not print " + wanted)
		}
		return total
	}
	hz := 1e3 * sum(ringFrequencyLine, "the TSC frequency")
	values := []float64{
		hz / 1e6 / sum(fibLookupLine, "the cycles of a lookup"),
		sum(fibAddLine, "the cycles of an addition") * float64(c.routes) / 10 / hz,
		sum(fibHeapLine, "its heap's growth") - float64(input)/(1<<20),
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; the output ended with %q", program, err, output[max(0, len(output)-400):])
	}
	return values, nil
}
