// Package testpmd runs DPDK's testpmd as a peer in tests and benchmarks.
package testpmd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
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
	// Telemetry, if set, is the runtime directory in which it serves its telemetry socket.
	Telemetry string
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
	if o.Telemetry == "" {
		o.EAL = append([]string{"--no-telemetry"}, o.EAL...)
	}
	p := &Process{exited: make(chan struct{})}
	p.cmd = exec.Command("timeout", slices.Concat(
		[]string{"--foreground", "--signal=KILL", lifetime, cmp.Or(o.Program, "dpdk-testpmd")},
		[]string{fmt.Sprintf("--lcores=0@%d,1@%[1]d", o.CPU), "--no-pci"}, memory, o.EAL,
		[]string{"--", "--total-num-mbufs=16384", "--stats-period=1"}, o.Args)...)
	p.cmd.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+cmp.Or(o.Telemetry, dir))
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
	if err := p.awaitCounters(); err != nil {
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

// awaitCounters waits until testpmd has printed its counters, as it does once it forwards.
func (p *Process) awaitCounters() error {
	for deadline := time.Now().Add(testenv.Patience); time.Now().Before(deadline); {
		if strings.Contains(p.Output(), "Rx-pps:") {
			return nil
		}
		select {
		case <-p.exited:
			return fmt.Errorf("testpmd exited:\n%s", p.tail())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return fmt.Errorf("testpmd prints no counters:\n%s", p.tail())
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
