package tool

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

// redirected is start with the program's outputs sent elsewhere. Nil ones are recorded.
func redirected(t *testing.T, stdout, stderr io.Writer, line string, more ...string) *process {
	cmd := exec.Command(testprog.Build(t, "cmd/gopmd"), append(strings.Fields(line), more...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = t.TempDir(), stdout, stderr
	return &process{testprog.Start(t, nil, cmd), t}
}

func pipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	t.Cleanup(func() { _ = errors.Join(reader.Close(), writer.Close()) }) // the test may have closed one
	return reader, writer
}

// blocked returns a full pipe that nothing reads.
func blocked(t *testing.T) *os.File {
	_, writer := pipe(t)
	size, err := unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0)
	testenv.Must(t, err)
	_, err = writer.Write(make([]byte, size))
	testenv.Must(t, err)
	return writer
}

func TestBlockedOutputsDoNotHoldUpTheEnd(t *testing.T) {
	const null = "fwd --no-huge --json --vdev net_null0,no-rx=1 --idle=sleep --stats-period=10ms "
	messages := redirected(t, nil, blocked(t), null+"--duration=50ms")
	results := redirected(t, blocked(t), nil, null+"--duration=50ms")
	demo := redirected(t, blocked(t), nil, "demo --no-huge --duration=0")
	both := blocked(t)
	signalled := redirected(t, both, both, null+"--file-prefix=blocked")
	testenv.Eventually(t, "the program runs", func() bool { return start(t, "top --file-prefix=blocked --interval=10ms --count=1").Wait() == 0 })
	testenv.Eventually(t, "signals end it", func() bool { return signalled.Cmd.Process.Signal(syscall.SIGINT) != nil })
	signalled.expect(1)
	messages.expect(0).report()
	results.Expect(1, "nothing read them")
	demo.Expect(1, "nothing read them")
}

func TestCommandsWhoseReaderHasLeft(t *testing.T) {
	reader, gone := pipe(t)
	testenv.Must(t, reader.Close())
	redirected(t, gone, nil, "demo --no-huge --duration=0").Expect(1, "broken pipe")
	p := redirected(t, nil, gone, "fwd --no-huge --json --vdev net_null0,no-rx=1 --idle=sleep --stats-period=10ms --file-prefix=left")
	testenv.Eventually(t, "the program runs", func() bool { return start(t, "top --file-prefix=left --interval=10ms --count=1").Wait() == 0 })
	if top := redirected(t, gone, nil, "top --file-prefix=left --interval=10ms"); top.Wait() == 0 {
		t.Error("top ended well")
	}
	p.signal(syscall.SIGINT).expect(0).report()
}

func TestForwarderEndsWithItsLastOutput(t *testing.T) {
	for _, devices := range []string{"--forward-mode=txonly", "--vdev net_null0", "--vdev net_null0 --idle=sleep"} {
		reader, writer := pipe(t)
		p := redirected(t, writer, nil, "fwd --no-huge --vdev net_pcap0,tx_pcap=/dev/stdout "+devices)
		testenv.Must(t, reader.SetReadDeadline(time.Now().Add(testenv.Patience)))
		_, err := io.ReadFull(reader, make([]byte, 1000))
		testenv.Must(t, err, reader.Close())
		p.Expect(1, "a stream has failed", "broken pipe", "Ran for")
	}
}

func TestReportKeepsOutOfPackets(t *testing.T) {
	frames := numbered(10)
	device := "net_pcap0,rx_pcap=" + captest.Write(t, frames...) + ",tx_pcap="
	for _, name := range []string{"-", "/dev/stdout", "/dev/fd/1", ""} {
		file, err := os.Create(filepath.Join(t.TempDir(), "out.pcap"))
		testenv.Must(t, err)
		if name == "" {
			name = file.Name()
		}
		redirected(t, file, nil, "fwd --no-huge --vdev", device+name).Expect(0, "Ran for")
		captest.Equal(t, captest.Read(t, file.Name()), frames)
		redirected(t, file, file, "fwd --no-huge --vdev", device+name).expect(2)
		testenv.Must(t, file.Close())
	}
}

func TestNullPortPassesOnNoOtherPacket(t *testing.T) {
	private := bytes.Repeat([]byte{0xff}, 1000)
	out := outputFile(t)
	fwd(t, "--nb-cores=1 --burst=1", "net_pcap0,rx_pcap="+captest.Write(t, private, private, private)+",tx_pcap="+out, "net_null0,size=100").expect(0)
	frames := captest.Read(t, out)
	if len(frames) == 0 || slices.ContainsFunc(frames, func(frame []byte) bool { return !bytes.Equal(frame, make([]byte, 100)) }) {
		t.Errorf("of %d frames, some hold more than zeros", len(frames))
	}
}

func TestMlx5SendsLongGeneratedFrames(t *testing.T) {
	if !barrier.HasDMA || !barrier.HasMMIO {
		t.Skip("this architecture cannot drive PCI devices")
	}
	p := fwd(t, "--sim mlx5,loopback=1 --forward-mode=flowgen --txpkts=1000 --stats-period=10ms")
	testenv.Eventually(t, "frames come back", func() bool { return regexp.MustCompile(` rx +[1-9]`).MatchString(p.Stderr()) })
	start(t, "top --interval=10ms --count=1").Expect(0, "generated")
	if r := p.signal(syscall.SIGINT).expect(0).report().Ports[0]; r.TxDropped != 0 || r.RxBytes != 1000*r.RxPackets {
		t.Errorf("counters %+v", r)
	}
}

func TestFailedOutputIsReportedOnce(t *testing.T) {
	p := redirected(t, nil, nil, "fwd --no-huge --log-level=off --vdev net_pcap0,tx_pcap=/dev/full -- --forward-mode=txonly")
	if p.Expect(1); strings.Count(p.Stderr(), "no space") != 1 {
		t.Error(p.Stderr())
	}
}
