package testprog

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// transcript is output that can be read while it is being written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *transcript) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(data)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// Process is a started program. Its methods end the test when they fail, so
// call them from the test's goroutine.
type Process struct {
	Cmd *exec.Cmd

	t              testing.TB
	stdout, stderr transcript
	done           <-chan struct{}
}

// Start starts cmd inside a namespace, or outside any if that is nil, and
// records the outputs that cmd does not direct elsewhere. When the test ends the
// program is killed, and if the test failed its output is shown.
func Start(t testing.TB, in *netlab.Namespace, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	if in != nil {
		inside, err := in.Start(cmd)
		testenv.Must(t, err)
		p.done = inside.Done()
	} else {
		testenv.Must(t, cmd.Start())
		done := make(chan struct{})
		p.done = done
		go func() {
			_ = cmd.Wait() // the status stays in cmd
			close(done)
		}()
	}
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			t.Logf("%q ended with %v:\n%s", cmd.Args, cmd.ProcessState, p.Output())
		}
	})
	return p
}

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Output returns Stdout and then Stderr.
func (p *Process) Output() string { return p.Stdout() + p.Stderr() }

// Exited reports whether the program has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Await waits until the program has printed text.
func (p *Process) Await(text string) *Process {
	p.t.Helper()
	return p.AwaitCount(text, 1)
}

// AwaitCount waits until the program has printed text n times since it started.
func (p *Process) AwaitCount(text string, n int) *Process {
	p.t.Helper()
	printed := func() bool { return strings.Count(p.Output(), text) >= n }
	testenv.Eventually(p.t, "the program prints "+text, func() bool { return p.Exited() || printed() })
	if !printed() {
		p.t.Fatalf("the program ended without printing %q", text)
	}
	return p
}

// Signal sends a signal to the program, which must still run.
func (p *Process) Signal(s os.Signal) *Process {
	p.t.Helper()
	testenv.Must(p.t, p.Cmd.Process.Signal(s))
	return p
}

// Wait waits for the program's end and returns its exit status, or -1 if a signal killed it.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(testenv.Patience):
		p.t.Fatal("timed out waiting until the program ends")
	}
	return p.Cmd.ProcessState.ExitCode()
}

// Expect waits for the program to end with a status, having printed every part.
func (p *Process) Expect(status int, parts ...string) *Process {
	p.t.Helper()
	if got := p.Wait(); got != status {
		p.t.Fatalf("%q: exit status %d, want %d", p.Cmd.Args, got, status)
	}
	for _, part := range parts {
		if !strings.Contains(p.Output(), part) {
			p.t.Fatalf("%q did not print %q", p.Cmd.Args, part)
		}
	}
	return p
}

// Stop interrupts the program, which must still run and then end with status 0.
func (p *Process) Stop() *Process {
	p.t.Helper()
	return p.Signal(syscall.SIGINT).Expect(0)
}

// Kill ends the program as a crash would, if it still runs.
func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill() // it may have ended
	<-p.done
}
