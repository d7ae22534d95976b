// Package examples runs the example programs as a user does.
package examples

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// start runs a program of this module, such as "examples/l2fwd" or "cmd/gopmd",
// inside a namespace unless that is nil. The line is split at spaces, and more follows it.
func start(t *testing.T, in *netlab.Namespace, folder, line string, more ...string) *testprog.Process {
	t.Helper()
	return testprog.Start(t, in, exec.Command(testprog.Build(t, folder), append(strings.Fields(line), more...)...))
}

// startTool is start for a program of a Debian package.
func startTool(t *testing.T, in *netlab.Namespace, debianPackage, program string, args ...string) *testprog.Process {
	t.Helper()
	return testprog.Start(t, in, exec.Command(testenv.Program(t, program, debianPackage), args...))
}
