package pcap_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

func TestUnusedNewOutputIsAnEmptyCapture(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	p, err := b.try("net_pcap0,tx_pcap=@out", ethdev.Config{})
	testenv.Must(t, err)
	testenv.Must(t, p.Close())
	b.wantFile("out", capture())
}

func TestFullDevice(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	b.write("in", capture(60, 70, 80))
	p := b.open("net_pcap0,rx_pcap=@in,tx_pcap=/dev/full")
	testenv.WantError(t, p.echo(), "EOF")
	if s, link := p.Stats(), p.Link(); s.TxPackets != 0 || s.Drops[ethdev.TxError] != 3 || link.Up || !strings.Contains(link.Reason, "no space") {
		t.Errorf("got %+v and %+v", s, link)
	}
	if ended, err := p.tx.Err(), p.Close(); !errors.Is(ended, unix.ENOSPC) || !errors.Is(err, unix.ENOSPC) {
		t.Errorf("the queue ended with %v, and Close returned %v", ended, err)
	}
}

// The file size limit stands in for a disk that fills in the middle of a packet.
func TestOutputEndsAtAWholePacket(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	b.write("in", capture(60, 70, 1<<17, 80))
	p := b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out")
	var limit unix.Rlimit
	testenv.Must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &limit))
	testenv.Must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1 << 16, Max: limit.Max}))
	end := p.echo()
	testenv.Must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &limit))
	if s := p.Stats(); !errors.Is(end, io.EOF) || s.TxPackets != 2 || s.TxBytes != 130 || s.TxDropped != 2 {
		t.Errorf("got %+v and %v", s, end)
	}
	testenv.WantError(t, p.Close(), "file too large")
	b.wantFile("out", capture(60, 70))
}

func TestFIFOWaitsForItsReader(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	b.write("in", capture(262144))
	b.fifo("out")
	p := b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out")
	burst := make([]mbuf.Buf, 1)
	if p.rx.Receive(burst) != 1 || p.tx.Send(burst) != 0 || p.Link().Up {
		t.Fatalf("without a reader: %+v, %+v", p.Stats(), p.Link())
	}
	reader, err := os.OpenFile(b.path("out"), os.O_RDONLY|unix.O_NONBLOCK, 0)
	testenv.Must(t, err)
	defer reader.Close()
	if p.tx.Send(burst) != 1 || !p.Link().Up {
		t.Fatalf("with a reader: %+v, %+v", p.Stats(), p.Link())
	}
	closed := make(chan error)
	go func() { closed <- p.Close() }() // with most of the packet still owed
	got, err := io.ReadAll(reader)
	if err = errors.Join(err, <-closed); err != nil || !bytes.Equal(got, capture(262144)) {
		t.Fatalf("read %d bytes: %v", len(got), err)
	}
}

func TestStandardStreams(t *testing.T) {
	if os.Getenv("PCAP_TEST_FILTER") != "" {
		p := newBench(t, mbuf.PoolConfig{}).open("net_pcap0,rx_pcap=-,tx_pcap=-")
		for burst := make([]mbuf.Buf, 32); p.rx.Err() == nil; {
			for left := burst[:p.rx.Receive(burst)]; len(left) > 0; {
				left = left[p.tx.Send(left):]
			}
		}
		testenv.WantError(t, p.rx.Err(), "EOF")
		testenv.Must(t, p.Close())
		return
	}
	file := capture(slices.Repeat([]int{1514, 61}, 500)...)
	filter := exec.Command(os.Args[0], "-test.run=^TestStandardStreams$")
	filter.Env, filter.Stdin = append(os.Environ(), "PCAP_TEST_FILTER=1"), bytes.NewReader(file)
	got, err := filter.Output()
	if errors.Is(err, unix.ENOEXEC) {
		t.Skip("an emulated test cannot run itself")
	}
	if err != nil || !bytes.HasPrefix(got, append(file, "PASS"...)) {
		t.Fatalf("%v: the filter wrote %d bytes of %d, ending %q", err, len(got), len(file), got[max(len(got)-200, 0):])
	}
}

func TestOutputsArePrivate(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	b.write("in", capture(60))
	b.write("old", []byte("old"))
	testenv.Must(t, os.Chmod(b.path("old"), 0o666))
	for _, name := range []string{"old", "new"} {
		p := b.open("net_pcap0,rx_pcap=@in,tx_pcap=@" + name)
		testenv.WantError(t, p.echo(), "EOF")
		testenv.Must(t, p.Close())
		if info, err := os.Stat(b.path(name)); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s is %v, %v", name, info.Mode(), err)
		}
	}
}

func TestInheritedFileIsAppendedTo(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	appendTo := func(path string) string {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		testenv.Must(t, err)
		t.Cleanup(func() { file.Close() })
		return fmt.Sprint("tx_pcap=/dev/fd/", file.Fd())
	}
	for _, path := range outputs(b, 60, 70) {
		once, key := parse(t, path), appendTo(path)
		p := b.open("net_pcap0,rx_pcap=@in," + key)
		_, err := b.try("net_pcap1,"+key, ethdev.Config{})
		testenv.WantError(t, err, "same file")
		testenv.WantError(t, p.echo(), "EOF")
		testenv.Must(t, p.Close())
		if got := parse(t, path); !slices.Equal(got, slices.Concat(once, once)) {
			t.Errorf("%s holds %v", path, got)
		}
	}
	b.write("other", []byte("precious"))
	_, err := b.try("net_pcap0,"+appendTo(b.path("other")), ethdev.Config{})
	testenv.WantError(t, err, "mergecap")
	b.wantFile("other", []byte("precious"))
}

// withHalfAPacketWritten returns a port whose reader has just left.
func withHalfAPacketWritten(t *testing.T) port {
	b := newBench(t, mbuf.PoolConfig{})
	b.write("in", capture(60, 262144))
	reader, err := os.OpenFile(b.fifo("out"), os.O_RDONLY|unix.O_NONBLOCK, 0)
	testenv.Must(t, err)
	_, err = unix.FcntlInt(reader.Fd(), unix.F_SETPIPE_SZ, 64<<10)
	testenv.Must(t, err)
	p := b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out")
	testenv.WantError(t, p.echo(), "EOF")
	if s := p.Stats(); s.TxPackets != 1 || s.TxDropped != 0 {
		t.Errorf("with a full pipe: %+v", s)
	}
	testenv.Must(t, reader.Close())
	return p
}

func TestPacketThatClosingTearsIsCounted(t *testing.T) {
	p := withHalfAPacketWritten(t)
	testenv.WantError(t, p.Close(), "broken pipe")
	p.tx.Release()
	if s := p.Stats(); s.TxPackets != 1 || s.TxDropped != 1 {
		t.Errorf("got %+v", s)
	}
}

func TestPacketThatAPipeTookPartOfIsNotSent(t *testing.T) {
	p := withHalfAPacketWritten(t)
	p.tx.Send(nil)
	if s := p.Stats(); s.TxPackets != 1 || s.TxBytes != 60 || s.TxDropped != 1 || !errors.Is(p.tx.Err(), unix.EPIPE) {
		t.Errorf("without a reader: %+v, %v", s, p.tx.Err())
	}
	testenv.WantError(t, p.Close(), "broken pipe")
}
