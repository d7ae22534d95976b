// Package arch tests the module on other architectures and CPU models: it inspects cross-compiled
// machine code, and runs programs and tests under qemu-user.
package arch

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// supported lists the architectures that have their own barriers.
var supported = []string{"amd64", "386", "arm64", "arm", "loong64", "ppc64le", "riscv64", "s390x", "mips64le"}

// fallback stands for every other GOARCH.
const fallback = "ppc64"

var all = slices.Concat(supported, []string{fallback})

// qemuNames holds the architectures that qemu spells differently from Go.
var qemuNames = map[string]string{
	"amd64": "x86_64", "386": "i386", "arm64": "aarch64", "loong64": "loongarch64", "mips64le": "mips64el",
}

// forEach runs test as a subtest per architecture. They run in turn, as the go command already
// fills the machine.
func forEach(t *testing.T, goarchs []string, test func(t *testing.T, goarch string)) {
	for _, goarch := range goarchs {
		t.Run(goarch, func(t *testing.T) {
			test(t, goarch)
		})
	}
}

// goTool runs the go command for goarch in the module's root, and returns all that it printed.
// Every build goes through here, with the flags of the cross-builds in .ci/run, so that they share
// their compiled dependencies.
func goTool(t *testing.T, goarch string, args ...string) string {
	t.Helper()
	testenv.Slow(t, "it compiles the standard library for "+goarch)
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = testenv.ModuleRoot()
	// Tests under emulation may skip what qemu-user lacks, whatever this run requires.
	cmd.Env = append(os.Environ(), "GOARCH="+goarch, "CGO_ENABLED=0", "GOARM=7", "GOFLAGS=-buildvcs=false -trimpath -gcflags=all=-dwarf=false", "GOPMD_REQUIRE=")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("GOARCH=%s go %q: %v\n%s", goarch, args, err, out)
	}
	return string(out)
}

// build compiles a main package, named from the module's root as in "./cmd/gopmd", and returns the
// program's path.
func build(t *testing.T, goarch, pkg string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), filepath.Base(pkg))
	goTool(t, goarch, "build", "-ldflags=-w", "-o", program, pkg)
	return program
}

func qemu(t *testing.T, goarch string) string {
	t.Helper()
	name, differs := qemuNames[goarch]
	if !differs {
		name = goarch
	}
	return testenv.Program(t, "qemu-"+name+"-static", "qemu-user-static")
}

// launcher returns the words that go before a goarch program to run it here: none, or an emulator.
func launcher(t *testing.T, goarch string) []string {
	t.Helper()
	// Go's 386 runtime dies under qemu-user, and amd64 kernels run it themselves.
	if goarch == runtime.GOARCH || goarch == "386" && runtime.GOARCH == "amd64" {
		return nil
	}
	return []string{qemu(t, goarch)}
}

// buildAndRun builds a main package for goarch, runs it under qemu-user where the host cannot, and
// returns its standard output.
func buildAndRun(t *testing.T, goarch, pkg string, args ...string) []byte {
	t.Helper()
	return output(t, slices.Concat(launcher(t, goarch), []string{build(t, goarch, pkg)}, args)...)
}

// output runs a command that must succeed, and returns its standard output.
func output(t *testing.T, argv ...string) []byte {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", argv, err, out, &stderr)
	}
	return out
}
