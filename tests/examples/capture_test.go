package examples

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/pcap"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
	"github.com/gopmd/gopmd/telemetry/capture"
)

// captureRig is a program whose port receives what it sends, and a way to run
// gopmd beside it.
type captureRig struct {
	*testing.T
	rt    *eal.Runtime
	port  *ethdev.Port
	gopmd string
	file  string
}

func newCaptureRig(t *testing.T) captureRig {
	dir, err := os.MkdirTemp("", "run")
	testenv.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	t.Setenv("RUNTIME_DIRECTORY", dir)
	rt := porttest.Runtime(t)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 256, DataRoom: 512})
	testenv.Must(t, err)
	_, err = capture.Serve(rt, capture.Config{BufferSize: 1 << 20})
	testenv.Must(t, err)
	port, err := ringnet.Open(rt, ringnet.Options{Name: "loop"}, ethdev.Config{Pool: pool})
	testenv.Must(t, err)
	return captureRig{t, rt, port, testprog.Build(t, "cmd/gopmd"), filepath.Join(dir, "out.pcapng")}
}

// capture starts gopmd capture, with out as its standard output unless that is nil.
func (r captureRig) capture(out *os.File, args ...string) *testprog.Process {
	cmd := exec.Command(r.gopmd, append([]string{"capture"}, args...)...)
	if out != nil {
		cmd.Stdout = out
		defer out.Close()
	}
	return testprog.Start(r, nil, cmd)
}

// loop sends and receives frames of those lengths, whose last bytes spell "end".
func (r captureRig) loop(lengths ...int) {
	cache := r.port.Pool().NewCache()
	defer cache.Close()
	rx, err := r.port.LeaseRx(0, cache)
	testenv.Must(r, err)
	defer rx.Release()
	tx, err := r.port.LeaseTx(0, cache)
	testenv.Must(r, err)
	defer tx.Release()
	for _, n := range lengths {
		frame := make([]byte, n)
		copy(frame, "\x02\x00\x00\x00\x00\x01\x02\x00\x00\x00\x00\x02\x88\xb5")
		copy(frame[n-3:], "end")
		burst := []mbuf.Buf{pooltest.Packet(r, cache, frame)}
		if tx.Send(burst) != 1 || rx.Receive(burst) != 1 {
			r.Fatal("a frame was not forwarded")
		}
		cache.Free(burst...)
	}
}

func (r captureRig) tshark(in *os.File, line string, more ...string) *testprog.Process {
	cmd := exec.Command(testenv.Program(r, "tshark", "tshark"), append(strings.Fields("-n -T fields -E separator=, "+line), more...)...)
	if in != nil {
		cmd.Stdin = in
		defer in.Close()
	}
	return testprog.Start(r, nil, cmd)
}

func (r captureRig) pipe() (in, out *os.File) {
	in, out, err := os.Pipe()
	testenv.Must(r, err)
	r.Cleanup(func() { in.Close() })
	return in, out
}

const captureFields = " -e frame.interface_name -e frame.packet_flags_direction -e frame.len -e frame.cap_len"

func TestCaptureToAFile(t *testing.T) {
	r := newCaptureRig(t)
	testenv.Must(t, os.WriteFile(r.file, make([]byte, 1<<20), 0o644))
	began := time.Now()
	p := r.capture(nil, "loop", "-w", r.file).Await("capturing on")
	r.loop(60, 1400) // the second has three segments
	p.Stop().Expect(0, "4 captured, 0 dropped")

	got := r.tshark(nil, "-r "+r.file+captureFields, "-Y", `frame[-3:] == "end"`).Expect(0).Stdout()
	if want := "loop,0x00000002,60,60\nloop,0x00000001,60,60\nloop,0x00000002,1400,1400\nloop,0x00000001,1400,1400\n"; got != want {
		t.Errorf("tshark read\n%swant\n%s", got, want)
	}
	previous := began.UnixNano() - int64(time.Millisecond)
	for stamp := range strings.FieldsSeq(r.tshark(nil, "-e frame.time_epoch -r "+r.file).Expect(0).Stdout()) {
		at, _ := strconv.ParseInt(strings.Replace(stamp, ".", "", 1), 10, 64)
		if at < previous || at > time.Now().UnixNano() {
			t.Errorf("a packet of %s follows %d", stamp, previous)
		}
		previous = at
	}
	if info, err := os.Stat(r.file); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
}

func TestCaptureToTshark(t *testing.T) {
	for _, source := range []string{"-r", "-i"} {
		t.Run(source, func(t *testing.T) {
			if source == "-i" {
				testenv.Root(t) // Debian lets no one else run dumpcap
			}
			r := newCaptureRig(t)
			in, out := r.pipe()
			tshark := r.tshark(in, source+" - -l"+captureFields)
			p := r.capture(out, "-Q", "in", "-s", "100").Await("capturing on")
			r.loop(1400)
			tshark.Await("loop,0x00000001,1400,100\n") // with nothing behind it to push it out
			testenv.Must(t, r.rt.Close())
			p.Expect(0, "1 captured, 0 dropped")
			tshark.Expect(0)
		})
	}
}

func TestCaptureWithAStalledReader(t *testing.T) {
	const frames = 20000
	r := newCaptureRig(t)
	p := r.capture(nil, "--direction=out", "-w", r.file).Await("capturing on").Signal(syscall.SIGSTOP)
	for range frames {
		r.loop(1000)
	}
	testenv.Must(t, r.rt.Close())
	p.Signal(syscall.SIGCONT).Expect(0)

	var captured, dropped int
	_, err := fmt.Sscanf(p.Stderr(), "capturing on \"loop\"\n%d captured, %d dropped", &captured, &dropped)
	if err != nil || captured+dropped != frames || dropped == 0 {
		t.Fatalf("%d captured and %d dropped of %d: %v", captured, dropped, frames, err)
	}
	if got := strings.Count(r.tshark(nil, "-e frame.len -r "+r.file).Expect(0).Stdout(), "1000\n"); got != captured {
		t.Errorf("tshark read %d packets of %d", got, captured)
	}
	// As a file format, rather than a capture, pcapng shows its statistics block.
	blocks := r.tshark(nil, "-e pcapng.options.option.data.interface.dropped -r "+r.file, "-X", "read_format:MIME Files Format").Expect(0).Stdout()
	if !regexp.MustCompile(fmt.Sprintf(`\b%d\b`, dropped)).MatchString(blocks) {
		t.Errorf("the statistics say %q dropped, want %d", blocks, dropped)
	}
}

func TestCaptureEnds(t *testing.T) {
	r := newCaptureRig(t)
	r.capture(nil, "--duration", "50ms").Expect(0, "0 captured, 0 dropped")

	p := r.capture(nil, "-c", "3").Await("capturing on")
	r.loop(60, 60, 60)
	p.Expect(0, "3 captured, 0 dropped")

	in, out := r.pipe()
	p = r.capture(out)
	_, err := in.Read(make([]byte, 4096))
	testenv.Must(t, err, in.Close())
	p.Expect(0, "0 captured, 0 dropped")

	p = r.capture(nil).Await("capturing on")
	testenv.Must(t, r.port.Close())
	p.Expect(0, "0 captured, 0 dropped")
}

func TestCaptureToANamedPipe(t *testing.T) {
	r := newCaptureRig(t)
	testenv.Must(t, syscall.Mkfifo(r.file, 0o600))
	waiting := r.capture(nil, "-w", r.file).Await("waiting for a reader")
	r.capture(nil, "--duration", "10ms").Expect(0) // the port is still free
	waiting.Signal(syscall.SIGINT).Expect(0)

	const frames, size = 200, 1000 // more than a pipe holds
	p := r.capture(nil, "-w", r.file, "-Q", "in", "-c", strconv.Itoa(frames)).Await("waiting for a reader")
	in, err := os.Open(r.file)
	testenv.Must(t, err)
	defer in.Close()
	p.Await("capturing on")
	r.loop(slices.Repeat([]int{size}, frames)...)
	data, err := io.ReadAll(in)
	if p.Expect(0, "200 captured, 0 dropped"); err != nil || len(data) < frames*size {
		t.Errorf("read %d bytes: %v", len(data), err)
	}
}

func TestCaptureFailuresKeepTheFile(t *testing.T) {
	r := newCaptureRig(t)
	testenv.Must(t, os.WriteFile(r.file, []byte("precious"), 0o600))
	r.capture(nil, "-w", r.file, "--file-prefix", "absent").Expect(1, "no program listens")
	r.capture(nil, "-w", r.file, "7").Expect(1, `no port "7"`, `0 "loop"`)
	r.capture(nil, "-w", r.file, "-Q", "up").Expect(2, "in, out or inout")
	r.capture(nil, "-w", r.file, "-s", "-1").Expect(2, "whole number")
	r.capture(nil, "-w", r.file, "loop", "udp", "prot").Expect(2, `not "prot"`)
	if got, _ := os.ReadFile(r.file); string(got) != "precious" {
		t.Errorf("the file holds %q", got)
	}
	r.capture(nil, "-w", "").Expect(2, "give a file")
	r.capture(nil, "-w", "/dev/full").Expect(1, "no space")

	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		testenv.Missing(t, "a pseudo-terminal: mount devpts")
	}
	r.capture(terminal).Expect(2, "not for a terminal")
}

func TestCaptureSparesFilesInUse(t *testing.T) {
	r := newCaptureRig(t)
	r.capture(nil, "--duration", "10ms", "-w", r.file).Expect(0)
	before, err := os.ReadFile(r.file)
	testenv.Must(t, err)
	for _, o := range []pcap.Options{{Inputs: []string{r.file}}, {Outputs: []string{r.file}}} {
		port, err := pcap.Open(r.rt, o, ethdev.Config{Pool: r.port.Pool()})
		testenv.Must(t, err)
		r.capture(nil, "loop", "-w", r.file).Expect(1, "using the same file")
		testenv.Must(t, port.Close())
	}
	appended, err := os.OpenFile(r.file, os.O_WRONLY|os.O_APPEND, 0)
	testenv.Must(t, err)
	r.capture(appended, "--duration", "10ms", "-w", "/dev/stdout").Expect(0)
	if after, _ := os.ReadFile(r.file); len(after) != 2*len(before) || !bytes.HasPrefix(after, before) {
		t.Errorf("a file of %d bytes became one of %d", len(before), len(after))
	}
}

// The file size limit stands in for a disk that fills in the middle of a packet.
func TestCaptureOnAFullDisk(t *testing.T) {
	r := newCaptureRig(t)
	p := testprog.Start(t, nil, exec.Command("sh", "-c", `ulimit -f 20; exec "$@"`, "sh", r.gopmd, "capture", "-Q", "in", "-w", r.file)).Await("capturing on")
	r.loop(slices.Repeat([]int{1000}, 100)...)
	p.Expect(1, "file too large")
	whole := strings.Count(r.tshark(nil, "-e frame.len -r "+r.file).Expect(0).Stdout(), "1000\n")
	if whole == 0 || !strings.Contains(p.Stderr(), fmt.Sprintf("\n%d captured", whole)) {
		t.Errorf("the file has %d packets, after %q", whole, p.Stderr())
	}
}

func TestCaptureOfAStoppedProgram(t *testing.T) {
	r := newCaptureRig(t)
	fwd := start(t, nil, "cmd/gopmd", "fwd --no-huge --file-prefix fwd --vdev net_ring0 -- --nb-cores=1 --idle=sleep --stats-period=100ms").Await("net_ring0")
	running := r.capture(nil, "--file-prefix", "fwd", "-w", r.file).Await("capturing on")
	defer fwd.Signal(syscall.SIGSTOP).Kill()
	testenv.Eventually(t, "every thread has stopped", func() bool {
		var info unix.Siginfo
		return unix.Waitid(unix.P_ALL, 0, &info, unix.WSTOPPED|unix.WNOHANG, nil) == nil && info.Signo != 0
	})
	late := r.capture(nil, "--file-prefix", "fwd", "--duration", "10ms")
	running.Signal(syscall.SIGINT).Expect(1, "0 captured", "is it stopped?")
	late.Expect(1, "waited 3s")
	r.tshark(nil, "-e frame.len -r "+r.file).Expect(0)
}

func TestCaptureOfFwd(t *testing.T) {
	r := newCaptureRig(t)
	fwd := start(t, nil, "cmd/gopmd", "fwd --no-huge --file-prefix fwd --vdev net_null0 -- --nb-cores=1 --duration=60 --stats-period=10ms").Await("net_null0")
	r.capture(nil, "--file-prefix", "fwd", "-c", "100", "-w", r.file).Expect(0, "100 captured, 0 dropped")

	p := r.capture(nil, "--file-prefix", "fwd", "-w", os.DevNull).Await("capturing on")
	fwd.Kill()
	p.Expect(1, "captured", "ended without closing")
	if got := r.tshark(nil, "-e frame.len -r "+r.file).Expect(0).Stdout(); got != strings.Repeat("64\n", 100) {
		t.Errorf("tshark read %q", got)
	}
}
