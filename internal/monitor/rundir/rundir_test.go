package rundir

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

const nobody = 65534

func listen(t *testing.T, prefix string) *Listener {
	t.Helper()
	l, err := Listen(prefix, "unix", "s")
	testenv.Must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func crash(l *Listener) {
	l.socket.SetUnlinkOnClose(false)
	l.Close()
}

func TestDir(t *testing.T) {
	t.Setenv("RUNTIME_DIRECTORY", "")
	for xdg, want := range map[string]string{"/x": "/x/dpdk/rte", "": "/tmp/dpdk/rte"} {
		if t.Setenv("XDG_RUNTIME_DIR", xdg); os.Getuid() == 0 {
			want = "/var/run/dpdk/rte"
		}
		if got := Dir(""); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if t.Setenv("RUNTIME_DIRECTORY", "/r"); Dir("a") != "/r/dpdk/a" {
		t.Errorf("got %q", Dir("a"))
	}
}

func TestOnlyTheOwnerHasPermission(t *testing.T) {
	testenv.RuntimeDirectory(t)
	testenv.Must(t, os.MkdirAll(Dir("a"), 0o755), os.Chmod(filepath.Dir(Dir("a")), 0o755))
	socket := listen(t, "a").Addr().String()
	for path, want := range map[string]os.FileMode{filepath.Dir(Dir("a")): 0o755, Dir("a"): 0o700, socket: 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v; want %v", path, info, err, want)
		}
	}
}

func TestProgramsThatStartTogetherGetASocketEach(t *testing.T) {
	testenv.RuntimeDirectory(t)
	crash(listen(t, ""))
	var starts sync.WaitGroup
	listeners, errs := make([]*Listener, 8), make([]error, 8)
	for i := range listeners {
		starts.Go(func() { listeners[i], errs[i] = Listen("", "unix", "s") })
	}
	starts.Wait()
	testenv.Must(t, errs...)
	for instance, l := range listeners {
		defer l.Close()
		conn, err := Dial("", instance, "unix", "s")
		testenv.Must(t, err)
		conn.Close()
	}
}

func TestDialListsOnlyLivePrograms(t *testing.T) {
	testenv.RuntimeDirectory(t)
	crash(listen(t, "dead"))
	_, err := Dial("dead", 0, "unix", "s")
	testenv.WantError(t, err, "none is running")
	listen(t, "a")
	listen(t, "a")
	_, err = Dial("", 0, "unix", "s")
	if testenv.WantError(t, err, `with --file-prefix "a", or --file-prefix "a" --instance 1`); strings.Contains(err.Error(), "dead") {
		t.Error(err)
	}
}

func TestUnsafeDirectoriesAreRefused(t *testing.T) {
	testenv.RuntimeDirectory(t)
	listen(t, "real")
	testenv.Must(t, os.Symlink(Dir("real"), Dir("link")))
	_, err := Listen("link", "unix", "s")
	testenv.WantError(t, err, "symbolic link", "RUNTIME_DIRECTORY")
	_, err = Listen(strings.Repeat("p", 100), "unix", "s")
	testenv.WantError(t, err, "shorter --file-prefix")
	testenv.Must(t, os.Chmod(filepath.Dir(Dir("")), 0o777))
	_, err = Listen("real", "unix", "s")
	testenv.WantError(t, err, "any user can replace")
	testenv.Must(t, os.Chmod(filepath.Dir(Dir("")), 0o777|os.ModeSticky))
	listen(t, "real")

	testenv.Root(t)
	for _, dir := range []string{Dir("real"), filepath.Dir(Dir("real"))} {
		testenv.Must(t, os.Chown(dir, nobody, nobody))
		_, err = Listen("real", "unix", "s")
		testenv.WantError(t, err, dir+`" belongs to user 65534`)
	}
}

func TestAnotherUserIsTurnedAwayWhateverThePermissions(t *testing.T) {
	testenv.Root(t)
	base := testenv.RuntimeDirectory(t)
	l := listen(t, "")
	for path := l.Addr().String(); path != filepath.Dir(base); path = filepath.Dir(path) {
		testenv.Must(t, os.Chmod(path, 0o777))
	}
	go func() {
		for conn, err := l.AcceptUnix(); err == nil; conn, err = l.AcceptUnix() {
			_, _ = conn.Write([]byte("welcome"))
			conn.Close()
		}
	}()
	for uid, want := range map[uintptr]string{0: "welcome", nobody: ""} {
		var client sync.WaitGroup
		client.Go(func() {
			runtime.LockOSThread() // the thread, which alone changes user, ends with the goroutine
			if _, _, errno := syscall.RawSyscall(unix.SYS_SETRESUID, uid, uid, 0); errno != 0 {
				t.Error(errno)
			}
			defer syscall.RawSyscall(unix.SYS_SETRESUID, 0, 0, 0) //nolint:errcheck // in case it is the main thread, which stays
			conn, err := dial("unix", l.Addr().String())
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			if got, err := io.ReadAll(conn); err != nil || string(got) != want {
				t.Errorf("user %d read %q, %v; want %q", uid, got, err, want)
			}
		})
		client.Wait()
	}
}

func TestDialNamesTheCause(t *testing.T) {
	testenv.RuntimeDirectory(t)
	_, err := Dial(strings.Repeat("p", 120), 0, "unix", "s")
	testenv.WantError(t, err, "shorter --file-prefix")
	l, err := Listen("", TelemetryNetwork, TelemetryName)
	testenv.Must(t, err)
	defer l.Close()
	_, err = Dial("", 0, "unix", "s")
	testenv.WantError(t, err, "have not opted in")
}

func TestAProgramsSocketsShareANumber(t *testing.T) {
	serve := func(network, name string) string {
		l, err := Listen("", network, name)
		testenv.Must(t, err)
		t.Cleanup(func() { l.Close() })
		return filepath.Base(l.Addr().String())
	}
	if os.Getenv("BE_THE_OTHER_PROGRAM") != "" { // which serves only telemetry
		fmt.Println(serve(TelemetryNetwork, TelemetryName))
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	testenv.RuntimeDirectory(t)
	other := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	other.Env = append(os.Environ(), "BE_THE_OTHER_PROGRAM=1")
	stdin, err1 := other.StdinPipe()
	stdout, err2 := other.StdoutPipe()
	testenv.Must(t, err1, err2, other.Start())
	defer stdin.Close()
	var first string
	_, err := fmt.Fscan(stdout, &first)
	testenv.Must(t, err)

	capture := serve(CaptureNetwork, CaptureName)
	testenv.Must(t, stdin.Close(), other.Wait()) // which frees number 0
	if telemetry := serve(TelemetryNetwork, TelemetryName); first != TelemetryName || capture != CaptureName+":1" || telemetry != TelemetryName+":1" {
		t.Errorf("the first program has %s, and the second %s and %s", first, capture, telemetry)
	}
}
