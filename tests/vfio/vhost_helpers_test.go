package vfio

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/gopmd/gopmd/internal/testenv"
)

// vhostLab is a directory for sockets, with the tool in it. The back end runs as
// a process of its own so that it can be killed.
type vhostLab string

// newVhostSockets is newVhostLab without the tool.
func newVhostSockets(t *testing.T) vhostLab {
	dir, err := os.MkdirTemp("", "vhost") // short enough for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return vhostLab(dir)
}

func newVhostLab(t *testing.T) vhostLab {
	l := newVhostSockets(t)
	build := exec.Command("go", "build", "-buildvcs=false", "-o", string(l), "./cmd/gopmd")
	build.Dir = testenv.ModuleRoot()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building gopmd: %v\n%s", err, output)
	}
	return l
}

func (l vhostLab) path(name string) string { return filepath.Join(string(l), name) }

// forward starts gopmd fwd, and returns a function that ends it as a crash would.
func (l vhostLab) forward(t *testing.T, args ...string) (kill func()) {
	var output strings.Builder
	cmd := exec.Command(l.path("gopmd"), append([]string{"fwd", "--no-huge", "--no-pci", "--nb-cores=1", "--idle=sleep", "--duration=600"}, args...)...)
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		if err := cmd.Wait(); !cmd.ProcessState.Sys().(syscall.WaitStatus).Signaled() {
			t.Errorf("gopmd ended by itself: %v", err)
		}
	})
	t.Cleanup(func() {
		if kill(); t.Failed() {
			t.Logf("gopmd printed:\n%s", &output)
		}
	})
	return kill
}
