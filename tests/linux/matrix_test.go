package linux_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

// wrappings are the links that join the two hosts over their Ethernet, as
// commands for ip. Each is called DEV. OWN4, OWN6, PEER4 and PEER6 are the hosts'
// addresses on the Ethernet, and FAR4 and FAR6 the other host's on this link.
var wrappings = []struct{ name, commands string }{
	{"plain", "link add DEV link eth type macvlan"},
	{"802.1Q", "link add DEV link eth type vlan id 5"},
	// Linux counts these two tags against the MTU when a program sends them.
	{"802.1ad", "link add outer up link eth type vlan proto 802.1ad id 6\nlink add DEV link outer mtu 1492 type vlan id 7"},
	{"VXLAN", "link add DEV mtu 1400 type vxlan id 1 remote PEER4 dstport 4789 noudpcsum"},
	{"VXLAN on 8472", "link add DEV mtu 1400 type vxlan id 2 remote PEER6 dstport 8472"},
	{"VXLAN-GPE", "link add DEV up mtu 1400 type vxlan gpe external dstport 4790\n" +
		"route add FAR4 encap ip id 3 dst PEER4 dev DEV\nroute add FAR6 encap ip id 3 dst PEER4 dev DEV"},
	{"Geneve", "link add DEV mtu 1400 type geneve id 4 remote PEER4 udpcsum"},
	{"GRE", "link add DEV type gre remote PEER4"},
	{"gretap", "link add DEV type gretap remote PEER4 key 5 csum"},
	{"ip6gre", "link add DEV mtu 1400 type ip6gre local OWN6 remote PEER6 csum"},
	{"IPIP and SIT", "link add DEV type sit mode any local OWN4 remote PEER4"},
	{"ip6tnl", "link add DEV mtu 1400 type ip6tnl mode any local OWN6 remote PEER6"},
	// Two tunnels of a kind cannot share their ends, so this runs between the addresses of "plain".
	{"GUE", "fou add port 5555 gue\nlink add DEV type sit mode any local OWN0 remote PEER0 encap gue encap-dport 5555 encap-csum"},
	{"ERSPAN", "link add DEV type erspan local OWN4 remote PEER4 seq key 6 erspan_ver 1 erspan 7"},
	{"MPLS", "link add DEV type dummy\nroute add FAR4 encap mpls 0 via PEER4 mtu 1400\nroute add FAR6 encap mpls 2 via PEER6 mtu 1400"},
}

// Linux makes the traffic, with its offloads on, and Linux judges what arrives.
func TestLinuxTrafficMatrix(t *testing.T) {
	if !guest.Inside() {
		testenv.Program(t, "ip", "iproute2")
		testenv.Program(t, "ethtool", "ethtool")
		guest.Test(t, guest.Config{
			Kernel: "6.12", MemoryMiB: 1024, HostUsr: true, Programs: []string{"./cmd/gopmd"}, Timeout: 10 * time.Minute,
			Modules: []string{"crc32c_generic", "veth", "macvlan", "8021q", "vxlan", "geneve", "ip_gre", "ip6_gre", "sit", "ip6_tunnel", "sctp",
				"fou", "dummy", "mpls_router", "mpls_iptunnel", "mpls_gso"},
		}, "")
		return
	}
	for _, driver := range []string{"net_af_packet", "net_af_xdp"} {
		t.Run(driver, func(t *testing.T) {
			line := netlab.LineForTest(t, netlab.VethOptions{})
			for side, host := range []*netlab.Namespace{line.Left, line.Right} {
				wrapHost(t, host, side+1)
				// A host believes an unfinished checksum, but verifies one that was finished on the way.
				turnOff(t, line.Middle, []string{"left", "right"}[side], "tx")
			}
			f := testprog.Start(t, line.Middle, exec.Command("gopmd", "fwd", "--no-huge", "--no-telemetry",
				"--vdev", driver+"0,iface=left", "--vdev", driver+"1,iface=right", "--", "--json", "--idle=sleep", "--duration=600"))
			netlab.CheckPing(t, line.Left, netlab.RightIPv4)
			// A veth cuts large segments itself before an XDP program.
			crossMatrix(t, line, driver == "net_af_packet")
			var report forward.Report
			testenv.Must(t, json.Unmarshal([]byte(f.Stop().Stdout()), &report))
			for _, p := range report.Ports {
				if p.RxErrors+p.RxMissed+p.TxDropped != 0 {
					t.Errorf("packets were lost: %+v", p)
				}
			}
		})
	}
}

// wrappedAddrs returns the addresses of host 1 or 2 on one of the wrappings.
func wrappedAddrs(link, host int) [2]netip.Addr {
	return [2]netip.Addr{netip.AddrFrom4([4]byte{198, 18, byte(link), byte(host)}), netip.MustParseAddr(fmt.Sprintf("2001:2:0:%d::%d", link, host))}
}

func wrapHost(t *testing.T, n *netlab.Namespace, host int) {
	const bigTCP = 185000
	testenv.Must(t, n.Sysctl("ipv4/tcp_min_tso_segs", "100"), n.Sysctl("ipv4/tcp_wmem", "4096 1000000 1000000"),
		n.Sysctl("ipv4/tcp_rmem", "4096 1000000 1000000"), n.Sysctl("ipv6/conf/default/accept_dad", "0"),
		n.WithLink("eth", func(eth netlink.Link) error { return n.Netlink.LinkSetGSOMaxSize(eth, bigTCP) }),
		n.WithLink("eth", func(eth netlink.Link) error { return n.Netlink.LinkSetGSOIPv4MaxSize(eth, bigTCP) }))
	// A tunnel that gave up on its peer before the forwarder started would fail the next connection.
	testenv.Must(t, n.Sysctl("ipv4/neigh/eth/mcast_solicit", "10000"), n.Sysctl("ipv6/neigh/eth/mcast_solicit", "10000"))
	testenv.Must(t, n.Sysctl("mpls/platform_labels", "16"), n.Sysctl("mpls/conf/eth/input", "1"))
	v4, v6 := []string{1: netlab.LeftIPv4, netlab.RightIPv4}, []string{1: netlab.LeftIPv6, netlab.RightIPv6}
	script := fmt.Sprintf("route add %s dev eth initcwnd 200 initrwnd 300\nroute add %s dev eth initcwnd 200 initrwnd 300\n", v4[3-host], v6[3-host])
	for i, w := range wrappings {
		own, far := wrappedAddrs(i, host), wrappedAddrs(i, 3-host)
		script += strings.NewReplacer("DEV", fmt.Sprint("wrap", i), "OWN4", v4[host], "OWN6", v6[host], "PEER4", v4[3-host], "PEER6", v6[3-host],
			"OWN0", wrappedAddrs(0, host)[0].String(), "PEER0", wrappedAddrs(0, 3-host)[0].String(), "FAR4", far[0].String(), "FAR6", far[1].String(),
		).Replace(fmt.Sprintf("%s\nlink set DEV up\naddress add %v/24 dev DEV\naddress add %v/64 dev DEV nodad\n", w.commands, own[0], own[1]))
	}
	var output bytes.Buffer
	ip := exec.Command("/usr/bin/ip", "-force", "-batch", "-") // the one in PATH leads to busybox
	ip.Stdin, ip.Stderr = strings.NewReader(script), &output
	if err := n.Run(ip); err != nil {
		t.Fatalf("ip: %v: %s", err, &output)
	}
}

func crossMatrix(t *testing.T, line netlab.Line, large bool) {
	for i, w := range wrappings {
		t.Run(w.name, func(t *testing.T) {
			for _, to := range wrappedAddrs(i, 2) {
				if large && w.name != "ERSPAN" { // whose frames are numbered, so Linux cuts them
					expectLongerThan(t, line.Left, 2000)
				}
				crossStream(t, line, unix.IPPROTO_TCP, to, 20_000)
				crossStream(t, line, unix.IPPROTO_SCTP, to, 20_000)
				crossDatagram(t, line, to)
			}
		})
	}
	for _, to := range []string{netlab.RightIPv4, netlab.RightIPv6} {
		t.Run("BIG TCP to "+to, func(t *testing.T) {
			if large {
				expectLongerThan(t, line.Left, 66000)
			}
			crossStream(t, line, unix.IPPROTO_TCP, netip.MustParseAddr(to), 400_000)
		})
	}
}

// expectLongerThan requires that the host sends such a packet before the test ends.
func expectLongerThan(t *testing.T, host *netlab.Namespace, n uint32) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_LEN},
		{Code: unix.BPF_JMP | unix.BPF_JGT, K: n, Jf: 1},
		{Code: unix.BPF_RET, K: 1},
		{Code: unix.BPF_RET},
	}
	fd := socketIn(t, host, unix.AF_PACKET, unix.SOCK_RAW, 0)
	const all = unix.ETH_P_ALL << 8 // in network order; guests are little-endian
	testenv.Must(t, unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}),
		host.WithLink("eth", func(eth netlink.Link) error {
			return unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: eth.Attrs().Index})
		}))
	t.Cleanup(func() {
		defer unix.Close(fd)
		if _, err := unix.Read(fd, make([]byte, 1)); err != nil {
			t.Errorf("Linux made no packet of over %d bytes: %v", n, err)
		}
	})
}

func socketIn(t *testing.T, n *netlab.Namespace, family, kind, protocol int) (fd int) {
	testenv.Must(t, n.Do(func() (err error) {
		fd, err = unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
		return err
	}))
	return fd
}

// crossStream sends so many bytes from the left host, by TCP or SCTP.
func crossStream(t *testing.T, line netlab.Line, protocol int, to netip.Addr, length int) {
	t.Helper()
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: to.As16(), Port: 7000})
	if to.Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: to.As4(), Port: 7000}
	}
	listening, dialling := socketIn(t, line.Right, family, unix.SOCK_STREAM, protocol), socketIn(t, line.Left, family, unix.SOCK_STREAM, protocol)
	testenv.Must(t, unix.Bind(listening, address), unix.Listen(listening, 1))
	if err := unix.Connect(dialling, address); err != unix.EINPROGRESS {
		testenv.Must(t, err)
	}
	file, client := os.NewFile(uintptr(listening), "listener"), os.NewFile(uintptr(dialling), "client")
	defer file.Close()
	defer client.Close()
	listener, err := net.FileListener(file)
	testenv.Must(t, err)
	defer listener.Close()
	deadline := time.Now().Add(testenv.Patience)
	testenv.Must(t, listener.(*net.TCPListener).SetDeadline(deadline), client.SetDeadline(deadline))
	server, err := listener.Accept()
	if err != nil {
		t.Fatalf("protocol %d to %v: %v", protocol, to, err)
	}
	defer server.Close()
	testenv.Eventually(t, "the client is connected", func() bool { _, err := unix.Getpeername(dialling); return err == nil })

	want, got := make([]byte, length), make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	_, err = client.Write(want) // which fits the socket's buffer
	testenv.Must(t, err, server.SetDeadline(deadline))
	if n, err := io.ReadFull(server, got); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("protocol %d to %v: %d bytes arrived, changed or too few: %v", protocol, to, n, err)
	}
}

func crossDatagram(t *testing.T, line netlab.Line, to netip.Addr) {
	t.Helper()
	sender, receiver := udpPair(t, line.Left, line.Right, to.String(), 7000)
	defer sender.Close()
	defer receiver.Close()
	want, got := bytes.Repeat([]byte("odd"), 333), make([]byte, 2000)
	_, err := sender.Write(want)
	testenv.Must(t, err, receiver.SetDeadline(time.Now().Add(testenv.Patience)))
	if n, err := receiver.Read(got); err != nil || !bytes.Equal(got[:n], want) {
		t.Fatalf("UDP to %v: %d bytes arrived, changed or too few: %v", to, n, err)
	}
}
