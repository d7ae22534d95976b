package ip

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/tunnel"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/afpacket"
)

// tunnelGuestOutput is that of the one guest which runs both tunnel tests.
var tunnelGuestOutput string

// inTunnelGuest reports whether the test runs in the guest. Outside, it requires that it passed there.
func inTunnelGuest(t *testing.T, other string) bool {
	t.Helper()
	if guest.Inside() {
		return true
	}
	if tunnelGuestOutput == "" {
		testenv.Program(t, "ip", "iproute2")
		config := guest.Config{HostUsr: true, Timeout: 15 * time.Minute, KernelArgs: []string{"cryptomgr.notests"}, Modules: strings.Fields(
			"veth 8021q vxlan geneve ip_gre ip6_gre ipip sit ip6_tunnel gtp xfrm_user esp4 esp6 sha512_generic drbg ctr ghash-generic gcm seqiv")}
		output, _, err := guest.StartTest(t, config, "GOPMD_REQUIRE=all test.bin -test.v -test.run '^"+other+"$' || true").Result()
		tunnelGuestOutput = fmt.Sprintln(output, err)
		t.Log(tunnelGuestOutput)
	}
	if !strings.Contains(tunnelGuestOutput, "--- PASS: "+t.Name()+" ") {
		t.Error("it did not pass in the guest")
	}
	return false
}

// The links of a tunnelLab's host.
const routedLink, outerLink, bridgedLink = 0, 1, 2

// tunnelLab is a host between two Linux namespaces, whose offloads are the default ones. The near one
// has a routed and a bridged link to it, and the peer has the other end of each tunnel.
type tunnelLab struct {
	near, peer *netlab.Namespace
	rt         *eal.Runtime
	host       *host.Host
	current    atomic.Int32 // the tunnel that gets the near side's packets
	large      atomic.Int32 // packets that were still to be segmented
}

func newTunnelLab(t *testing.T) *tunnelLab {
	l := &tunnelLab{near: netlab.ForTest(t), peer: netlab.ForTest(t)}
	middle := netlab.ForTest(t)
	testenv.Must(t, middle.Silence(), l.near.Sysctl("ipv6/conf/default/accept_dad", "0"), l.peer.Sysctl("ipv6/conf/default/accept_dad", "0"))
	var devices []string
	for i, end := range []netlab.End{{In: l.near, Name: "routed"}, {In: l.peer, Name: "outer"}, {In: l.near, Name: "bridged"}} {
		testenv.Must(t, netlab.Veth(end, netlab.End{In: middle, Name: end.Name}, netlab.VethOptions{}))
		devices = append(devices, fmt.Sprintf("net_af_packet%d,iface=%s", i, end.Name))
	}
	testenv.Must(t, l.near.AddAddress("routed", "10.0.0.2/24", "fd00::2/64"), l.peer.AddAddress("outer", "192.0.2.2/24", "2001:db8::2/64"))
	l.rt = porttest.Runtime(t, devices...)
	var ports []*ethdev.Port
	testenv.Must(t, middle.Do(func() (err error) {
		ports, err = host.OpenPorts(l.rt, ethdev.Config{Filter: &ethdev.Filter{Promiscuous: true}})
		return err
	}))
	config := host.Config{Router: true}
	for i, address := range []string{"10.0.0.1/24", "192.0.2.1/24", "fd00::1/64", "2001:db8::1/64"} {
		config.Addresses = append(config.Addresses, host.Address{Link: i % 2, Prefix: netip.MustParsePrefix(address)})
	}
	var err error
	l.host, err = host.New(l.rt, ports, config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, l.host.Close()) })
	return l
}

// configure runs lines of ip's commands.
func (*tunnelLab) configure(t *testing.T, n *netlab.Namespace, commands string) {
	t.Helper()
	cmd := exec.Command("/usr/bin/ip", "-force", "-batch", "-") // not busybox's
	var output bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(commands), &output, &output
	if err := n.Run(cmd); err != nil {
		t.Fatalf("%v\n%s", err, &output)
	}
}

const nearRoutes = "route add default via 10.0.0.1\nroute add default via fd00::1\n"

// run turns the host's workers until the test ends.
func (l *tunnelLab) run(t *testing.T, turn func(w *host.Worker)) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		err := l.host.Run(ctx, func(w *host.Worker) error {
			for w.Running() {
				turn(w)
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
		for _, c := range l.rt.Counters() {
			if c.Total() == 0 {
				continue
			}
			t.Logf("%s: %d", c.Name(), c.Total())
			if name := c.Name(); strings.HasPrefix(name, "esp_") || name == "tunnel_malformed" || strings.HasPrefix(name, "tunnel_bad_") {
				t.Errorf("packets were dropped as %s", name)
			}
		}
		if l.large.Load() == 0 {
			t.Error("Linux handed over no large segment")
		}
	})
}

func (l *tunnelLab) watch(bufs []mbuf.Buf) []mbuf.Buf {
	if mbuf.Summarize(bufs).Offloads&mbuf.OffloadSegmentation != 0 {
		l.large.Add(1)
	}
	return bufs
}

// check sends pings of two sizes and a stream, each way, between two addresses.
func (l *tunnelLab) check(t *testing.T, near, far string) {
	t.Helper()
	for _, size := range []int{56, 1472} {
		testenv.Must(t, pingFrom(l.near, near, far, size), pingFrom(l.peer, far, near, size))
	}
	var listener net.Listener
	var client net.Conn
	testenv.Must(t, l.peer.Do(func() (err error) {
		listener, err = net.Listen("tcp", net.JoinHostPort(far, "0"))
		return err
	}))
	defer listener.Close()
	testenv.Must(t, l.near.Do(func() (err error) {
		client, err = net.DialTimeout("tcp", listener.Addr().String(), testenv.Patience)
		return err
	}))
	defer client.Close()
	server, err := listener.Accept()
	testenv.Must(t, err)
	defer server.Close()
	deadline := time.Now().Add(testenv.Patience)
	testenv.Must(t, client.SetDeadline(deadline), server.SetDeadline(deadline))
	for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
		sent, written := pooltest.Noise(1, 96<<10), make(chan error, 1)
		go func() {
			_, err := ends[0].Write(sent)
			written <- err
		}()
		received := make([]byte, len(sent))
		_, err := io.ReadFull(ends[1], received)
		if testenv.Must(t, err, <-written); !bytes.Equal(sent, received) {
			t.Error("the stream arrived changed")
		}
	}
}

// pingFrom repeats its request, as the first long one may only teach the path's MTU.
func pingFrom(n *netlab.Namespace, from, to string, size int) error {
	network, request, reply := "ip4:1", byte(8), byte(0)
	if strings.Contains(to, ":") {
		network, request, reply = "ip6:58", 128, 129
	}
	message := append([]byte{request, 0, 0, 0}, pooltest.Noise(size, 4+size)...)
	binary.BigEndian.PutUint16(message[2:], packet.Checksum(message)) // Linux replaces ICMPv6's
	var conn net.PacketConn
	if err := n.Do(func() (err error) {
		conn, err = net.ListenPacket(network, from)
		return err
	}); err != nil {
		return err
	}
	defer conn.Close()
	answer := make([]byte, 2048)
	var err error
	for end := time.Now().Add(testenv.Patience); time.Now().Before(end); {
		_, err = conn.WriteTo(message, &net.IPAddr{IP: net.ParseIP(to)})
		for err = errors.Join(err, conn.SetReadDeadline(time.Now().Add(300*time.Millisecond))); err == nil; {
			var got int
			if got, _, err = conn.ReadFrom(answer); got > 4 && answer[0] == reply && bytes.Equal(answer[4:got], message[4:]) {
				return nil
			}
		}
	}
	return fmt.Errorf("%s does not answer %d bytes from %s: %w", to, size, from, err)
}

func TestTunnelsWithLinux(t *testing.T) {
	if !inTunnelGuest(t, "TestESPWithLinux") {
		return
	}
	const ends4, ends6 = " local 192.0.2.2 remote 192.0.2.1", " local 2001:db8::2 remote 2001:db8::1"
	v4, v6 := netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8::2")
	cases := []struct {
		name, device string
		config       tunnel.Config
		vlan         bool
	}{
		{"vxlan4", "vxlan id 1 dstport 4789" + ends4, tunnel.Config{Kind: tunnel.VXLAN, Remote: v4, ID: 1}, false},
		{"vxlan6-vlan", "vxlan id 2 dstport 4789" + ends6, tunnel.Config{Kind: tunnel.VXLAN, Remote: v6, ID: 2}, true},
		{"geneve4", "geneve id 3 remote 192.0.2.1", tunnel.Config{Kind: tunnel.Geneve, Remote: v4, ID: 3, Ethernet: true}, false},
		{"geneve6-ip", "geneve id 4 remote 2001:db8::1 innerprotoinherit", tunnel.Config{Kind: tunnel.Geneve, Remote: v6, ID: 4}, false},
		{"gre4", "gre" + ends4, tunnel.Config{Kind: tunnel.GRE, Remote: v4}, false},
		{"gre6-keys", "ip6gre okey 5 ikey 6 encaplimit none" + ends6, tunnel.Config{Kind: tunnel.GRE, Remote: v6, ID: 5, RemoteID: 6}, false},
		{"gretap4-checksum", "gretap key 7 ocsum nopmtudisc" + ends4, tunnel.Config{Kind: tunnel.GRE, Remote: v4, ID: 7, Ethernet: true}, false},
		{"gretap6", "ip6gretap key 8" + ends6, tunnel.Config{Kind: tunnel.GRE, Remote: v6, ID: 8, Ethernet: true}, false},
		{"ipip4", "sit mode any" + ends4, tunnel.Config{Kind: tunnel.IPIP, Remote: v4}, false},
		{"ipip6", "ip6tnl mode any" + ends6, tunnel.Config{Kind: tunnel.IPIP, Remote: v6}, false},
		{"gtpu4", "", tunnel.Config{Kind: tunnel.GTPU, Remote: v4, ID: 9, RemoteID: 10}, false},
	}
	l := newTunnelLab(t)
	var configs []tunnel.Config
	near, peer := nearRoutes, ""
	for i, c := range cases {
		configs = append(configs, c.config)
		// Each case has networks of its own, and the peer reaches the near side by a table for each source.
		onPeer, onNear := "link add t# up type "+c.device+"\n", ""
		switch {
		case c.device == "":
			addGTP(t, l.peer, fmt.Sprint("t", i+1))
			onPeer = "link set t# up mtu 1464\naddress add 10.#.0.1/32 dev t#\nroute add 10.0.0.0/24 dev t# table #\nrule add from 10.#.0.1 table #\n"
		case c.vlan:
			onPeer += "link add v# link t# up mtu 1400 type vlan id 5\naddress add 10.#.0.1/24 dev v#\naddress add fd00:#::1/64 dev v# nodad\n"
			onNear = "link add v# link bridged up type vlan id 5\naddress add 10.#.0.2/24 dev v#\naddress add fd00:#::2/64 dev v# nodad\n"
		case c.config.Ethernet || c.config.Kind == tunnel.VXLAN:
			if c.config.Remote.Is4() && c.config.Kind == tunnel.VXLAN {
				onPeer += "link set t# mtu 1500\n" // so that Linux fragments outer packets too
			}
			onPeer += "address add 10.#.0.1/24 dev t#\naddress add fd00:#::1/64 dev t# nodad\n"
			onNear = "address add 10.#.0.2/24 dev bridged\naddress add fd00:#::2/64 dev bridged nodad\n"
		default:
			onPeer += "address add 10.#.0.1/32 dev t#\naddress add fd00:#::1/128 dev t# nodad\n" +
				"route add 10.0.0.0/24 dev t# table #\nrule add from 10.#.0.1 table #\nroute add fd00::/64 dev t# from fd00:#::1\n"
		}
		near, peer = near+strings.ReplaceAll(onNear, "#", fmt.Sprint(i+1)), peer+strings.ReplaceAll(onPeer, "#", fmt.Sprint(i+1))
	}
	l.configure(t, l.near, near)
	l.configure(t, l.peer, peer)
	endpoint, err := tunnel.New(l.rt, l.host, configs...)
	testenv.Must(t, err)
	var merged atomic.Bool
	l.run(t, func(w *host.Worker) {
		current := endpoint.Tunnel(int(l.current.Load()))
		local, transit := w.Receive(outerLink)
		w.Cache().Free(transit...)
		w.Refuse(endpoint.Receive(w, local, func(from *tunnel.Tunnel, inner []mbuf.Buf) {
			if mbuf.Summarize(inner).Offloads&mbuf.OffloadSegmentation != 0 {
				merged.Store(true)
			}
			if !from.Ethernet() {
				w.Forward(inner)
				return
			}
			for _, b := range inner {
				w.Transmit(bridgedLink, b)
			}
		}))
		local, transit = w.Receive(routedLink)
		w.Refuse(local)
		used, unused := transit, w.Frames(bridgedLink)
		if current.Ethernet() {
			used, unused = unused, used
		}
		current.Send(w, l.watch(used))
		w.Cache().Free(unused...)
	})
	for i, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			l.current.Store(int32(i))
			near := 0
			if endpoint.Tunnel(i).Ethernet() {
				near = i + 1
			}
			l.check(t, fmt.Sprintf("10.%d.0.2", near), fmt.Sprintf("10.%d.0.1", i+1))
			if c.config.Kind != tunnel.GTPU { // Linux 6.1's has no IPv6
				l.check(t, fmt.Sprintf("fd00:%d::2", near), fmt.Sprintf("fd00:%d::1", i+1))
			}
		})
	}
	if !merged.Load() {
		t.Error("no large segment came out of a tunnel")
	}
}

// addGTP makes a gateway's device, whose one subscriber is the near host.
func addGTP(t *testing.T, n *netlab.Namespace, name string) {
	testenv.Must(t, n.Do(func() error {
		var descriptors [2]int
		for i, port := range []int{3386, 2152} {
			conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP("192.0.2.2"), Port: port})
			if err != nil {
				return err
			}
			file, err := conn.File()
			if err != nil {
				return err
			}
			t.Cleanup(func() { testenv.Must(t, file.Close(), conn.Close()) })
			descriptors[i] = int(file.Fd())
		}
		link := &netlink.GTP{LinkAttrs: netlink.LinkAttrs{Name: name}, FD0: descriptors[0], FD1: descriptors[1]}
		if err := netlink.LinkAdd(link); err != nil {
			return err
		}
		return netlink.GTPPDPAdd(link, &netlink.PDP{Version: 1, PeerAddress: net.ParseIP("192.0.2.1"), MSAddress: net.ParseIP("10.0.0.2"), ITEI: 10, OTEI: 9})
	}))
}
