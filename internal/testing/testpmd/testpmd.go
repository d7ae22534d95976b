// Package testpmd runs DPDK's testpmd as a peer in tests and benchmarks.
package testpmd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// lifetime ends a testpmd whose parent crashed, so that none spins for ever.
const lifetime = "900"

// Options describes one run. PCI is always off.
type Options struct {
	Program string // dpdk-testpmd by default
	CPU     int    // of both the main and the forwarding thread
	// Huge takes 128 MiB of hugepages, in one file, as sharing memory with a peer needs.
	Huge bool
	EAL  []string // such as --vdev
	Args []string // after "--"; these override the default of 16384 buffers
	// Start, if set, starts the command, for example inside a network namespace.
	Start func(*exec.Cmd) error
}

// Process is a running testpmd.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Start returns once testpmd is forwarding.
func Start(o Options) (*Process, error) {
	dir, err := os.MkdirTemp("", "testpmd")
	if err != nil {
		return nil, err
	}
	memory := []string{"--no-huge", "--no-shconf", "-m", "128"}
	if o.Huge {
		memory = []string{"--in-memory", "--single-file-segments", "-m", "128"}
	}
	p := &Process{exited: make(chan struct{})}
	p.cmd = exec.Command("timeout", slices.Concat(
		[]string{"--foreground", "--signal=KILL", lifetime, cmp.Or(o.Program, "dpdk-testpmd")},
		[]string{fmt.Sprintf("--lcores=0@%d,1@%[1]d", o.CPU), "--no-pci", "--no-telemetry"}, memory, o.EAL,
		[]string{"--", "--total-num-mbufs=16384", "--stats-period=1"}, o.Args)...)
	p.cmd.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+dir)
	p.cmd.Stdout, p.cmd.Stderr = p, p
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if o.Start == nil {
		o.Start = (*exec.Cmd).Start
	}
	if err := o.Start(p.cmd); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	go func() {
		_ = p.cmd.Wait() // the output says more than the status
		_ = os.RemoveAll(dir)
		close(p.exited)
	}()
	if _, err := p.awaitRates(1); err != nil {
		p.Kill()
		return nil, err
	}
	return p, nil
}

// Run is Start for a test, which skips without testpmd and kills it at the end.
func Run(t testing.TB, o Options) *Process {
	t.Helper()
	testenv.Program(t, "dpdk-testpmd", "dpdk dpdk-dev")
	if o.Huge {
		testenv.Root(t)
		testenv.Hugepages(t, 64)
	}
	p, err := Start(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			t.Logf("testpmd printed:\n%s", p.tail())
		}
	})
	return p
}

// Write collects what testpmd prints.
func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns what testpmd has printed.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

func (p *Process) tail() string {
	output := p.Output()
	return output[max(0, len(output)-4000):]
}

var firstPortRate = regexp.MustCompile(`(?s)NIC statistics for port 0 .*?Rx-pps: *(\d+) `)

// awaitRates waits until testpmd has printed its counters n times.
func (p *Process) awaitRates(n int) ([][]string, error) {
	for deadline := time.Now().Add(testenv.Patience); time.Now().Before(deadline); {
		if rates := firstPortRate.FindAllStringSubmatch(p.Output(), -1); len(rates) >= n {
			return rates, nil
		}
		select {
		case <-p.exited:
			return nil, fmt.Errorf("testpmd exited:\n%s", p.tail())
		case <-time.After(50 * time.Millisecond):
		}
	}
	return nil, fmt.Errorf("testpmd prints no counters:\n%s", p.tail())
}

// ReceiveRate returns the packets per second that port 0 receives over the
// given number of seconds, leaving out the first second of the run.
func (p *Process) ReceiveRate(seconds int) (float64, error) {
	const skipped = 2 // the reading at the start, and the one a second later
	rates, err := p.awaitRates(skipped + seconds)
	if err != nil {
		return 0, err
	}
	var sum float64
	for _, match := range rates[skipped:][:seconds] {
		rate, _ := strconv.ParseFloat(match[1], 64) // digits only
		sum += rate
	}
	return sum / float64(seconds), nil
}

// Stop has testpmd close its ports, which flushes its files, and waits for it.
func (p *Process) Stop() {
	_ = p.cmd.Process.Signal(os.Interrupt) // timeout passes it on
	select {
	case <-p.exited:
	case <-time.After(testenv.Patience):
		p.Kill()
	}
}

// Kill ends testpmd as a crash would, and waits for it.
func (p *Process) Kill() {
	select {
	case <-p.exited:
	default:
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) // its own process group
		<-p.exited
	}
}
