package hugepage

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

const mib = 1 << 20

// open returns a Memory that must leave nothing behind when the test ends.
func open(t testing.TB, cfg Config) *Memory {
	t.Helper()
	return openOn(t, cfg, linux(), os.Getpagesize())
}

func openOn(t testing.TB, cfg Config, h host, basePage int) *Memory {
	t.Helper()
	before := footprint(t)
	m, err := newMemory(cfg, h, basePage)
	testenv.Must(t, err)
	t.Cleanup(func() {
		testenv.Must(t, m.Close())
		if after := footprint(t); after != before {
			t.Errorf("leak: %+v before, %+v after", before, after)
		}
	})
	return m
}

// alloc returns a block that is freed when the test ends, if not before.
func alloc(t testing.TB, m *Memory, size int, o Options) *Block {
	t.Helper()
	b, err := m.Alloc(size, o)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = b.Free() })
	return b
}

func allocError(m *Memory, size int, o Options) error {
	b, err := m.Alloc(size, o)
	if err == nil {
		_ = b.Free()
	}
	return err
}

func wantError(t testing.TB, err, target error, parts ...string) {
	t.Helper()
	if err == nil || (target != nil && !errors.Is(err, target)) {
		t.Fatalf("got error %v, want %v with %q", err, target, parts)
	}
	testenv.WantText(t, err.Error(), parts...)
}

type usage struct{ mappedBytes, descriptors int }

// footprint asks the kernel what this package holds.
func footprint(t testing.TB) (u usage) {
	t.Helper()
	ours := func(name string) bool { return strings.Contains(name, "memfd:gopmd") || strings.Contains(name, "/#") }
	maps, err := os.ReadFile("/proc/self/maps")
	testenv.Must(t, err)
	for line := range strings.Lines(string(maps)) {
		if ours(line) {
			var from, to uint64
			_, err := fmt.Sscanf(line, "%x-%x", &from, &to)
			testenv.Must(t, err)
			u.mappedBytes += int(to - from)
		}
	}
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if name, _ := os.Readlink(link); ours(name) {
			u.descriptors++
		}
	}
	return u
}

// resident returns the bytes that the kernel has given to a block's file.
func resident(t testing.TB, b *Block) int64 {
	t.Helper()
	fd, _ := b.File()
	var st syscall.Stat_t
	testenv.Must(t, syscall.Fstat(fd, &st))
	return st.Blocks * 512
}

func logTo(cfg Config) (Config, *bytes.Buffer) {
	var lines bytes.Buffer
	cfg.Logger = zerolog.New(&lines)
	return cfg, &lines
}

// emulated reports qemu-user, which disguises /proc/self/exe but not this twin.
func emulated() bool {
	claimed, _ := os.Readlink("/proc/self/exe")
	actual, _ := os.Readlink("/proc/thread-self/exe")
	return claimed != actual
}

func needHugepages(t *testing.T, n int) {
	t.Helper()
	if emulated() && bits.UintSize == 32 {
		t.Skip("qemu-user cannot map hugepages for a 32-bit program")
	}
	testenv.Hugepages(t, n)
}

// eachBacking runs a test on hugepages and without them.
func eachBacking(t *testing.T, test func(*testing.T, Config)) {
	t.Run("plain", func(t *testing.T) { test(t, Config{Policy: Never}) })
	t.Run("huge", func(t *testing.T) {
		needHugepages(t, 32)
		test(t, Config{Policy: Require})
	})
}

const roleVariable = "GOPMD_HUGEPAGE_TEST_ROLE"

// role is empty except in a process made by child.
func role() string { return os.Getenv(roleVariable) }

// child prepares a process that runs the current test again in a role.
func child(t *testing.T, role string) *exec.Cmd {
	pattern := "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run="+pattern, "-test.timeout="+testenv.Patience.String())
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return cmd
}

func start(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	switch err := cmd.Start(); {
	case errors.Is(err, syscall.ENOEXEC):
		t.Skip("an emulated test cannot start itself")
	case errors.Is(err, syscall.EPERM):
		testenv.Missing(t, "needs CAP_SYS_ADMIN: run the test with sudo, outside a container")
	default:
		testenv.Must(t, err)
	}
}

// run waits for a child and adopts its verdict.
func run(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	start(t, cmd)
	err := cmd.Wait()
	if err == nil && strings.Contains(out.String(), "--- SKIP") {
		t.Skip(out.String())
	}
	if err != nil || !strings.Contains(out.String(), "--- PASS") {
		t.Fatalf("child: %v\n%s", err, &out)
	}
}

// hold is the end of a child that waits to be killed.
func hold() {
	fmt.Println("holding")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// killHolder checks that a child that calls hold uses want bytes, and none
// after SIGKILL.
func killHolder(t *testing.T, cmd *exec.Cmd, want int64, used func() int64) {
	t.Helper()
	_, err := cmd.StdinPipe()
	testenv.Must(t, err)
	out, err := cmd.StdoutPipe()
	testenv.Must(t, err)
	start(t, cmd)
	var said []string
	for lines := bufio.NewScanner(out); lines.Scan() && lines.Text() != "holding"; {
		said = append(said, lines.Text())
	}
	if got := used(); got != want {
		t.Errorf("the child holds %d bytes, want %d; it said %q", got, want, said)
	}
	testenv.Must(t, cmd.Process.Kill())
	_ = cmd.Wait()
	testenv.Eventually(t, "the killed child's pages are back", func() bool { return used() == 0 })
}
