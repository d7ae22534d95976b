package pcap_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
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
		"another pcap file starts here":         append(capture(60, 70), capture(80)...),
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

// Short packets take the fast way, and one that needs a chain the general way.
func TestLoopKeepsTimesAndLengths(t *testing.T) {
	for _, sizes := range [][]int{{60, 70, 2048}, {60, 70, 2049}} {
		b := newBench(t, mbuf.PoolConfig{})
		file := capture(sizes...)
		b.write("in", file)
		p := b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out,infinite_rx=1")
		for burst := make([]mbuf.Buf, 2); p.Stats().RxPackets < 12; {
			p.tx.SendOrDrop(burst[:p.rx.Receive(burst)])
		}
		b.wantFile("out", append(file[:24:24], bytes.Repeat(file[24:], 4)...))
	}
}

func TestKeys(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	b.write("in", capture(60))
	for value, loops := range map[string]bool{"": true, "=": true, "=1": true, "=2": true, "=01": true, "=+1": true, "=Yes": true, "=0": false, "=00": false, "=-1": false} {
		p, burst := b.open("eth_pcap0,rx_pcap=@in,infinite_rx"+value), make([]mbuf.Buf, 2)
		p.tx.SendOrDrop(burst[:p.rx.Receive(burst)])
		if (p.rx.Err() == nil) != loops {
			t.Errorf("infinite_rx%s ends with %v", value, p.rx.Err())
		}
		testenv.Must(t, p.Close())
	}
	p := b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out,eof=1,snaplen=20")
	if before := p.Link(); !before.Up || !errors.Is(p.echo(), io.EOF) || p.Link().Up {
		t.Errorf("the link was %+v and is %+v", before, p.Link())
	}
	if got := parse(t, b.path("out")); len(got) != 1 || got[0].len != "20" || got[0].wireLen != "60" {
		t.Errorf("snaplen left %v", got)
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
	b.write("netmon", []byte("GMBU\x00\x02"))
	b.write("in", capture(60))
	b.write("old", []byte("precious"))
	b.write("in.xz", []byte("\xfd7zXZ\x00"))
	testenv.Must(t, os.Link(b.path("in"), b.path("link")))
	b.fifo("fifo")
	for _, c := range []struct {
		args, want string
		config     ethdev.Config
	}{
		{args: "iface=test0", want: "net_af_packet"},
		{args: "tx_iface=test0", want: "net_af_packet"},
		{args: "rx=@in", want: "known keys are: eof, infinite_rx, rx_pcap, snaplen, tx_pcap"},
		{args: "rx_pcap=", want: "give a file name"},
		{args: "rx_pcap=@missing", want: "no such file"},
		{args: "rx_pcap=@", want: "is a directory"},
		{args: "rx_pcap=@netmon", want: "Network Monitor 2 capture: convert it with editcap"},
		{args: "rx_pcap=@in.xz", want: "xz -d"},
		{args: "rx_pcap=@in,tx_pcap=@link", want: "same file"},
		{args: "tx_pcap=@./new", want: "same file"},
		{args: "tx_pcap=@missing/out", want: "no such file"},
		{args: "infinite_rx=1", want: "nothing to replay"},
		{args: "infinite_rx=1,rx_pcap=@fifo", want: "only regular files"},
		{args: "infinite_rx=1,eof=1,rx_pcap=@in", want: "an input that ends"},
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

func TestFilesKeepTheirPlaceWhileStoppedOrDown(t *testing.T) {
	b, file := newBench(t, mbuf.PoolConfig{}), capture(60, 70, 80, 90)
	b.write("in", file)
	p, one := b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out"), make([]mbuf.Buf, 1)
	p.tx.SendOrDrop(one[:p.rx.Receive(one)])
	if testenv.Must(t, p.SetLinkUp(false)); p.rx.Receive(one) != 0 || p.rx.Err() != nil {
		t.Fatalf("with the link down, the input went on or ended with %v", p.rx.Err())
	}
	p.rx.Release()
	p.tx.Release()
	testenv.Must(t, p.SetLinkUp(true), p.Stop(), p.Start(t.Context(), ethdev.QueueConfig{Queues: 2}))
	if err := b.lease(p.Port, 0).echo(); !errors.Is(err, io.EOF) || p.Stats().TxPackets != 4 {
		t.Errorf("the input ended with %v, and the counts are %+v", err, p.Stats())
	}
	testenv.Must(t, p.Close())
	b.wantFile("out", file)
}
