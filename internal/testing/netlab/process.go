package netlab

import (
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// stopGrace is how long a process gets to end by itself after SIGINT.
const stopGrace = 20 * time.Second

// Process is a command that runs inside a namespace.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// Start starts cmd inside the namespace. It is killed if this process dies.
// Use the Process to wait for it, not cmd.
func (n *Namespace) Start(cmd *exec.Cmd) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	p := &Process{cmd: cmd, done: make(chan struct{})}
	started := make(chan struct{})
	go func() {
		defer close(p.done)
		// The signal comes when the forking thread ends, so that thread is kept.
		p.err = n.Do(func() error {
			if err := cmd.Start(); err != nil {
				return err
			}
			close(started)
			return cmd.Wait()
		})
	}()
	select {
	case <-started:
	case <-p.done:
		if cmd.Process == nil {
			return nil, p.err
		}
	}
	return p, nil
}

// Run runs cmd inside the namespace to its end.
func (n *Namespace) Run(cmd *exec.Cmd) error {
	p, err := n.Start(cmd)
	if err != nil {
		return err
	}
	return p.Wait()
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns what [exec.Cmd.Wait] did. It may be called more than once.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Stop interrupts the process, kills it if it lingers, and then is Wait.
func (p *Process) Stop() error {
	_ = p.cmd.Process.Signal(syscall.SIGINT) // it may have ended
	select {
	case <-p.done:
	case <-time.After(stopGrace):
		_ = p.cmd.Process.Kill() // likewise
	}
	return p.Wait()
}

// CPUTime returns how long all threads of a running process have run.
func CPUTime(process *os.Process) (time.Duration, error) {
	var now unix.Timespec
	err := unix.ClockGettime(int32(^process.Pid<<3|2), &now) // as clock_getcpuclockid(3) makes it
	return time.Duration(now.Nano()), err
}
