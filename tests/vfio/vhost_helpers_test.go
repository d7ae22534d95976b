package vfio

import (
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// vhostLab is a directory for sockets. The back end runs as a process of its own
// so that it can be killed.
type vhostLab string

func newVhostLab(t *testing.T) vhostLab { return vhostLab(filepath.Dir(testenv.SocketPath(t))) }

func (l vhostLab) path(name string) string { return filepath.Join(string(l), name) }

// forward starts gopmd fwd, and returns a function that ends it as a crash would.
func (l vhostLab) forward(t *testing.T, args ...string) (kill func()) {
	args = append([]string{"fwd", "--no-huge", "--no-telemetry", "--no-pci", "--nb-cores=1", "--idle=sleep", "--duration=600"}, args...)
	p := testprog.Start(t, nil, exec.Command(testprog.Build(t, "cmd/gopmd"), args...))
	kill = sync.OnceFunc(func() {
		if p.Kill(); p.Wait() != -1 {
			t.Error("gopmd ended by itself")
		}
	})
	t.Cleanup(kill)
	return kill
}
