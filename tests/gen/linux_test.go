// Package gen runs gopmd gen against Linux, as a router, a NAT and an echo server.
package gen

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

const (
	onePort  = "--vdev net_af_packet0,iface=a "
	twoPorts = onePort + "--vdev net_af_packet1,iface=b "
	ipv4     = "--address 0,10.0.0.2/24 --gateway 0,10.0.0.1 --address 1,192.0.2.2/24 --gateway 1,192.0.2.1 "
	ipv6     = "--address 0,2001:db8:a::2/64 --gateway 0,2001:db8:a::1 --address 1,2001:db8:b::2/64 --gateway 1,2001:db8:b::1 "
	// quick is few enough frames for any of Linux's queues, however loaded the machine is.
	quick = "--count 120 "
)

// lab is a tester whose interfaces a and b lead to those of a router. Both chatter in IPv6.
type lab struct {
	t              *testing.T
	tester, router *netlab.Namespace
}

func newLab(t *testing.T) lab {
	l := lab{t, netlab.ForTest(t), netlab.ForTest(t)}
	testenv.Must(t, l.router.Sysctl("ipv4/ip_forward", "1"), l.router.Sysctl("ipv6/conf/all/forwarding", "1"))
	for name, addresses := range map[string][]string{"a": {"10.0.0.1/24", "2001:db8:a::1/64", "fe80::1/64"}, "b": {"192.0.2.1/24", "2001:db8:b::1/64", "fe80::1/64"}} {
		testenv.Must(t, netlab.Veth(netlab.End{In: l.tester, Name: name}, netlab.End{In: l.router, Name: name}, netlab.VethOptions{}), l.router.AddAddress(name, addresses...))
	}
	return l
}

func (l lab) nft(rules string) string {
	output, err := netlab.RunTool(l.t, l.router, "nftables", "nft", rules)
	if err != nil {
		testenv.Missing(l.t, fmt.Sprintf("this kernel needs NAT and counters in nftables: %v", err))
	}
	return output
}

func start(t *testing.T, in *netlab.Namespace, options string) *testprog.Process {
	t.Helper()
	return testprog.Start(t, in, exec.Command(testprog.Build(t, "cmd/gopmd"), strings.Fields("gen --no-huge "+options)...))
}

// report spells out the documented JSON.
type report struct {
	Sent, Received, Lost, Duplicates int
	ICMPErrors                       int     `json:"icmp_errors"`
	TargetPPS                        float64 `json:"target_pps"`
	Latency                          struct{ Samples int }
	Throughput                       []struct {
		Size, Limit string
		PPS         float64
	}
}

func run(t *testing.T, in *netlab.Namespace, options string) (r report) {
	t.Helper()
	testenv.Must(t, json.Unmarshal([]byte(start(t, in, options+" --json").Expect(0).Stdout()), &r))
	return r
}

func (l lab) want(options string, sent, received int) report {
	l.t.Helper()
	r := run(l.t, l.tester, options)
	if r.Sent != sent || r.Received != received || r.Lost != sent-received || r.Duplicates != 0 {
		l.t.Errorf("%s: %+v, want %d sent and %d received", options, r, sent, received)
	}
	return r
}

func TestRouter(t *testing.T) {
	l := newLab(t)
	l.nft("add table ip t; add chain ip t f { type filter hook forward priority 0; }; add rule ip t f udp dport 7 counter")
	if r := l.want(twoPorts+ipv4+"--count 2000", 2000, 2000); r.Latency.Samples != 2000 {
		t.Errorf("%+v", r)
	}
	testenv.WantText(t, l.nft("list ruleset"), "packets 2000 bytes 92000")
	l.want(twoPorts+ipv6+quick+"--both --size imix", 240, 240)
	l.want(twoPorts+quick+"--address 0,2001:db8:a::3/64 --gateway 0,fe80::1 --address 1,2001:db8:b::3/64 --tcp", 120, 120)
	l.want(twoPorts+ipv4+quick+"--both --from 10.0.0.16/28 --to 192.0.2.2-192.0.2.20 --size 64-1518 --rate max", 240, 240)

	l.nft("add rule ip t f udp sport 1000 reject")
	if r := l.want(twoPorts+ipv4+quick+"--from-port 1000-1009 --wait 0.5", 120, 108); r.ICMPErrors == 0 {
		t.Errorf("%+v", r)
	}
}

func TestLinksSpeedAndMTU(t *testing.T) {
	l := newLab(t)
	if r := l.want(twoPorts+ipv4+quick+"--size 105 --rate 0.01%", 120, 120); r.TargetPPS != 1000 { // a veth has 10 Gbit/s
		t.Errorf("%+v", r)
	}
	testenv.Must(t, l.tester.SetMTU("b", 1300))
	start(t, l.tester, twoPorts+ipv4+"--size 1400").Expect(2, "port 1", "MTU of 1300")
}

// The bridge floods no unicast frame, so it must have learnt where the receiving port is.
func TestBridge(t *testing.T) {
	netlab.NeedTap(t)
	n := netlab.ForTest(t)
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}
	testenv.Must(t, n.Silence(), n.Netlink.LinkAdd(bridge), n.SetUp("br0", true))
	for _, name := range []string{"t0", "t1"} {
		tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: name}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_MULTI_QUEUE_DEFAULTS}
		testenv.Must(t, n.Do(func() error { return netlink.LinkAdd(tap) }))
		testenv.Must(t, n.Netlink.LinkSetMaster(tap, bridge), n.Netlink.LinkSetFlood(tap, false))
	}
	const taps = "--vdev net_tap0,iface=t0 --vdev net_tap1,iface=t1 "
	l := lab{t: t, tester: n}
	l.want(taps+quick, 120, 120)
	l.want(taps+quick+"--both --address 0,10.0.0.2/24 --address 1,10.0.0.3/24", 240, 240)
}

func TestNAT(t *testing.T) {
	l := newLab(t)
	l.nft(`add table ip t; add chain ip t n { type nat hook postrouting priority 100; }; add rule ip t n oifname "b" masquerade random;
		add chain ip t after { type filter hook postrouting priority 200; }; add rule ip t after ip saddr 192.0.2.1 meta l4proto { tcp, udp } counter`)
	l.want(twoPorts+ipv4+quick+"--from-port 2000-2009", 120, 120)
	l.want(twoPorts+ipv4+quick+"--tcp", 120, 120)
	testenv.WantText(t, l.nft("list ruleset"), "packets 240 ")
}

// Linux checks the checksums before the server sees a datagram.
func TestEchoServer(t *testing.T) {
	l := newLab(t)
	l.want(onePort+quick+"--address 0,10.0.0.2/24 --to 10.0.0.1 --wait 0.2", 120, 0) // only ICMP errors come back
	var server net.PacketConn
	testenv.Must(t, l.router.Do(func() (err error) {
		server, err = net.ListenPacket("udp", ":7")
		return err
	}))
	defer server.Close()
	go func() {
		for data := make([]byte, 2000); ; {
			n, client, err := server.ReadFrom(data)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			_, _ = server.WriteTo(data[:n], client) // a failure shows as loss
		}
	}()
	l.want(onePort+quick+"--address 0,10.0.0.2/24 --gateway 0,10.0.0.1", 120, 120)
	l.want(onePort+quick+"--address 0,2001:db8:a::2/64 --gateway 0,2001:db8:a::1 --to 2001:db8:b::1 --size 80-200", 120, 120)
}

func TestTsharkReadsTheFramesAndARouterTheirReplay(t *testing.T) {
	tshark, file := testenv.Program(t, "tshark", "tshark"), filepath.Join(t.TempDir(), "frames.pcap")
	write := func(options string) {
		run(t, nil, "--vdev net_pcap0,tx_pcap="+file+" --count 12 --wait 1ms --size imix "+options)
	}
	for options, filter := range map[string]string{
		"--vlan 5 --tcp --to 2001:db8::1-2001:db8::3": "vlan.id == 5 && ipv6.dst <= 2001:db8::3 && tcp.checksum.status == 1",
		"--from 10.0.0.2 --to 192.0.2.2":              "ip.checksum.status == 1 && udp.checksum.status == 1",
	} {
		write(options)
		lengths, err := exec.Command(tshark, "-r", file, "-oip.check_checksum:true", "-oudp.check_checksum:true", "-otcp.check_checksum:true",
			"-Y", filter+" && !_ws.malformed", "-Tfields", "-eframe.len").Output()
		if err != nil || len(strings.Fields(string(lengths))) != 12 || strings.Count(string(lengths), "590") != 4 {
			t.Errorf("%s: tshark finds sound frames of %q: %v", options, lengths, err)
		}
	}
	write("--from 10.0.0.2 --to 192.0.2.2")
	l := newLab(t)
	l.want(twoPorts+ipv4+"--pcap "+file, 12, 12)
	l.want(twoPorts+ipv4+quick+"--rate 10Mbit/s --pcap "+file, 120, 120)

	run(t, nil, "--vdev net_pcap0,snaplen=64,tx_pcap="+file+" --count 12 --wait 1ms --size 200 --from 10.0.0.2 --to 192.0.2.2")
	l.want(twoPorts+ipv4+"--pcap "+file, 12, 12) // a router drops a packet that is cut short
}

func TestSearchPrintsATableAndAPlot(t *testing.T) {
	plot := filepath.Join(t.TempDir(), "plot.svg")
	const search = "--vdev net_ring0 --rfc2544 --duration 20ms --loss 0.001 "
	start(t, nil, search+"--size 64,imix --plot "+plot).Expect(0, "tried", "passed", "throughput", "The generator itself was the limit at size 64, imix")
	svg, err := os.ReadFile(plot)
	testenv.Must(t, err)
	testenv.WantText(t, string(svg), "<svg", ">imix<", "The generator was the limit")
	if r := run(t, nil, search); len(r.Throughput) != 7 || r.Throughput[6].Size != "1518" || r.Throughput[0].PPS == 0 || r.Sent == 0 {
		t.Errorf("%+v", r)
	}
}

func TestBadOptions(t *testing.T) {
	for options, want := range map[string]string{
		"--address 10.0.0.2/24":                     "as in 0,192.0.2.2/24",
		"--address 1,10.0.0.2/24":                   "no such device",
		"--address 0,10.0.0.2/24":                   "nowhere to send",
		"--gateway 0,10.0.0.1 --gateway 0,10.0.0.3": "has one already",
		"--rate 50%":                                "--link-speed 10G",
		"--size 64 --tcp":                           "72 or more",
		"--size 64,128":                             "add --rfc2544",
		"--count 0":                                 "from 1",
		"--both":                                    "two ports",
		"--rfc2544 --count 5":                       "no count",
		"--address 0,10.0.0.2/24 --to 10.0.0.4-10.0.0.99": "one next hop",
	} {
		start(t, nil, "--vdev net_null0 "+options).Expect(2, want)
	}
}
