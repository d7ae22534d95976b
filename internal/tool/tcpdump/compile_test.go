package tcpdump

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/gopmd/gopmd/internal/monitor/cbpf"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// terms are compared with tcpdump alone, and in random combinations.
var terms = regexp.MustCompile("; |\n").Split(`ip; ip6; arp; rarp; tcp; udp; sctp; icmp; icmp6; igmp; esp; vlan; vlan 7; broadcast; multicast
ip multicast; ip6 multicast; host 10.0.0.1; src 10.0.0.2; dst host 192.0.2.9; src and dst net 10.0.0.0/8; ip host 10.0.0.1; arp host 10.0.0.2
net 10; net 192.0.2; net 10.0.0.0 mask 255.255.255.254; host 2001:db8::1; src net 2001:db8::/32; dst net ff00::/8; host 10.0.0.1 or 10.0.0.2
ether host 02:00:00:00:00:01; ether src 2:0:0:0:0:2; ether dst ff:ff:ff:ff:ff:ff; ether proto 0x88b5; ether proto \arp; ether proto \ip6
port 53; udp port 53; tcp dst port 80; src port 22; src and dst port 53; portrange 50-100; udp src portrange 1000-65535; port 53 or 80
port domain; port ssh; tcp port http or 22; src port ntp; ip proto 47; ip6 proto 17; proto 6; ip proto \udp; proto gre; ip6 proto \tcp
less 70; greater 100; len = 90; len - 14 != ip[2:2]; ether[0] & 1 != 0; ip[0] & 0xf > 5; ip[6:2] & 0x3fff != 0; ip[8] < 100; ip6[6] = 44
tcp[tcpflags] & (tcp-syn|tcp-fin) != 0; tcp[13] & 0x12 == 2; udp[8:4] > 0x7fffffff; icmp[icmptype] = icmp-echo; icmp6[icmp6type] = icmp6-neighborsolicit
tcp[((tcp[12] & 0xf0) >> 2):2] >= 0x8000; ip[2:2] - ((ip[0]&0xf)<<2) * 2 > 20; ether[40] % 3 = 1; ether[41] ^ ether[42] <= 99; ether[43] / (ether[44] & 3) > 40
-ether[45] > 0xffffff80; ether[46] << (ether[19] & 31) > 999; ether[46:4] >> (ether[19] & 31) > ether[48]; (ether[49] | ether[50]) + ether[51] * ether[52] > 9999; ether[88:2] > 9
host (10.0.0.1 or 192.0.2.9); port not 53; port 53 or not 80 and (22 or 123); port 22 or (host 10.0.0.1) or 80; port ssh or 53; port http or domain; dst or src port 0x50; portrange 100-50; port 065
ether src 0200.0000.0001; link[0] = 2; ether multicast; net 0.0.0.0/0; net ::/0; net 10.0/16; ip6 net 2001:db8::2/127; sctp port 22; sctp[1] = 53; arp[7] = 1; igmp[0]=0
ether[40] + ether[41] % 7 + 1 > 99; ether[40] * 3 ^ 5 | 64 < 300; 100 < ip[8]; tcp[0] = udp[0] or arp; len - ip[2:2] = 14; ip[8] > tcp[13]; ether[ip[0] & 15] = 1; ip[2:2]-20>60
tcp port 80 and (((ip[2:2] - ((ip[0]&0xf)<<2)) - ((tcp[12]&0xf0)>>2)) != 0); tcp[tcpflags]&(tcp-rst|tcp-ack)==(tcp-rst|tcp-ack); not (not (udp)); (ip[0] & 15) > 5; vlan 8 or vlan 9
udp port 53 and not host 10.0.0.1; tcp or udp and port 53; not tcp && ! udp || arp; vlan and udp port 53; vlan and vlan and ip; udp or vlan and udp`, -1)

var combinations = flag.Int("combinations", 100, "how many random filters to compare with tcpdump")

// frames returns traffic whose fields come from small sets, so that each term matches some of it.
func frames(random *rand.Rand) (all [][]byte) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	noise := func(n int) string { return string(pooltest.Noise(random.IntN(1<<30), n)) }
	mac := func() string {
		return pick("\x02\x00\x00\x00\x00\x01", "\x02\x00\x00\x00\x00\x02", "\xff\xff\xff\xff\xff\xff", "\x01\x00\x5e\x00\x00\x01")
	}
	v4 := func() string {
		return pick("\x0a\x00\x00\x01", "\x0a\x00\x00\x02", "\xc0\x00\x02\x09", "\xe0\x00\x00\x01")
	}
	v6 := func() string {
		return pick("\x20\x01\x0d\xb8", "\xff\x02\x00\x00") + strings.Repeat("\x00", 11) + pick("\x01", "\x02")
	}
	port := func() string { return pick("\x00\x35", "\x00\x50", "\x00\x16", "\x00\x7b", "\x08\x00", "\x87\x00") }
	protocol := func() string {
		return pick("\x06", "\x06", "\x11", "\x11", "\x01", "\x3a", "\x84", "\x2f", "\x02", "\x32")
	}
	for range 3000 {
		frame := mac() + mac() + pick("", "", "", "", "\x81\x00\x00\x07", "\x81\x00\x20\x08", "\x88\xa8\x00\x07\x81\x00\x00\x09")
		transport := port() + port() + noise(8) + pick("\x50", "\x60") + noise(7+random.IntN(50))
		switch pick("4", "4", "4", "6", "6", "arp", "other") {
		case "4":
			options := pick("", "", "\x01\x01\x01\x00", strings.Repeat("\x01", 40))
			length := binary.BigEndian.AppendUint16(nil, uint16(20+len(options)+len(transport)))
			frame += "\x08\x00" + string([]byte{0x45 + byte(len(options)/4), 0}) + string(length) + noise(2) +
				pick("\x00\x00", "\x40\x00", "\x20\x00", "\x00\x10") + noise(1) + protocol() + noise(2) + v4() + v4() + options + transport
		case "6":
			next, extension := pick("", "", "", "\x2c", "\x00"), ""
			if next == "" {
				next = protocol()
			} else {
				extension = protocol() + "\x00" + pick("\x00\x01", "\x00\x40") + noise(4)
			}
			frame += "\x86\xdd\x60\x00\x00\x00" + noise(2) + next + noise(1) + v6() + v6() + extension + transport
		case "arp":
			frame += pick("\x08\x06", "\x80\x35") + "\x00\x01\x08\x00\x06\x04\x00\x01" + mac() + v4() + mac() + v4()
		default:
			frame += pick("\x88\xb5", "\x88\x47", "\x00\x30") + transport
		}
		if random.IntN(10) == 0 {
			frame = frame[:14+random.IntN(len(frame)-14)]
		}
		all = append(all, []byte(frame))
	}
	return all
}

// sharedFrames returns the Ethernet frames of other people's captures.
func sharedFrames(t *testing.T) (all [][]byte) {
	for _, name := range []string{"gopacket-test_ethernet.pcap", "snabb-broadcast.pcap", "snabb-source-vlan.pcap", "gopacket-epb.pcapng", "gen-le-test001.pcapng"} {
		data, err := os.ReadFile(testenv.Shared(t, filepath.Join("captures", name)))
		testenv.Must(t, err)
		var r gopacket.PacketDataSource
		if strings.HasSuffix(name, "ng") {
			r, err = pcapgo.NewNgReader(bytes.NewReader(data), pcapgo.DefaultNgReaderOptions)
		} else {
			r, err = pcapgo.NewReader(bytes.NewReader(data))
		}
		testenv.Must(t, err)
		for frame, _, err := r.ReadPacketData(); err != io.EOF; frame, _, err = r.ReadPacketData() { //nolint:errorlint // it comes bare
			testenv.Must(t, err)
			all = append(all, frame)
		}
	}
	return all
}

// referee has the same frames in a file, for tcpdump, and in buffers.
type referee struct {
	*testing.T
	tcpdump string
	file    []byte
	frames  [][]byte
	bufs    []mbuf.Buf
}

// newReferee makes a third of the buffers chains, and holds half of the VLAN tags as metadata.
func newReferee(t *testing.T, frames [][]byte) *referee {
	r := &referee{T: t, tcpdump: testenv.Program(t, "tcpdump", "tcpdump"), frames: frames}
	cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 4 * len(frames), DataRoom: 2048}))
	var file bytes.Buffer
	w := pcapgo.NewWriter(&file)
	testenv.Must(t, w.WriteFileHeader(65535, layers.LinkTypeEthernet))
	for i, frame := range frames {
		testenv.Must(t, w.WritePacket(gopacket.CaptureInfo{Timestamp: time.Unix(int64(i), 0), CaptureLength: len(frame), Length: len(frame)}, frame))
		data, held := frame, i%2 == 0 && len(frame) > 18 && (frame[12] == 0x81 || frame[13] == 0xa8)
		if held {
			data = slices.Concat(frame[:12], frame[16:])
		}
		cut := len(data)
		if i%3 == 0 {
			cut = 1 + i/3%(len(data)-1)
		}
		b := pooltest.Packet(t, cache, data[:cut])
		if cut < len(data) {
			b.Chain(pooltest.Packet(t, cache, data[cut:]))
		}
		if held {
			b.SetVLAN(mbuf.VLAN{TPID: binary.BigEndian.Uint16(frame[12:]), TCI: binary.BigEndian.Uint16(frame[14:])})
		}
		r.bufs = append(r.bufs, b)
	}
	t.Cleanup(func() { cache.Free(r.bufs...) })
	r.file = file.Bytes()
	return r
}

// run gives tcpdump the frames. If that refuses the filter, run returns nil.
func (r *referee) run(args ...string) []byte {
	cmd := exec.Command(r.tcpdump, append([]string{"-n", "-r", "-"}, args...)...)
	cmd.Stdin = bytes.NewReader(r.file)
	out, err := cmd.Output()
	if err != nil {
		return nil
	}
	return out
}

func (r *referee) theirs(args ...string) []bool {
	out := r.run(append([]string{"-w", "-"}, args...)...)
	if out == nil {
		return nil
	}
	in, err := pcapgo.NewReader(bytes.NewReader(out))
	testenv.Must(r, err)
	matched := make([]bool, len(r.frames))
	for _, info, err := in.ReadPacketData(); err == nil; _, info, err = in.ReadPacketData() {
		matched[info.Timestamp.Unix()] = true
	}
	return matched
}

// compare requires that our filter matches what tcpdump's does, and returns how many frames that is.
func (r *referee) compare(ours, theirs string) (matches int) {
	code, err := Compile(ours)
	want := r.theirs("--", theirs)
	// The optimiser refuses a filter that matches nothing, and may remove a read past the end of a frame.
	unoptimised := sync.OnceValue(func() []bool { return r.theirs("-O", "--", theirs) })
	if want == nil {
		want = unoptimised()
	}
	if (err != nil) != (want == nil) {
		r.Errorf("%q: we say %v, and tcpdump accepts it: %v", theirs, err, want != nil)
	}
	if err != nil || want == nil {
		return 0
	}
	program, err := cbpf.Check(code)
	testenv.Must(r, err)
	for i, b := range r.bufs {
		got := program.Match(b)
		if got != want[i] && got != unoptimised()[i] {
			r.Errorf("%q: tcpdump says %v of frame %d: %x", theirs, want[i], i, r.frames[i])
			break
		} else if got {
			matches++
		}
	}
	if allocs := testing.AllocsPerRun(10, func() { program.Match(r.bufs[0]) }); allocs != 0 {
		r.Errorf("%q allocates", theirs)
	}
	return matches
}

func TestMatchesWhatTcpdumpDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	r := newReferee(t, frames(random))
	for _, term := range terms {
		if n := r.compare(term, term); n == 0 || n == len(r.frames) {
			t.Errorf("%q matches %d frames, and so tests nothing", term, n)
		}
	}
	var combine func(depth int) string
	combine = func(depth int) string {
		if depth == 0 {
			return terms[random.IntN(len(terms))]
		}
		forms := []string{"%s and %s", "%s or %s", "%s or %s", "not %s and %s", "(%s) or not (%s)", "(%s) and (%s)"}
		return fmt.Sprintf(forms[random.IntN(len(forms))], combine(depth-1), combine(random.IntN(depth)))
	}
	for range *combinations {
		filter := combine(1 + random.IntN(2))
		r.compare(filter, filter)
	}
	for _, filter := range []string{"mpls 0 or mpls and ip", "llc", "ip and not pppoes", "ether[40] % 3 = -ether[41] & 1"} {
		if r.compare(string(r.run("-ddd", filter)), filter) == 0 {
			t.Errorf("%q matches nothing", filter)
		}
	}
	for _, filter := range []string{"80", "(port 53) or 80", "udp or 53", "tcp host 10.0.0.1", "ip port 53", "ip6 host 10.0.0.1", "net 10.0.0.1/8", "udp port ssh",
		"port 65536", "vlan 4096", "ip[0:3] = 1", "ip[0] / 0 = 1", "ip[0]", "ether", "udp and", "(udp", "udp)", "src proto 6", "ether net 10", "dst not multicast", "port (53 or udp)"} {
		if _, err := Compile(filter); err == nil || r.theirs(filter) != nil {
			t.Errorf("%q is not refused by both: %v", filter, err)
		}
	}
}

func TestMatchesWhatTcpdumpDoesInRealCaptures(t *testing.T) {
	r, matches := newReferee(t, sharedFrames(t)), 0
	for _, term := range terms {
		matches += r.compare(term, term)
	}
	if matches == 0 {
		t.Error("nothing matched")
	}
}

func TestRefusalsNameARemedy(t *testing.T) {
	for filter, want := range map[string]string{
		"host example.invalid":                   "not looked up",
		"host 10.1":                              "an IP address",
		"port nosuch":                            "a number up to 65535",
		"mpls":                                   "tcpdump -y EN10MB -ddd",
		"port 53 or geneve":                      "tcpdump -y EN10MB -ddd",
		"ether proto 0x42":                       "tcpdump -y EN10MB -ddd",
		"inbound":                                "-Q",
		"ip broadcast":                           "ether broadcast",
		"ip6 protochain 6":                       `use "proto"`,
		"tcp host 10.0.0.1":                      `"tcp and host 10.0.0.1"`,
		"2 6 0 0 1":                              "whole output",
		"1 6 0 256 1":                            "whole output",
		"1 5 0 0 4294967295":                     "backwards",
		strings.Repeat("(", 20000):               "nested",
		strings.Repeat("-", 20000) + "1 = 1":     "nested",
		strings.Repeat("udp or ", 1000) + "udp":  "shorter",
		strings.Repeat("udp or ", 20000) + "udp": "shorter",
	} {
		_, err := Compile(filter)
		testenv.WantError(t, err, want)
	}
}

func TestSpellingDoesNotMatter(t *testing.T) {
	want, err := Compile("udp port 53")
	testenv.Must(t, err)
	if got, err := Compile("\ufeff UDP\tPort\u00a053\r\n"); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := Compile(" \n"); got != nil || err != nil {
		t.Errorf("a blank filter is %v, %v", got, err)
	}
}

func TestLongListOfHosts(t *testing.T) {
	filter := "host 10.0.0.2"
	for i := range 100 {
		filter += fmt.Sprint(" or host 10.1.0.", i)
	}
	if newReferee(t, frames(rand.New(rand.NewPCG(3, 4)))).compare(filter, filter) == 0 {
		t.Error("nothing matched")
	}
}

func TestNamedNumbersAreTcpdumps(t *testing.T) {
	var all [][]byte
	for n := range 256 {
		all = append(all, []byte{0: byte(n), 12: 0x86, 13: 0xdd, 20: byte(n), 59: 0}, []byte{12: 8, 14: 0x45, 23: byte(n), 59: 0})
	}
	r, filters := newReferee(t, all), slices.Clone(protocolWords[1:])
	for name := range constants {
		filters = append(filters, "ether[0] = "+name)
	}
	for name := range ipProtocols {
		if name != "icmp6" { // which /etc/protocols lacks
			filters = append(filters, `proto \`+name)
		}
	}
	for _, filter := range filters {
		r.compare(filter, filter)
	}
}

// FuzzCompile requires a checked program or a plain error.
func FuzzCompile(f *testing.F) {
	for _, term := range terms {
		f.Add(term)
	}
	f.Add("ip port \x1b")
	f.Add("2,40 0 0 12,22 0 0 0")
	f.Fuzz(func(t *testing.T, filter string) {
		code, err := Compile(filter)
		if err != nil {
			testenv.WantPlainError(t, err)
		} else if code != nil {
			_, err = cbpf.Check(code)
			testenv.Must(t, err)
		}
	})
}
