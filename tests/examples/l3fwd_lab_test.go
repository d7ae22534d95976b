package examples

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

// routedLab is the network of l3fwd's sample configuration, with a third port
// whose link has an MTU of 1300:
//
//	near - l3fwd - next (a Linux router) - far
//	         |
//	       narrow
type routedLab struct {
	near, next, far, narrow *netlab.Namespace
	router                  *testprog.Process
	file, config            string
}

// routedFamily has the lab's addresses of one IP version. Those of l3fwd face near and next.
type routedFamily struct {
	name                                                string
	router, routerBeyond, next, far, narrow             string
	absent, unrouted                                    string
	netUnreachable, hostUnreachable, expired, tooNarrow string // as ping words them
}

var routedFamilies = []routedFamily{{
	"IPv4", "192.0.2.1", "198.51.100.1", "198.51.100.2", "203.0.113.2", "198.18.0.2", "198.51.100.99", "198.19.0.1",
	"Destination Net Unreachable", "Destination Host Unreachable", "Time to live exceeded", "Frag needed and DF set (mtu = 1300)",
}, {
	"IPv6", "2001:db8::1", "2001:db8:1::1", "2001:db8:1::2", "2001:db8:2::2", "2001:db8:3::2", "2001:db8:1::99", "2001:db8:99::1",
	"Destination unreachable: No route", "Destination unreachable: Address unreachable", "Time exceeded: Hop limit", "Packet too big: mtu=1300",
}}

func newRoutedLab(t *testing.T, driver string, queues int, options string) *routedLab {
	l := &routedLab{near: netlab.ForTest(t), next: netlab.ForTest(t), far: netlab.ForTest(t), narrow: netlab.ForTest(t)}
	middle := netlab.ForTest(t)
	eth := func(n *netlab.Namespace) netlab.End { return netlab.End{In: n, Name: "eth"} }
	for _, n := range []*netlab.Namespace{l.near, l.next, l.far, l.narrow} {
		testenv.Must(t, n.Sysctl("ipv6/conf/default/accept_dad", "0"), n.Sysctl("ipv4/icmp_ratemask", "0"), n.Sysctl("ipv6/icmp/ratelimit", "0"))
	}
	testenv.Must(t, middle.Silence(),
		netlab.Veth(eth(l.near), netlab.End{In: middle, Name: "p0"}, netlab.VethOptions{Queues: queues}),
		netlab.Veth(eth(l.next), netlab.End{In: middle, Name: "p1"}, netlab.VethOptions{Queues: queues}),
		netlab.Veth(eth(l.narrow), netlab.End{In: middle, Name: "p2"}, netlab.VethOptions{Queues: queues, MTU: 1300}),
		netlab.Veth(eth(l.far), netlab.End{In: l.next, Name: "onward"}, netlab.VethOptions{}),
		l.near.AddAddress("eth", "192.0.2.2/24", "2001:db8::2/64"),
		l.next.AddAddress("eth", "198.51.100.2/24", "2001:db8:1::2/64", "fe80::2/64"),
		l.next.AddAddress("onward", "203.0.113.1/24", "2001:db8:2::1/64"),
		l.far.AddAddress("eth", "203.0.113.2/24", "2001:db8:2::2/64", "2001:db8:4::2/128"),
		l.narrow.AddAddress("eth", "198.18.0.2/24", "2001:db8:3::2/64"),
		l.next.Sysctl("ipv4/ip_forward", "1"), l.next.Sysctl("ipv6/conf/all/forwarding", "1"))
	for n, gateways := range map[*netlab.Namespace]string{
		l.near: "192.0.2.1 2001:db8::1", l.next: "198.51.100.1 2001:db8:1::1", l.far: "203.0.113.1 2001:db8:2::1", l.narrow: "198.18.0.1 fe80::1",
	} {
		for gateway := range strings.FieldsSeq(gateways) {
			startTool(t, n, "iproute2", "ip", "route", "add", "default", "via", gateway, "dev", "eth").Expect(0)
		}
	}
	startTool(t, l.next, "iproute2", "ip", "route", "add", "2001:db8:4::/48", "via", "2001:db8:2::2").Expect(0)

	sample, err := os.ReadFile(filepath.Join(testenv.ModuleRoot(), "examples/l3fwd/l3fwd.conf"))
	l.file = filepath.Join(t.TempDir(), "l3fwd.conf")
	l.config = strings.Replace(string(sample), "::/0", "2001:db8:4::/48", 1) + "address 2 198.18.0.1/24\naddress 2 2001:db8:3::1/64\naddress 2 fe80::1/64\n"
	testenv.Must(t, err, os.WriteFile(l.file, []byte(l.config), 0o600))
	devices := strings.ReplaceAll("--vdev D0,iface=p0 --vdev D1,iface=p1 --vdev D2,iface=p2 ", "D", driver)
	l.router = start(t, middle, "examples/l3fwd", lbWorkers(t, 2)+" --no-huge --no-telemetry "+devices+options, "--config", l.file).Await("loaded")
	return l
}

func (l *routedLab) ping(t *testing.T, line string) *testprog.Process {
	t.Helper()
	return startTool(t, l.near, "iputils-ping", "ping", strings.Fields("-n -W60 "+line)...)
}

// stream sends some megabytes from near to an address of to, and back.
func (l *routedLab) stream(t *testing.T, to *netlab.Namespace, address string) {
	t.Helper()
	netlab.CheckTCP(t, netlab.Line{Left: l.near, Right: to}, address)
}

// datagrams connects near to an address of to.
func (l *routedLab) datagrams(t *testing.T, to *netlab.Namespace, address string) (sender, receiver *net.UDPConn) {
	t.Helper()
	testenv.Must(t, to.Do(func() (err error) {
		receiver, err = net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(address)})
		return err
	}))
	t.Cleanup(func() { receiver.Close() })
	testenv.Must(t, l.near.Do(func() (err error) {
		sender, err = net.DialUDP("udp", nil, receiver.LocalAddr().(*net.UDPAddr))
		return err
	}))
	t.Cleanup(func() { sender.Close() })
	return sender, receiver
}
