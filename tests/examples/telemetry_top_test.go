package examples

import (
	"bytes"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

func TestTopInAPipe(t *testing.T) {
	testenv.RuntimeDirectory(t)
	top := func(options string) *testprog.Process { return start(t, nil, "cmd/gopmd", "top "+options) }
	top("").Expect(1, "none is running")
	for _, wrong := range []string{"--interval 0", "--count 0", "--instance -1", "--nonsense", "edge"} {
		top(wrong).Expect(2)
	}
	program := startObserved(t, "--file-prefix edge --vdev net_null0 --vdev net_ring0 --forward-mode=txonly")
	top("").Expect(1, `--file-prefix "edge"`)
	frames := top("--file-prefix edge --interval 20ms --count 3").Expect(0, "0 net_null0", "1 net_ring0", "pool0", "WORKER").Stdout()
	if strings.Count(frames, "PORT") != 3 || strings.Contains(frames, "\x1b") {
		t.Errorf("printed %q", frames)
	}
	endless, counted := top("--file-prefix edge --interval 20ms").Await("PORT"), top("--file-prefix edge --interval 20ms --count 99999").Await("PORT")
	program.Kill()
	endless.Expect(0, "the program has ended")
	counted.Expect(1, "the program has ended")
}

func TestTopRestoresTheTerminal(t *testing.T) {
	testenv.RuntimeDirectory(t)
	t.Setenv("TERM", "xterm")
	observed := startObserved(t, "--vdev net_ring0 --idle=sleep")
	for _, ending := range []string{"q", "\x03", "SIGTERM", "SIGHUP", "exit"} {
		if ending == "SIGHUP" && signal.Ignored(syscall.SIGHUP) { // the tests run under nohup
			continue
		}
		user, terminal := testprog.OpenTerminal(t)
		await := func(text string) {
			t.Helper()
			for seen, more := []byte{}, make([]byte, 4096); !bytes.Contains(seen, []byte(text)); {
				n, err := user.Read(more)
				if seen = append(seen, more[:n]...); err != nil {
					t.Fatalf("%q: %v, and %q is not in %.2000q", ending, err, text, seen)
				}
			}
		}
		modes := func() unix.Termios {
			m, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
			testenv.Must(t, err)
			return *m
		}
		before := modes()
		cmd := exec.Command(testprog.Build(t, "cmd/gopmd"), "top", "--interval=50ms")
		cmd.Stdin, cmd.Stdout, cmd.SysProcAttr = terminal, terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
		top := testprog.Start(t, nil, cmd)
		if await("WORKER"); modes() == before {
			t.Error("keys are still read by the line")
		}
		testenv.Must(t, unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 4, Col: 60}))
		await("more lines")
		if number := unix.SignalNum(ending); number != 0 {
			top.Signal(number)
		} else if ending == "exit" {
			observed.Stop()
		} else {
			_, err := user.WriteString(ending)
			testenv.Must(t, err)
		}
		await("\x1b[?25h\x1b[?1049l")
		if top.Expect(0); modes() != before {
			t.Errorf("after %q the terminal's modes are changed", ending)
		}
	}
}
