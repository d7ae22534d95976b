package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

const (
	insideVariable = "GOPMD_IN_GUEST"
	// statusMark ends the script's output, as QEMU's own status says nothing.
	statusMark = "@@ the guest script ended with status "
	maxOutput  = 16 << 20
	// QEMU 7.2 sometimes uses a memory region after freeing it, while the guest sets up a proxied
	// device. If it crashes before the script has written anything, it boots again.
	maxBoots = 4
)

var statusLine = regexp.MustCompile(statusMark + `(\d+)\n`)

// Guest is a running QEMU. The test's end kills it.
type Guest struct {
	t       testing.TB
	console string // the file of the kernel's messages
	input   io.Writer
	kill    context.CancelCauseFunc
	done    chan struct{}
	err     error // why QEMU ended, once done is closed

	mu       sync.Mutex
	output   []byte
	status   int // -1 until the script has ended
	expected int // how much of output Expect has passed
}

// Start boots a guest that runs script as root, with sh -e. Without QEMU or the
// kernel it ends the test through testenv.Missing.
func Start(t testing.TB, config Config, script string) *Guest {
	t.Helper()
	config = config.withDefaults()
	qemu, k := require(t, config)
	dir := t.TempDir()
	initramfs := filepath.Join(dir, "initramfs")
	if err := os.WriteFile(initramfs, buildImage(t, config, k, script).archive(), 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, kill := context.WithCancelCause(context.Background())
	g := &Guest{t: t, console: filepath.Join(dir, "console"), kill: kill, done: make(chan struct{}), status: -1}
	stdin, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	g.input = input
	var files []*os.File // the caller may close its own as soon as Start returns
	for _, f := range config.Files {
		fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, os.NewFile(uintptr(fd), f.Name()))
	}
	go func() {
		defer close(g.done)
		for _, f := range append([]*os.File{input, stdin}, files...) {
			defer f.Close()
		}
		runtime.LockOSThread() // Pdeathsig follows the thread
		defer runtime.UnlockOSThread()
		defer time.AfterFunc(config.Timeout, func() { kill(fmt.Errorf("it ran for more than %v", config.Timeout)) }).Stop()
		for range maxBoots {
			cmd := exec.CommandContext(ctx, qemu, config.qemuArgs(filepath.Join(k.dir, "vmlinux"), initramfs, g.console)...)
			var complaints strings.Builder
			cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = stdin, (*collector)(g), &complaints, files
			cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
			err := cmd.Run()
			g.err = errors.Join(context.Cause(ctx), err, fmt.Errorf("QEMU said %q", complaints.String()))
			if exit, ended := errors.AsType[*exec.ExitError](err); !ended || exit.Sys().(syscall.WaitStatus).Signal() != syscall.SIGSEGV || g.Output() != "" {
				return
			}
		}
	}()
	t.Cleanup(g.Kill)
	return g
}

func require(t testing.TB, config Config) (qemu string, k kernel) {
	t.Helper()
	if testing.Short() {
		t.Skip("booting a guest is slow; run without -short")
	}
	qemu = testenv.Program(t, "qemu-system-x86_64", "qemu-system-x86")
	if config.NewQEMU {
		qemu = filepath.Join(Dir(), "qemu-10/usr/bin/qemu-system-x86_64")
		if _, err := os.Stat(qemu); err != nil {
			testenv.Missing(t, "needs QEMU 10: run .ci/fetch-qemu")
		}
	}
	return qemu, findKernel(t, config.Kernel)
}

// collector takes the script's output, and ends QEMU at the status.
type collector Guest

func (c *collector) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.status >= 0 {
		return len(p), nil
	}
	from := max(0, len(c.output)-len(statusMark)-len("255\n"))
	c.output = append(c.output, p...)
	if at := statusLine.FindSubmatchIndex(c.output[from:]); at != nil {
		c.status, _ = strconv.Atoi(string(c.output[from+at[2] : from+at[3]])) // digits alone
		c.output = c.output[:from+at[0]]
		c.kill(errors.New("the script has ended"))
	} else if len(c.output) > maxOutput {
		c.kill(fmt.Errorf("it wrote more than %d bytes", maxOutput))
	}
	return len(p), nil
}

// Output returns what the script has written so far, standard error included.
func (g *Guest) Output() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return string(g.output)
}

// Expect waits until the script writes text, later than what the last Expect
// found. It fails the test if the guest ends first.
func (g *Guest) Expect(text string) {
	g.t.Helper()
	for ended := false; ; {
		if i := strings.Index(g.Output()[g.expected:], text); i >= 0 {
			g.expected += i + len(text)
			return
		}
		if ended {
			g.t.Fatalf("the guest never wrote %q: %v%s", text, g.err, g.report())
		}
		select {
		case <-g.done:
			ended = true
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Send gives the script a line of standard input. Input from before the script
// started is lost, so call Expect first.
func (g *Guest) Send(line string) {
	g.t.Helper()
	if _, err := io.WriteString(g.input, line+"\n"); err != nil {
		g.t.Fatalf("writing to the guest: %v%s", err, g.report())
	}
}

// Kill ends QEMU at once.
func (g *Guest) Kill() {
	g.kill(errors.New("it was killed"))
	<-g.done
}

// Result waits for the script's output and exit status. The error is for a
// guest that crashed, was killed or ran out of time.
func (g *Guest) Result() (output string, status int, err error) {
	<-g.done
	if g.status < 0 {
		err = fmt.Errorf("the guest's script did not finish: %w%s", g.err, g.report())
	}
	return g.Output(), g.status, err
}

// Wait returns the script's output, and fails the test unless its status is 0.
func (g *Guest) Wait() string {
	g.t.Helper()
	output, status, err := g.Result()
	if err != nil {
		g.t.Fatal(err)
	}
	if status != 0 {
		g.t.Fatalf("the guest's script ended with status %d%s", status, g.report())
	}
	return output
}

func (g *Guest) report() string {
	const tail = 8 << 10
	console, _ := os.ReadFile(g.console) // absent if QEMU refused its arguments
	return fmt.Sprintf("\n--- output\n%s\n--- kernel\n%s", g.Output(), console[max(0, len(console)-tail):])
}

// Run is Start and then Wait.
func Run(t testing.TB, config Config, script string) string {
	t.Helper()
	return Start(t, config, script).Wait()
}

// Inside reports whether this process runs in a guest.
func Inside() bool { return os.Getenv(insideVariable) != "" }

// Test runs the calling test again in a guest, after the shell commands in
// setUp, and fails unless it passes there. It returns the verbose output.
//
//	if !guest.Inside() {
//		guest.Test(t, config, "")
//		return
//	}
func Test(t testing.TB, config Config, setUp string) string {
	t.Helper()
	output := StartTest(t, config, setUp).Wait()
	if !strings.Contains(output, "--- PASS: "+t.Name()+" ") {
		t.Fatalf("the test did not run in the guest:\n%s", output)
	}
	t.Log("in the guest:\n" + output)
	return output
}

// StartTest is the first half of Test, for a test that has work to do outside
// while the guest runs. What is missing in the guest fails the test there.
func StartTest(t testing.TB, config Config, setUp string) *Guest {
	t.Helper()
	require(t, config.withDefaults())
	data := map[string][]byte{}
	maps.Copy(data, config.Data)
	if self, err := os.Executable(); err == nil && runsInGuest(self) {
		data["/bin/test.bin"] = read(t, self)
	} else {
		data["/bin/test.bin"] = build(t, ".", "test -c -vet=off", ".")
	}
	config.Data = data
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	quoted := "'" + strings.ReplaceAll(pattern, "'", `'\''`) + "'"
	return Start(t, config, setUp+"\nGOPMD_REQUIRE=all test.bin -test.v -test.run "+quoted)
}
