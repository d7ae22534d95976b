package ip

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

const natRules = `table ip nat {
	chain in {
		type nat hook prerouting priority dstnat
		ip daddr 192.0.2.1 tcp dport 8080 dnat to 10.0.0.3:80
	}
	chain out {
		type nat hook postrouting priority srcnat
		oifname "outside" masquerade
		ip saddr 10.0.0.0/24 ct status dnat snat to 192.0.2.1
	}
}`

// natLab is hosts, a NAT, a gateway and servers in a row. The gateway passes 1,300 bytes to the servers.
type natLab struct {
	t                            *testing.T
	hosts, nat, gateway, servers *netlab.Namespace
	seen                         []string
}

func TestNATMatchesLinux(t *testing.T) {
	linux, ours := newNATLab(t), newNATLab(t)
	testenv.Must(t, linux.nat.AddAddress("inside", "10.0.0.1/24"), linux.nat.AddAddress("outside", "192.0.2.1/24"), linux.nat.Sysctl("ipv4/ip_forward", "1"))
	linux.route(linux.nat, "default via 192.0.2.254")
	if output, err := netlab.RunTool(t, linux.nat, "nftables", "nft", natRules); err != nil {
		testenv.Missing(t, fmt.Sprintf("this kernel needs NAT in nftables: %v: %s", err, output))
	}
	program := testprog.Start(t, ours.nat, exec.Command(testprog.Build(t, "examples/nat"), "--vdev=net_af_packet0,iface=inside", "--vdev=net_af_packet1,iface=outside",
		"--", "--inside=10.0.0.1/24", "--outside=192.0.2.1/24", "--gateway=192.0.2.254", "--forward=tcp,8080,10.0.0.3:80")).Await("translating")
	want, got := linux.observe(), ours.observe()
	if t.Log(strings.Join(got, "\n")); !slices.Equal(got, want) {
		t.Errorf("but through Linux:\n%s", strings.Join(want, "\n"))
	}
	testenv.WantText(t, program.Stop().Stdout(), "dropped 1: nat_unsolicited")
}

func newNATLab(t *testing.T) *natLab {
	l := &natLab{t: t, hosts: netlab.ForTest(t), nat: netlab.ForTest(t), gateway: netlab.ForTest(t), servers: netlab.ForTest(t)}
	join := func(a *netlab.Namespace, aName string, b *netlab.Namespace, bName string) error {
		return errors.Join(a.Silence(), b.Silence(), netlab.Veth(netlab.End{In: a, Name: aName}, netlab.End{In: b, Name: bName}, netlab.VethOptions{}), a.WaitRunning(aName), b.WaitRunning(bName))
	}
	testenv.Must(t, join(l.hosts, "eth", l.nat, "inside"), join(l.nat, "outside", l.gateway, "near"), join(l.gateway, "far", l.servers, "eth"),
		l.hosts.AddAddress("eth", "10.0.0.2/24", "10.0.0.3/24"), l.servers.AddAddress("eth", "203.0.113.5/24", "203.0.113.6/24"),
		l.gateway.AddAddress("near", "192.0.2.254/24"), l.gateway.AddAddress("far", "203.0.113.1/24"), l.gateway.Sysctl("ipv4/ip_forward", "1"))
	l.route(l.hosts, "default via 10.0.0.1")
	l.route(l.servers, "default via 203.0.113.1")
	l.route(l.gateway, "203.0.113.0/24 dev far mtu lock 1300")
	return l
}

func (l *natLab) route(in *netlab.Namespace, route string) {
	if output, err := netlab.RunTool(l.t, in, "iproute2", "ip", strings.Fields("route replace "+route)...); err != nil {
		l.t.Fatal(err, output)
	}
}

func (l *natLab) note(what string, result any) {
	l.seen = append(l.seen, fmt.Sprint(what, ": ", result))
}

// socket binds UDP, and connects it if there is a peer.
func (l *natLab) socket(in *netlab.Namespace, own, peer string) (c *net.UDPConn) {
	testenv.Must(l.t, in.Do(func() (err error) {
		if own := net.UDPAddrFromAddrPort(netip.MustParseAddrPort(own)); peer == "" {
			c, err = net.ListenUDP("udp4", own)
		} else {
			c, err = net.DialUDP("udp4", own, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(peer)))
		}
		return err
	}))
	l.t.Cleanup(func() { c.Close() })
	testenv.Must(l.t, c.SetDeadline(time.Now().Add(testenv.Patience)))
	return c
}

// pass requires that the next datagram at one socket is this one, and returns its source.
func (l *natLab) pass(from *net.UDPConn, address netip.AddrPort, to *net.UDPConn, length int) netip.AddrPort {
	l.t.Helper()
	sent, got := pooltest.Noise(length, length), make([]byte, 1<<16)
	_, sendErr := from.WriteToUDPAddrPort(sent, address)
	n, source, err := to.ReadFromUDPAddrPort(got)
	if testenv.Must(l.t, sendErr, err); !bytes.Equal(got[:n], sent) {
		l.t.Fatalf("%d bytes for %v arrived as %d others from %v", length, address, n, source)
	}
	return source
}

func (l *natLab) observe() []string {
	for _, ttl := range []string{"1", "2", "3"} {
		output, _ := netlab.RunTool(l.t, l.hosts, "iputils-ping", "ping", "-nc1", "-W30", "-t", ttl, "203.0.113.5") // it fails for the first two
		answer := regexp.MustCompile(`From .* exceeded|from .* ttl=\d+`).FindString(output)
		if l.note("ping with a TTL of "+ttl, answer); answer == "" {
			l.t.Fatal(output)
		}
	}
	l.observeUDP()
	stream := func(from, to *netlab.Namespace, port int, dial, listen string) net.Addr {
		return netlab.EchoStream(l.t, netlab.Line{Left: from, Right: to}, dial, listen, &net.Dialer{LocalAddr: &net.TCPAddr{Port: port}}, 1<<20)
	}
	l.note("TCP, through a narrow path", stream(l.hosts, l.servers, 5000, "203.0.113.6:80", "203.0.113.6:80"))
	l.note("TCP to a forwarded port", stream(l.servers, l.hosts, 5001, "192.0.2.1:8080", "10.0.0.3:80"))
	l.note("the same from inside", stream(l.hosts, l.hosts, 5002, "192.0.2.1:8080", "10.0.0.3:80"))
	route, err := netlab.RunTool(l.t, l.hosts, "iproute2", "ip", "route", "get", "203.0.113.6")
	testenv.Must(l.t, err)
	testenv.WantText(l.t, route, "mtu 1300")
	return l.seen
}

func (l *natLab) observeUDP() {
	first, second := netip.MustParseAddrPort("203.0.113.5:53"), netip.MustParseAddrPort("203.0.113.6:53")
	a, b := l.socket(l.hosts, "10.0.0.2:4000", ""), l.socket(l.hosts, "10.0.0.3:4000", "")
	server, other := l.socket(l.servers, first.String(), ""), l.socket(l.servers, second.String(), "")
	aOutside, bOutside := l.pass(a, first, server, 10), l.pass(b, first, server, 11)
	l.note("UDP", aOutside)
	l.note("to another server", l.pass(a, second, other, 12))
	l.note("another host's same port is moved", bOutside.Addr() == aOutside.Addr() && bOutside != aOutside)
	_, err := other.WriteToUDPAddrPort([]byte("unsolicited"), bOutside)
	testenv.Must(l.t, err)
	l.note("the reply, and not a stranger's", l.pass(server, bOutside, b, 13))
	l.note("fragments out", l.pass(b, first, server, 20_000) == bOutside)
	l.note("fragments in", l.pass(server, bOutside, b, 20_001))

	refused := func(c *net.UDPConn) bool {
		_, sendErr := c.Write([]byte("anybody?"))
		_, err := c.Read(make([]byte, 1))
		return sendErr == nil && errors.Is(err, syscall.ECONNREFUSED)
	}
	l.note("a closed port outside is reported", refused(l.socket(l.hosts, "10.0.0.2:4001", "203.0.113.5:9")))
	testenv.Must(l.t, b.Close(), server.Close())
	l.note("a closed port inside is reported", refused(l.socket(l.servers, first.String(), bOutside.String())))
}
