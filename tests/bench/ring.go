package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ring"
)

// The work of ring_perf_autotest in DPDK 22.11 (app/test/test_ring_perf.c).
const (
	ringSize         = 4096
	ringBulk         = 32
	ringOneCoreCalls = 1 << 23
	ringTwoCoreCalls = 1 << 15
)

var ringCases = []string{
	ringTitle("SP/SC", 1), ringTitle("MP/MC", 1),
	ringTitle("SP/SC", 2), ringTitle("MP/MC", 2),
}

func ringTitle(mode string, cores int) string {
	where := "one core"
	if cores == 2 {
		where = "two cores"
	}
	return fmt.Sprintf("ring, bulk of %d, %s, %s", ringBulk, mode, where)
}

// ringOurs returns, by row title, the millions of elements that pass through a
// ring in a second.
func ringOurs(cpus [2]int) (map[string]float64, error) {
	rates := map[string]float64{}
	for mode, single := range map[string]bool{"SP/SC": true, "MP/MC": false} {
		r, err := ring.New[uint64](ring.Config{Size: ringSize, SingleProducer: single, SingleConsumer: single})
		if err != nil {
			return nil, err
		}
		if rates[ringTitle(mode, 1)], err = ringOneCore(r, cpus[0]); err != nil {
			return nil, err
		}
		if rates[ringTitle(mode, 2)], err = ringTwoCores(r, cpus); err != nil {
			return nil, err
		}
	}
	return rates, nil
}

func ringOneCore(r *ring.Ring[uint64], cpu int) (float64, error) {
	return ringRate(ringOneCoreCalls, []int{cpu}, func(buf []uint64) {
		for range ringOneCoreCalls {
			r.EnqueueBulk(buf)
			r.DequeueBulk(buf)
		}
	})
}

func ringTwoCores(r *ring.Ring[uint64], cpus [2]int) (float64, error) {
	return ringRate(ringTwoCoreCalls, cpus[:], func(buf []uint64) {
		for range ringTwoCoreCalls {
			for !r.EnqueueBulk(buf) {
				barrier.Pause()
			}
		}
	}, func(buf []uint64) {
		for range ringTwoCoreCalls {
			for !r.DequeueBulk(buf) {
				barrier.Pause()
			}
		}
	})
}

// ringRate starts the loops together, each on its CPU, and returns millions of
// elements per second of their mean running time.
func ringRate(calls int, cpus []int, loops ...func(buf []uint64)) (float64, error) {
	var (
		wg           sync.WaitGroup
		ready, nanos atomic.Int64
		errs         = make([]error, len(loops))
	)
	for i, loop := range loops {
		wg.Go(func() {
			runtime.LockOSThread() // never unlocked, so the pinned thread ends with the goroutine
			var set unix.CPUSet
			set.Set(cpus[i])
			if err := unix.SchedSetaffinity(0, &set); err != nil {
				errs[i] = fmt.Errorf("pin a thread to CPU %d: %w", cpus[i], err)
			}
			buf := make([]uint64, ringBulk)
			for ready.Add(1); ready.Load() < int64(len(loops)); {
				barrier.Pause()
			}
			if errors.Join(errs...) != nil {
				return
			}
			start := time.Now()
			loop(buf)
			nanos.Add(int64(time.Since(start)))
		})
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return 0, err
	}
	return float64(calls*ringBulk*len(loops)) / float64(nanos.Load()) * 1e3, nil
}

// ringDPDK returns the figures of ringOurs from one run of ring_perf_autotest.
func ringDPDK(ctx context.Context, dpdkTest string, cpus [2]int) (map[string]float64, error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	// stdbuf makes each result arrive when it is printed. The debug log has the counter's frequency.
	cmd := exec.CommandContext(running, "stdbuf", "-oL", dpdkTest,
		"--no-pci", "--in-memory", "--no-telemetry", "-m", "64", "--log-level=lib.eal:debug",
		"-l", fmt.Sprintf("%d,%d", cpus[0], cpus[1]), "--main-lcore", strconv.Itoa(cpus[0]))
	cmd.Env = append(os.Environ(), "DPDK_TEST=ring_perf_autotest")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", dpdkTest, err)
	}
	rates, err := ringParse(output)
	stop()
	_ = cmd.Wait() // killed on purpose; an early exit shows as missing rows
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dpdkTest, err)
	}
	return rates, nil
}

var (
	ringFrequencyLine = regexp.MustCompile(`TSC frequency is ~(\d+) KHz`)
	ringResultLine    = regexp.MustCompile(`^legacy APIs: (SP/SC|MP/MC): bulk \(size: 32\): (\d+\.\d+)$`)
)

// ringParse reads DPDK 22.11's output until it has every row. The result lines
// look alike but differ in unit. On one core they give the cycles of one enqueue
// call and one dequeue call. On two they give the producer's cycles per element
// plus the consumer's, which is twice the time that passed.
func ringParse(output io.Reader) (map[string]float64, error) {
	var (
		rates  = map[string]float64{}
		mhz    float64
		cores  int // of the current section; 0 if it is not wanted
		recent []string
	)
	lines := bufio.NewScanner(output)
	for lines.Scan() {
		line := strings.TrimSpace(lines.Text())
		recent = append(recent[max(0, len(recent)-4):], line)
		if m := ringFrequencyLine.FindStringSubmatch(line); m != nil {
			khz, _ := strconv.ParseFloat(m[1], 64) // the pattern admits only numbers
			mhz = khz / 1e3
		}
		switch {
		case line == "### Testing bulk enq/deq ###":
			cores = 1
		case strings.HasPrefix(line, "### Testing using two "): // hyperthreads, physical cores or NUMA nodes
			cores = 2
		case strings.HasPrefix(line, "###"):
			cores = 0
		}
		m := ringResultLine.FindStringSubmatch(line)
		if m == nil || cores == 0 {
			continue
		}
		cycles, _ := strconv.ParseFloat(m[2], 64)
		if mhz == 0 || cycles == 0 {
			return nil, fmt.Errorf("cannot make a rate of %q at a TSC frequency of %v MHz", line, mhz)
		}
		perElement := cycles / ringBulk
		if cores == 2 {
			perElement = cycles / 2
		}
		rates[ringTitle(m[1], cores)] = mhz / perElement
		if len(rates) == len(ringCases) {
			return rates, nil
		}
	}
	return nil, errors.Join(lines.Err(), fmt.Errorf(
		"found %d of %d ring results, which need DPDK 22.11, two CPUs and 64 MiB of free hugepages; the output ended with %q",
		len(rates), len(ringCases), recent))
}

func init() {
	s := suite{name: "ring", order: 30}
	for _, title := range ringCases {
		s.rows = append(s.rows, row{title: title, unit: "M/s", wanted: "1.0x"})
	}
	inOrder := func(rates map[string]float64, err error) (values []float64, _ error) {
		for _, title := range ringCases {
			values = append(values, rates[title])
		}
		return values, err
	}
	s.ours = func(l *lab) ([]float64, error) { return inOrder(ringOurs(l.cpus)) }
	s.reference = func(l *lab) ([]float64, error) { return inOrder(ringDPDK(context.Background(), l.dpdkTest, l.cpus)) }
	register(s)
}
