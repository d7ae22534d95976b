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
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/pooltest"
	"github.com/gopmd/gopmd/internal/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/pcap"
)

func TestConformance(t *testing.T) {
	b := &bench{TB: t, dir: t.TempDir()}
	there := []string{b.fifo("a0"), b.fifo("a1.pcapng")}
	back := []string{b.fifo("b0.pcapng"), b.fifo("b1")}
	b.write("loop", capture(60, 3000, 100))
	t.Run("FIFOs", func(t *testing.T) {
		ethdevtest.Run(t, ethdevtest.Harness{Queues: 2, Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
			a, err := pcap.Open(rt, pcap.Options{Inputs: back[:config.Queues], Outputs: there[:config.Queues]}, config)
			testenv.Must(t, err)
			b, err = pcap.Open(rt, pcap.Options{Inputs: there[:config.Queues], Outputs: back[:config.Queues]}, config)
			testenv.Must(t, err)
			return a, b
		}})
	})
	t.Run("Files", func(t *testing.T) { // the queues share the output
		ethdevtest.Run(t, ethdevtest.Harness{Queues: 2, Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, _ *ethdev.Port) {
			a, err := pcap.Open(rt, pcap.Options{Inputs: []string{b.path("loop")}, Outputs: []string{b.path("out")}, Loop: true}, config)
			testenv.Must(t, err)
			return a, nil
		}})
	})
}

func TestByteForByte(t *testing.T) {
	for _, sizes := range [][]int{{}, {0, 1, 13, 14, 60, 2047, 2048, 2049, 9000, 65536, 262144, 262143, 64}, slices.Repeat([]int{1514, 61}, 2000)} {
		b := newBench(t, mbuf.PoolConfig{})
		b.write("in", capture(sizes...))
		b.write("out", bytes.Repeat([]byte("old"), 100))
		for _, files := range []string{"rx_pcap=@in,tx_pcap=@between.PCAPNG", "rx_pcap=@between.PCAPNG,tx_pcap=@out"} {
			p := b.open("net_pcap0," + files)
			if err := p.echo(); err != io.EOF || !p.Info().Recorded { //nolint:errorlint // it must be bare
				t.Fatalf("the input ended with %v on %+v", err, p.Info())
			}
			testenv.Must(t, p.Close())
		}
		b.wantFile("out", capture(sizes...))
	}
}

func TestInputFailsAfterWhatIsWhole(t *testing.T) {
	whole := capture(60, 70)
	for want, file := range map[string][]byte{
		"cut off after 204 bytes":               capture(60, 70, 80)[:204],
		"over the limit of 262144":              capture(60, 70, 262145),
		"take 65 buffers, which a pool of 64 c": capture(60, 70, 64*2048+1),
	} {
		for _, loop := range []string{"0", "1"} {
			b := newBench(t, mbuf.PoolConfig{Size: 64})
			b.write("in", file)
			p := b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out,infinite_rx=" + loop)
			testenv.WantError(t, p.echo(), b.path("in"), fmt.Sprint("packet 3 at offset ", len(whole)), want)
			b.wantFile("out", whole) // with the queue still leased
		}
	}
}

func TestSmallPool(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{Size: 16})
	file := capture(slices.Repeat([]int{60, 16 * 2048, 9000}, 20)...)
	b.write("in", file)
	p := b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out")
	if err := p.echo(); !errors.Is(err, io.EOF) || p.Stats().RxNoBuf == 0 {
		t.Fatalf("ended with %v and %+v", err, p.Stats())
	}
	b.wantFile("out", file)

	// A buffer that idles in another cache is as good as missing.
	pooltest.Cache(t, b.cache.Pool()).Free(pooltest.Packet(t, b.cache, nil))
	testenv.WantError(t, b.open("net_pcap1,rx_pcap=@in").echo(), "packet 2", "use a larger pool")
}

func TestLoop(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	b.write("in", capture(60, 70, 80))
	p := b.open("net_pcap0,rx_pcap=@in,infinite_rx=1")
	b.write("in", nil) // it is in memory
	burst := make([]mbuf.Buf, 100)
	if n := p.rx.Receive(burst); n != len(burst) || p.rx.Err() != nil {
		t.Fatalf("received %d, and %v", n, p.rx.Err())
	}
	for i, packet := range burst {
		if packet.Len() != 60+i%3*10 {
			t.Errorf("packet %d has %d bytes", i, packet.Len())
		}
	}
	p.tx.SendOrDrop(burst)
	for i, empty := range [][]byte{nil, capture()} {
		b.write("empty", empty)
		testenv.WantError(t, b.open(fmt.Sprintf("net_pcap_%d,rx_pcap=@empty,infinite_rx", i)).echo(), "EOF")
	}
}

func TestFilePerQueue(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	b.write("in0", capture(60))
	b.write("in1", capture(70, 80))
	p, err := b.try("net_pcap0,rx_pcap=@in0,rx_pcap=@in1,tx_pcap=@out0,tx_pcap=@out1", ethdev.Config{})
	testenv.Must(t, err)
	for queue := range 2 {
		testenv.WantError(t, b.lease(p, queue).echo(), "EOF")
	}
	b.wantFile("out0", capture(60))
	b.wantFile("out1", capture(70, 80))
}

func TestPacketWithoutTimeGetsNow(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	out, before := b.open("net_pcap0,tx_pcap=@out"), time.Now().UnixNano()
	out.tx.SendOrDrop([]mbuf.Buf{pooltest.Packet(t, b.cache, make([]byte, 60))})
	testenv.Must(t, out.Close())
	got := make([]mbuf.Buf, 1)
	if b.open("net_pcap0,rx_pcap=@out").rx.Receive(got) != 1 {
		t.Fatal("the packet was not written")
	}
	if at, _ := got[0].Timestamp(); at < before || at > time.Now().UnixNano() {
		t.Errorf("its time is %v", time.Unix(0, at))
	}
	b.cache.Free(got...)
}

func TestRefusalsHarmNoFile(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	cooked := capture(60)
	cooked[20] = 113
	b.write("cooked", cooked)
	b.write("in", capture(60))
	b.write("old", []byte("precious"))
	b.write("in.gz", []byte{0x1f, 0x8b, 8, 0})
	b.write("huge", nil)
	testenv.Must(t, os.Truncate(b.path("huge"), 1<<30+1))
	testenv.Must(t, os.Link(b.path("in"), b.path("link")))
	b.fifo("fifo")
	for _, c := range []struct {
		args, want string
		config     ethdev.Config
	}{
		{args: "iface=test0", want: "net_af_packet"},
		{args: "tx_iface=test0", want: "net_af_packet"},
		{args: "rx=@in", want: "known keys are: infinite_rx, rx_pcap, tx_pcap"},
		{args: "rx_pcap=", want: "give a file name"},
		{args: "rx_pcap=@missing", want: "no such file"},
		{args: "rx_pcap=@", want: "is a directory"},
		{args: "rx_pcap=@cooked", want: "LINUX_SLL"},
		{args: "rx_pcap=@in.gz", want: "gzip"},
		{args: "rx_pcap=@in,tx_pcap=@link", want: "same file"},
		{args: "tx_pcap=@./new", want: "same file"},
		{args: "tx_pcap=@missing/out", want: "no such file"},
		{args: "infinite_rx=1", want: "nothing to replay"},
		{args: "infinite_rx=1,rx_pcap=@fifo", want: "only regular files"},
		{args: "infinite_rx=1,rx_pcap=@huge", want: "over its limit"},
		{args: "rx_pcap=@in", want: "a queue for each file", config: ethdev.Config{Queues: 1}},
		{args: "rx_pcap=@in", want: "MTU 5", config: ethdev.Config{MTU: 5}},
	} {
		_, err := b.try("net_pcap0,tx_pcap=@old,tx_pcap=@new,"+c.args, c.config)
		testenv.WantError(t, err, c.want)
		b.wantFile("old", []byte("precious"))
		b.wantNoFile("new")
	}
	_, err := b.try("net_pcap0", ethdev.Config{})
	testenv.WantError(t, err, "no file is named")
	for _, keys := range [][2]string{{"rx_pcap", "tx_pcap"}, {"tx_pcap", "rx_pcap"}, {"tx_pcap", "tx_pcap"}} {
		first, err := b.try("net_pcap0,"+keys[0]+"=@in", ethdev.Config{})
		testenv.Must(t, err)
		_, err = b.try("net_pcap1,"+keys[1]+"=@link", ethdev.Config{})
		testenv.WantError(t, err, "same file")
		testenv.Must(t, first.Close())
	}
	b.wantFile("in", capture(60))
}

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
	if err := p.Close(); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("Close returned %v", err)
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
		p := newBench(t, mbuf.PoolConfig{}).open("net_pcap0,rx_pcap=/dev/stdin,tx_pcap=/dev/stdout")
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

func BenchmarkEcho(b *testing.B) {
	for name, args := range map[string]string{"replay": "", "replay and write": ",tx_pcap=/dev/null"} {
		b.Run(name, func(b *testing.B) {
			bench := newBench(b, mbuf.PoolConfig{})
			bench.write("in", capture(slices.Repeat([]int{64}, 512)...))
			p := bench.open("net_pcap0,rx_pcap=@in,infinite_rx=1" + args)
			for burst := make([]mbuf.Buf, 32); b.Loop(); {
				p.tx.SendOrDrop(burst[:p.rx.Receive(burst)])
			}
			b.ReportMetric(float64(p.Stats().TxPackets)/b.Elapsed().Seconds()/1e6, "Mpps")
		})
	}
}
