// Package testprog builds this module's programs for tests, and runs them and
// other programs as a user does.
package testprog

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

var built struct {
	sync.Mutex
	dir      string
	programs map[string]string // by folder
}

// Main is the TestMain of a package that calls [Build]. It removes the programs
// after the tests. Their sockets go into a RUNTIME_DIRECTORY of this run's own.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "gopmd-programs")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	if err := os.Setenv("RUNTIME_DIRECTORY", dir); err != nil {
		panic(err)
	}
	built.dir, built.programs = dir, map[string]string{}
	m.Run()
}

// Build returns the path of the program in a folder of the module, such as
// "cmd/gopmd". Each is compiled once per test binary.
func Build(t testing.TB, folder string) string {
	t.Helper()
	built.Lock()
	defer built.Unlock()
	if built.dir == "" {
		t.Fatal("testprog.Build needs a TestMain that calls testprog.Main")
	}
	if built.programs[folder] == "" {
		program := filepath.Join(built.dir, folder)
		build := exec.Command("go", "build", "-buildvcs=false", "-o", program, "./"+folder)
		build.Dir, build.Env = testenv.ModuleRoot(), append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("building %s: %v\n%s", folder, err, output)
		}
		built.programs[folder] = program
	}
	return built.programs[folder]
}
