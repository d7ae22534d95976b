package pcap_test

import (
	"bytes"
	"crypto/md5"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/reframe"
)

// Pieces of records, in hexadecimal.
const (
	udp      = "03e8 03e9 000c 0000 64617461"
	ip4      = "4500 0020 0000 0000 4011 0000 0a000001 0a000002" + udp
	group4   = "4500 0020 0000 0000 4011 0000 0a000001 ef810203" + udp
	ip6      = "60000000 000c 1140 fd000000000000000000000000000001 fd000000000000000000000000000002" + udp
	group6   = "60000000 000c 1140 fd000000000000000000000000000001 ff020000000000000000000001020304" + udp
	madeUp   = "020000000002 020000000001"
	a1, a2   = "0a0000000001", "0a0000000002"
	a3, a4   = "0a0000000003", "0a0000000004"
	snap4    = "aaaa03 000000 0800" + ip4
	station  = "0801 0000" + a1 + a2 + a3 + "0000"
	fromWiFi = a3 + a2 + "0800" + ip4
	frame4   = madeUp + "0800" + ip4
	frame6   = madeUp + "86dd" + ip6
	fcs      = "deadbeef"
)

func zeros(n int) string { return strings.Repeat("00", n) }

func unhex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

// links has records and the frames that they become, or "" for none.
var links = []struct {
	link          uint32
	record, frame string
}{
	{1, frame4, frame4},
	{0, "02000000" + ip4, frame4},
	{0, "0000001e" + ip6, frame6},
	{0, "07000000" + ip4, ""},
	{108, "00000018" + ip6, frame6},
	{101, ip4, frame4},
	{101, group4, "01005e010203 020000000001 0800" + group4},
	{101, group6, "333301020304 020000000001 86dd" + group6},
	{101, "0000", ""},
	{12, ip6, frame6},
	{228, ip4, frame4},
	{229, ip6, frame6},
	{113, "0000 0001 0006" + a1 + "0000 0800" + ip4, "020000000002" + a1 + "0800" + ip4},
	{113, "0001 0001 0006" + a1 + "0000 8100 0005 0800" + ip4, "ffffffffffff" + a1 + "8100 0005 0800" + ip4},
	{113, "0004 fffe 0000" + zeros(8) + "86dd" + ip6, frame6},
	{113, "0000 0001 0006" + a1 + "0000 0004" + snap4, "020000000002" + a1 + "0028" + snap4},
	{113, "0000 0338 0000" + zeros(8) + "0004" + zeros(16), ""}, // netlink
	{276, "0800 0000 00000002 0001 00 06" + a1 + "0000" + ip4, "020000000002" + a1 + "0800" + ip4},
	{239, "02000000 0800 0100 08000100 0500 0a00 00000000 2400 0900" + ip4 + "0800 0b00 00000000", frame4},
	{239, "0a000000 0800 0100 86dd0100 3800 0900" + ip6, frame6},
	{117, "3d02" + zeros(62) + ip4, frame4},
	{109, "02000000" + zeros(8) + ip4, frame4},
	{226, "0102 0000 00000020" + zeros(16) + ip4, frame4},
	{242, zeros(40) + "0800 0000" + ip4, frame4},
	{9, "ff03 0021" + ip4, frame4},
	{9, "57" + ip6, frame6},
	{9, "ff03 c021 0901 0008 00000000", ""}, // LCP
	{50, "0f00 0800" + ip4, frame4},
	{204, "01 ff03 0021" + ip4, frame4},
	{51, "1100 0001 0022 0021" + ip4, madeUp + "8864 1100 0001 0022 0021" + ip4},
	{104, "0f00 86dd" + ip6, frame6},
	{104, "8f00 8035" + zeros(18), ""}, // SLARP
	{107, "1841 03cc" + ip4, frame4},
	{107, "1841 0800" + ip4, frame4},
	{107, "1841 0300 80 000000 0800" + ip4, frame4},
	{100, snap4, frame4},
	{10, "50" + a1 + a2 + snap4, frame4},
	{6, "1040" + a1 + "8a0000000002 0430 0010" + snap4, frame4},
	{105, station + snap4, fromWiFi},
	{105, "8882 0000" + a1 + a2 + a3 + "0000 0000 00000000" + snap4, a1 + a3 + "0800" + ip4},
	{105, "0803 0000" + a1 + a2 + a3 + "0000" + a4 + snap4, a3 + a4 + "0800" + ip4},
	{105, "0841 0000" + a1 + a2 + a3 + "0000" + snap4, ""},     // encrypted
	{105, "8000 0000" + a1 + a2 + a3 + "0000" + zeros(12), ""}, // a beacon
	{127, "0000 0800 00000000" + station + snap4, fromWiFi},
	{127, "0000 1900 03000080 00000000 00000000" + zeros(8) + "30 8801 0000" + a1 + a2 + a3 + "0000 0000 0000" + snap4 + fcs, fromWiFi},
	{119, "44000000 90000000" + zeros(136) + station + snap4, fromWiFi},
	{163, "80211001 00000040" + zeros(56) + station + snap4, fromWiFi},
	{192, "0000 2000 69000000 0200 1400" + zeros(8) + "0100" + zeros(10) + station + snap4 + fcs, fromWiFi},
	{192, "0000 0800 01000000" + frame4, frame4},
	{197, zeros(8) + "8204 004c 0000 0032 0300000000000000 0000" + frame4 + fcs, frame4},
	{220, zeros(64), ""}, // USB
}

// mixed writes a pcapng file with an interface for each of the links.
func mixed(b *bench) {
	file, _ := binary.Append(nil, binary.LittleEndian, []uint32{0x0a0d0d0a, 28, 0x1a2b3c4d, 1, 1<<32 - 1, 1<<32 - 1, 28})
	for i, l := range links {
		record := unhex(l.record)
		n := uint32(len(record))
		record = append(record, make([]byte, -n&3)...)
		length := uint32(32 + len(record))
		file, _ = binary.Append(file, binary.LittleEndian, []uint32{1, 20, l.link, 0, 20, 6, length, uint32(i), 0, 0, n, n})
		file = binary.LittleEndian.AppendUint32(append(file, record...), length)
	}
	b.write("in", file)
}

func TestLinkTypes(t *testing.T) {
	for _, loop := range []string{"0", "1"} {
		b := newBench(t, mbuf.PoolConfig{})
		mixed(b)
		p, burst, skipped := b.open("net_pcap0,rx_pcap=@in,infinite_rx="+loop), make([]mbuf.Buf, 1), uint64(0)
		for _, l := range links {
			got, want := burst[:p.rx.Receive(burst)], unhex(l.frame)
			if len(got) == 0 {
				skipped++
			}
			if len(got) == 0 && len(want) > 0 || len(got) > 0 && (!bytes.Equal(got[0].Bytes(), want) || got[0].WireLen() != len(want)) {
				t.Errorf("link type %d: %s does not become %q", l.link, l.record, l.frame)
			}
			b.cache.Free(got...)
		}
		if s := p.Stats(); s.Drops[ethdev.RxError] != skipped || errors.Is(p.rx.Err(), io.EOF) != (loop == "0") {
			t.Errorf("skipped %d, counted %+v, and ended with %v", skipped, s, p.rx.Err())
		}
	}
}

func TestWiresharkFindsTheSamePackets(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	mixed(b)
	testenv.WantError(t, b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out").echo(), "EOF")
	dissect := func(name string) []string {
		text, err := exec.Command(testenv.Program(t, "tshark", "tshark"), "-n", "-r", b.path(name), "-T", "fields", "-e", "ip.dst", "-e", "ipv6.dst", "-e", "udp.payload").Output()
		testenv.Must(t, err)
		return slices.Collect(strings.Lines(string(text)))
	}
	in, out := dissect("in"), dissect("out")
	for i, l := range links {
		want := "\t\t\n"
		if l.frame != "" {
			want, out = out[0], out[1:]
		}
		if in[i] != want || l.frame != "" && !strings.Contains(want, "64617461") {
			t.Errorf("link type %d: tshark finds %q in %s, and %q in its frame", l.link, in[i], l.record, want)
		}
	}
}

func TestShortAndDamagedRecords(t *testing.T) {
	var framer reframe.Framer
	random := rand.New(rand.NewPCG(1, 2))
	for _, l := range links {
		record, frame := unhex(l.record), unhex(l.frame)
		for n := range record {
			p := capfile.Packet{Data: record[:n:n], WireLen: uint32(len(record)), LinkType: capfile.LinkType(l.link)}
			// Multicast addresses depend on bytes that may be missing, and NFLOG does not say how many are.
			if framer.Frame(&p) && len(p.Data) > 6 && (!bytes.HasPrefix(frame[6:], p.Data[6:]) || int(p.WireLen) != len(frame) && l.link != 239) {
				t.Fatalf("link type %d: %x becomes %x of %d bytes", l.link, record[:n], p.Data, p.WireLen)
			}
			for range 20 {
				p = capfile.Packet{Data: slices.Clip(bytes.Clone(record[:n+1])), LinkType: capfile.LinkType(l.link)}
				if p.Data[random.IntN(n+1)] = byte(random.Uint32()); framer.Frame(&p) && int(p.WireLen) < len(p.Data) {
					t.Fatalf("link type %d: %x has a wire length of %d", l.link, p.Data, p.WireLen)
				}
			}
		}
	}
}

func TestContainers(t *testing.T) {
	editcap := testenv.Program(t, "editcap", "tshark")
	b := newBench(t, mbuf.PoolConfig{})
	b.write("in", capture(60, 61, 1514, 63, 64))
	for format, refusal := range map[string]string{
		"pcap": "", "pcapng": "", "modpcap": "", "nokiapcap": "", "rh6_1pcap": "", "suse6_3pcap": "", "snoop": "",
		"netmon1": "Network Monitor 1", "netmon2": "Network Monitor 2", "ngsniffer": "DOS Sniffer", "ngwsniffer_2_0": "Windows Sniffer",
		"lanalyzer": "LANalyzer", "observer": "Observer", "visual": "Visual Networks", "5views": "5View", "nettl": "nettl", "k12text": "K12",
	} {
		if text, err := exec.Command(editcap, "-F", format, b.path("in"), b.path(format)).CombinedOutput(); err != nil {
			t.Fatalf("editcap -F %s: %v: %s", format, err, text)
		}
		if refusal != "" {
			_, err := b.try("net_pcap0,rx_pcap=@"+format, ethdev.Config{})
			testenv.WantError(t, err, refusal, "editcap -F pcapng")
			continue
		}
		got, want := parse(t, b.path(format)), parse(t, b.path("in"))
		for i := range min(len(got), len(want)) { // some keep only microseconds
			got[i].time, want[i].time = got[i].time[:17], want[i].time[:17]
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s reads as\n%v\nwant\n%v", format, got, want)
		}
	}
}

// Wireshark 4.0 cannot write ERF, so the file is made here.
// The lengths and types of NFLOG's attributes are in the file's byte order.
func TestNFLOGOfABigEndianHost(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	b.write("in", unhex("a1b2c3d4 0002 0004"+zeros(8)+"00040000 000000ef"+zeros(8)+"00000038 00000038"+
		"02000000 0008 0001 08000100 0005 000a 00000000 0024 0009"+ip4))
	testenv.WantError(t, b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out").echo(), "EOF")
	if got := parse(t, b.path("out")); len(got) != 1 || got[0].hash != fmt.Sprintf("%x", md5.Sum(unhex(frame4))) {
		t.Errorf("got %v", got)
	}
	text, err := exec.Command(testenv.Program(t, "tshark", "tshark"), "-n", "-r", b.path("in"), "-T", "fields", "-e", "udp.payload").Output()
	if string(text) != "64617461\n" {
		t.Errorf("tshark finds %q, %v", text, err)
	}
}

func TestERF(t *testing.T) {
	b := newBench(t, mbuf.PoolConfig{})
	const time = "00000080 00f15365"
	b.write("in", unhex(time+"0204 0048 0000 0032 0000"+frame4+fcs+"00000000"+time+"3004 0018 0000 0000"+zeros(8)+time+"1604 0030 0000 0020"+ip4))
	testenv.WantError(t, b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out").echo(), "EOF")
	want := record{true, "1700000000.500000000", "46", "46", fmt.Sprintf("%x", md5.Sum(unhex(frame4)))}
	if got := parse(t, b.path("out")); !slices.Equal(got, []record{want, want}) {
		t.Errorf("got %v, want two of %v", got, want)
	}
	if got := tshark(t, b.path("in")); len(got) != 2 || got[0].time != want.time || got[0].len != "50" || got[1].len != "32" {
		t.Errorf("tshark reads %v", got)
	}
}

func TestCompression(t *testing.T) {
	file := capture(slices.Repeat([]int{1514, 61}, 300)...)
	for _, program := range []string{"gzip", "zstd", "lz4", "bzip2"} {
		t.Run(program, func(t *testing.T) {
			var packed []byte
			for _, half := range [][]byte{file[:1000], file[1000:]} { // as cat joins them
				cmd := exec.Command(testenv.Program(t, program, program), "-c")
				cmd.Stdin = bytes.NewReader(half)
				part, err := cmd.Output()
				testenv.Must(t, err)
				packed = append(packed, part...)
			}
			b := newBench(t, mbuf.PoolConfig{})
			b.write("in", packed)
			testenv.WantError(t, b.open("net_pcap0,rx_pcap=@in,tx_pcap=@out").echo(), "EOF")
			b.wantFile("out", file)

			b.write("short", packed[:len(packed)-30])
			if err := b.open("net_pcap1,rx_pcap=@short,infinite_rx").echo(); !errors.Is(err, capfile.ErrCutOff) {
				t.Errorf("a file that is cut off ends with %v", err)
			}

			b.fifo("pipe")
			p, burst := b.open("net_pcap2,rx_pcap=@pipe,tx_pcap=@piped"), make([]mbuf.Buf, 32)
			pipe, err := os.OpenFile(b.path("pipe"), os.O_WRONLY, 0)
			testenv.Must(t, err)
			for piece := range slices.Chunk(packed, 7) { // the pipe runs dry after each
				_, err := pipe.Write(piece)
				testenv.Must(t, err)
				p.tx.SendOrDrop(burst[:p.rx.Receive(burst)])
			}
			testenv.Must(t, pipe.Close())
			testenv.WantError(t, p.echo(), "EOF")
			b.wantFile("piped", file)
		})
	}
}
