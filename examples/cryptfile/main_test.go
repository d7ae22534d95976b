package main

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_CRYPTFILE") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

const key = "27182818284590452353602874713526\r\n31415926535897932384626433832795\r\n"

type folder struct {
	*testing.T
	path string
}

func newFolder(t *testing.T, in []byte) folder {
	f := folder{t, t.TempDir()}
	f.write("key", []byte(key))
	f.write("in", in)
	return f
}

func (f folder) write(name string, data []byte) {
	if err := os.WriteFile(filepath.Join(f.path, name), data, 0o600); err != nil {
		f.Fatal(err)
	}
}

func (f folder) read(name string) []byte {
	data, _ := os.ReadFile(filepath.Join(f.path, name))
	return data
}

func (f folder) files() int {
	entries, _ := os.ReadDir(f.path)
	return len(entries)
}

func (f folder) command(line string) *exec.Cmd {
	self, _ := os.Executable()
	cmd := exec.CommandContext(f.Context(), self, strings.Fields("--no-huge "+line)...)
	cmd.Dir, cmd.Env = f.path, append(os.Environ(), "RUN_CRYPTFILE=1")
	return cmd
}

func (f folder) run(line string) (status int, output string) {
	cmd := f.command(line)
	text, _ := cmd.CombinedOutput()
	return cmd.ProcessState.ExitCode(), string(text)
}

// Vectors 4 and 5 of IEEE 1619 are units 0 and 1, and the second encrypts the first.
func TestIEEE1619(t *testing.T) {
	unit := make([]byte, 512)
	for i := range unit {
		unit[i] = byte(i)
	}
	f := newFolder(t, unit)
	f.run("-- --key-file key --unit 512 in out")
	f.write("in", append(unit, f.read("out")...))
	f.run("-- --key-file key --unit 512 in out")
	if got := hex.EncodeToString(f.read("out")); len(got) != 2048 || got[:16] != "27a7479befa1d476" || got[1024:1040] != "264d3ca8512194fe" {
		t.Error(got)
	}
}

func TestDevicesUndoEachOther(t *testing.T) {
	plain := bytes.Repeat([]byte("sixteen bytes.\r\n"), 256*(batch+3))
	f := newFolder(t, plain)
	for profile, unit := range map[string]string{"cx6dx": "512", "ro-only": "4096"} {
		status, output := f.run("-- --key-file key --unit " + unit + " in out")
		if status != 0 || !strings.Contains(output, "driver=crypto_soft\n") || bytes.Contains(f.read("out"), plain[:16]) {
			t.Fatal(status, output)
		}
		status, output = f.run("--sim mlx5,profile=" + profile + " -- --key-file key --unit " + unit + " --decrypt out out")
		if status != 0 || !strings.Contains(output, "driver=crypto_mlx5\n") || !bytes.Equal(f.read("out"), plain) {
			t.Fatal(status, output)
		}
	}
}

func TestFailuresLeaveTheOutputAlone(t *testing.T) {
	f := newFolder(t, make([]byte, 1024))
	f.write("out", []byte("old"))
	f.write("short", []byte(key[:32]))
	for line, want := range map[string]string{
		"-- --key-file key --unit 4096 in out":                                     "1 not a multiple of the 4096-byte",
		"-- --key-file key --unit 512 . out":                                       "1 is a directory",
		"-- --key-file key --unit 512 in key":                                      "1 is the key file",
		"-- --key-file key --unit 512 in .":                                        "1 not a regular file",
		"-- --key-file short --unit 512 in out":                                    "1 has 16 bytes",
		"-- --key-file " + key[:32] + " --unit 512 in out":                         "1 may be the key",
		"-- --key-file key --unit 512 " + key[:32] + " out":                        "1 no such file",
		"-- --key-file key --unit 512 " + key[:20] + "+w== out":                    "1 no such file",
		"-- --key-file key --unit " + key[:32] + " in out":                         "2 --unit",
		"-- -k" + key[:32] + " --unit 512 in out":                                  "2 unknown shorthand",
		"--vdev crypto_soft0,kek_file=short -- --key-file key --unit 512 in short": "1 is the key file",
		"--sim mlx5,profile=cx5 -- --key-file key --unit 512 in out":               "1 no crypto engine",
		"--sim mlx5,profile=bf3,algo=gcm -- --key-file key --unit 512 in out":      "1 no engine for AES-XTS",
		"-- --key-file key --unit 520 in out":                                      "2 512 or 4096",
		"-- --key-file key --unit 512 in":                                          "2 IN and OUT",
	} {
		status, output := f.run(line)
		if fmt.Sprint(status) != want[:1] || !strings.Contains(output, want[2:]) || strings.Contains(output, key[:8]) {
			t.Errorf("%s: status %d with %q, want %s", line, status, output, want)
		}
		if string(f.read("out")) != "old" || f.files() != 4 {
			t.Fatalf("%s changed the folder", line)
		}
	}
}

func TestStoppingHalfWayLeavesNothing(t *testing.T) {
	for _, interrupt := range []bool{false, true} {
		f := newFolder(t, nil)
		cmd := f.command("-- --key-file key --unit 512 /dev/stdin out")
		in, _ := cmd.StdinPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		_, _ = in.Write(make([]byte, 512*batch+100)) // a failure shows below
		testenv.Eventually(t, "the output is begun", func() bool { return f.files() == 3 })
		if interrupt {
			_ = cmd.Process.Signal(os.Interrupt)
		} else {
			in.Close()
		}
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 || f.files() != 2 {
			t.Errorf("ended with %v, leaving %d files", err, f.files())
		}
	}
}

func TestProgressBarOnATerminal(t *testing.T) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		testenv.Missing(t, "needs pseudo-terminals: mount /dev/pts")
	}
	defer screen.Close()
	_ = unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0) // a failure shows below
	number, _ := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	cmd := newFolder(t, make([]byte, 1<<20)).command("-- --key-file key --unit 4096 in out")
	cmd.Stderr = terminal
	err = cmd.Run()
	terminal.Close()
	if shown, _ := io.ReadAll(screen); err != nil || !bytes.Contains(shown, []byte("####] 100% 1.0 MiB")) {
		t.Errorf("%v, showing %q", err, shown)
	}
}
