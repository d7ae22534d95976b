// Package testenv decides whether this machine can run a test, and holds the
// few helpers that tests of every package share.
package testenv

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/sys/pod"
)

// Tests expect a host's defaults and remedies, even where CI runs them in a pod.
func init() { _ = os.Unsetenv(pod.Variable) }

// InPod has the rest of a test seem to run in a Kubernetes pod.
func InPod(t testing.TB) { t.Setenv(pod.Variable, "192.0.2.1") }

// Missing ends a test that this machine cannot run. The message says what to
// install or change. It is a skip, or a failure with GOPMD_REQUIRE=all.
func Missing(t testing.TB, message string) {
	t.Helper()
	if os.Getenv("GOPMD_REQUIRE") == "all" {
		t.Fatal("GOPMD_REQUIRE=all: " + message)
	}
	t.Skip(message)
}

// Slow skips a test that takes minutes with empty caches, unless GOPMD_REQUIRE=all
// asks for every test.
func Slow(t testing.TB, why string) {
	t.Helper()
	if testing.Short() || os.Getenv("GOPMD_REQUIRE") != "all" {
		t.Skip(why + ": run it with GOPMD_REQUIRE=all, and without -short")
	}
}

// Root requires the superuser.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "needs root: run the test with sudo")
	}
}

// Program returns the path of a program, which the named Debian package holds.
func Program(t testing.TB, name, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "needs "+name+": apt-get install "+debianPackage)
	}
	return path
}

const hugepageDir = "/sys/kernel/mm/hugepages/hugepages-2048kB/"

// FreeHugepages returns the number of free 2 MiB pages on the machine.
func FreeHugepages() int {
	text, _ := os.ReadFile(hugepageDir + "free_hugepages")
	n, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return n
}

// Hugepages requires n free 2 MiB pages.
func Hugepages(t testing.TB, n int) {
	t.Helper()
	if FreeHugepages() < n {
		Missing(t, "needs "+strconv.Itoa(n)+" free 2 MiB pages: echo 1024 | sudo tee "+hugepageDir+"nr_hugepages")
	}
}

// ModuleRoot returns the directory that holds go.mod.
func ModuleRoot() string {
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	return startDir
}

// startDir is the package's directory, read before any test can leave it. Unlike
// a source file's recorded name, it is right under -trimpath too.
var startDir, _ = os.Getwd()

// Shared returns the path of public test data, which is kept beside the
// checkout. Without it the test skips, whatever GOPMD_REQUIRE says.
func Shared(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(ModuleRoot(), "..", "shared", name)
	if _, err := os.Stat(path); err != nil {
		t.Skip("needs public test files, which are not distributed with the module: put them in ../shared/" + name)
	}
	return path
}

// SocketPath returns a path that nothing else uses, also as an abstract name.
// One in the test's own directory may be too long for a socket.
func SocketPath(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "gopmd")
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "s")
}

// RuntimeDirectory has this test, and the programs that it starts, keep their
// telemetry sockets in a new directory, which it returns.
func RuntimeDirectory(t testing.TB) string {
	t.Helper()
	dir := filepath.Dir(SocketPath(t))
	t.Setenv("RUNTIME_DIRECTORY", dir)
	return dir
}

// Patience bounds every wait in a test. It is long because tests share the
// machine with busy-polling peers and emulators.
const Patience = 60 * time.Second

// Eventually waits until done reports true, and fails the test after Patience.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + what)
		}
	}
}

// Seeded fixes the seed of the rapid property tests, unless -rapid.seed gave one.
func Seeded(t testing.TB) {
	t.Helper()
	if f := flag.Lookup("rapid.seed"); f != nil && f.Value.String() == "0" {
		if err := f.Value.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
}
