package afxdp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// Linux 6.1 cannot tell a program of VLAN tags. The other kernel can, and has
// zero-copy mode in virtio_net.
func TestInGuest(t *testing.T) {
	for _, kernel := range []string{"6.1", "backports"} {
		t.Run(kernel, func(t *testing.T) {
			if !guest.Inside() {
				guest.Test(t, guestConfig(kernel), "")
				return
			}
			if kernel == "backports" {
				t.Run("ZeroCopy", testZeroCopy)
			}
			t.Run("RuleLimit", TestRuleLimit)
			t.Run("StrippingNIC", testStrippingNIC)
			t.Run("Native", func(t *testing.T) { testLinuxTraffic(t, "") })
			t.Run("Generic", func(t *testing.T) { testLinuxTraffic(t, ",mode=skb") })
		})
	}
}

// guestConfig joins eth0 to eth1, which are e1000s, and eth2 to eth3.
func guestConfig(kernel string) guest.Config {
	c := guest.Config{Kernel: kernel, Timeout: 8 * time.Minute,
		Modules: strings.Fields("e1000 veth 8021q vxlan geneve ip_gre ip6_gre ipip ip6_tunnel sctp")}
	nics := []string{"e1000", "e1000"}
	if kernel == "backports" {
		const virtio = "virtio-net-pci,disable-legacy=on,iommu_platform=on"
		nics, c.Modules = append(nics, virtio, virtio), append(c.Modules, "virtio_pci", "virtio_net")
		c.IOMMU, c.Hugepages = guest.FullIOMMU, 48
	} else {
		c.Modules = append([]string{"crc32c_generic"}, c.Modules...) // which sctp would ask modprobe for
	}
	for i, nic := range nics {
		c.Args = append(c.Args, "-netdev", fmt.Sprintf("hubport,id=n%d,hubid=%d", i, i/2), "-device", fmt.Sprintf("%s,netdev=n%d,romfile=", nic, i))
	}
	return c
}

// nicLab has two of the guest's NICs as "a" and "b".
func nicLab(t *testing.T, policy hugepage.Policy, a, b string) *lab {
	l := labIn(t, netlab.ForTest(t), policy)
	var namespace netns.NsHandle
	l.must(l.net.Silence(), l.net.Do(func() (err error) {
		namespace, err = netns.Get()
		return err
	}))
	defer namespace.Close()
	for name, nic := range map[string]string{"a": a, "b": b} {
		link, err := netlink.LinkByName(nic)
		l.must(err)
		rename := func(moved netlink.Link) error { return l.net.Netlink.LinkSetName(moved, name) }
		l.must(netlink.LinkSetNsFd(link, int(namespace)), l.net.WithLink(nic, rename), l.net.SetUp(name, true))
	}
	l.must(l.net.WaitRunning("a"), l.net.WaitRunning("b"))
	return l
}

// broadcast gets a frame past a NIC's address filter. Promiscuous mode would not
// do, as virtio_net passes that on to the device in the background.
func broadcast(frame []byte) []byte {
	copy(frame, "\xff\xff\xff\xff\xff\xff")
	return frame
}

func testZeroCopy(t *testing.T) {
	l := nicLab(t, hugepage.Require, "eth2", "eth3")
	domains, _ := os.ReadFile("/sys/kernel/iommu_groups/0/type") // checked next
	testenv.WantText(t, string(domains), "DMA")
	check := func(pool *mbuf.Pool, zeroCopy, staged bool) {
		t.Helper()
		var ends [2]*end
		for i, name := range []string{"a", "b"} {
			l.must(l.net.Do(func() error {
				ends[i] = l.lease(ethdev.Open(l.rt, driverName+"_"+name+",iface="+name, ethdev.Config{Pool: pool, Depth: 256}))
				return nil
			}))
			if s := ends[i].device().sockets[0]; s.mode.ZeroCopy != zeroCopy || (s.stage != nil) != staged {
				t.Fatalf("the mode is %+v, with stage %p:\n%s", s.mode, s.stage, l.log.String())
			}
			ends[i].awaitLink(true)
		}
		defer func() {
			if t.Failed() {
				t.Logf("zero-copy %v, staged %v: %+v, %+v\n%s", zeroCopy, staged, ends[0].Stats(), ends[1].Stats(), l.log.String())
			}
		}()
		const burst, total = 20, 600
		for first := 0; first < total; first += burst {
			var frames [][]byte
			for i := range burst {
				frames = append(frames, broadcast(frame(1514-2*(first+i), i)))
			}
			ends[0].send(0, frames...)
			for range frames {
				ends[1].tx[0].SendOrDrop([]mbuf.Buf{ends[1].receive(0)})
			}
			ends[0].expect(0, frames...)
		}
		for _, e := range ends {
			testenv.Eventually(t, "all count as sent", func() bool { return e.Stats().TxPackets == total })
			if drops := e.Stats().Drops; len(drops) > 0 {
				t.Errorf("dropped: %v", drops)
			}
		}
		if zeroCopy && !staged {
			changeRules(ends[0], ends[1], 2)
		}
		l.must(l.net.SetUp("a", false))
		ends[0].awaitLink(false)
		ends[0].loses("while down")
		l.must(l.net.SetUp("a", true))
		ends[0].close()
		ends[1].close()
	}
	check(nil, true, false)
	check(l.pool, false, false) // its buffers cross base pages
	testenv.WantText(t, l.log.String(), "PoolConfig.WithinPage")

	pool := l.newPool(mbuf.PoolConfig{Size: 1024, WithinPage: true})
	isolated := l.open("a", ethdev.Config{Pool: pool, Depth: minRing, Isolated: true})
	if isolated.device().sockets[0].mode.ZeroCopy {
		t.Error("Linux's traffic depends on the buffers of an isolated port")
	}
	isolated.close()
	l.must(netlab.Veth(netlab.End{In: l.net, Name: "c"}, netlab.End{In: l.net, Name: "d"}, netlab.VethOptions{Queues: maxDirect}))
	l.open("c", ethdev.Config{Pool: pool, Queues: maxDirect, Depth: minRing})
	check(pool, true, true)
}

func testStrippingNIC(t *testing.T) {
	l := nicLab(t, hugepage.Never, "eth0", "eth1")
	strips := func() bool { return slices.Contains(features(t, l.net, "b"), "rx-vlan-hw-parse") }
	before := strips()
	a, b := l.open("a", ethdev.Config{}), l.open("b", ethdev.Config{})
	l.must(l.net.WaitRunning("a"), l.net.WaitRunning("b"))
	if a.device().unfinished {
		t.Error("frames from a wire are searched for unfinished checksums")
	}
	// With 8021q loaded, the NIC filters by VLAN, and only promiscuous mode opens that filter.
	want, marker := broadcast(tagged("\x81\x00\xa0\x64", 1)), broadcast(frame(60, 2))
	a.send(0, want, marker)
	b.expect(0, marker)
	l.must(b.SetPromiscuous(true))
	a.send(0, want, marker)
	b.expect(0, want, marker)
	if b.close(); !before || !strips() {
		t.Errorf("stripping was %v, and is now %v", before, strips())
	}
}

// testLinuxTraffic leaves every offload of the hosts as Linux sets it.
func testLinuxTraffic(t *testing.T, keys string) {
	line := netlab.LineForTest(t, netlab.VethOptions{Queues: 2})
	hosts := []*netlab.Namespace{line.Left, line.Right}
	v4 := []net.IP{net.ParseIP(netlab.LeftIPv4), net.ParseIP(netlab.RightIPv4)}
	v6 := []net.IP{net.ParseIP(netlab.LeftIPv6), net.ParseIP(netlab.RightIPv6)}
	targets := map[string]string{"IPv4": netlab.RightIPv4, "IPv6": netlab.RightIPv6}
	for i, host := range hosts {
		inhabit(t, host)
		eth, err := host.Netlink.LinkByName("eth")
		testenv.Must(t, err)
		// A slow guest must not give up on a neighbour.
		patient := func(name string) {
			for _, setting := range []string{"ipv4/neigh/%s/mcast_solicit", "ipv6/neigh/%s/mcast_solicit"} {
				testenv.Must(t, host.Sysctl(fmt.Sprintf(setting, name), "1000"))
			}
		}
		patient("eth")
		on := func(name string) netlink.LinkAttrs {
			return netlink.LinkAttrs{Name: name, ParentIndex: eth.Attrs().Index, TxQLen: -1}
		}
		for n, link := range []netlink.Link{
			&netlink.Vlan{LinkAttrs: on("vlan"), VlanId: 100},
			&netlink.Vlan{LinkAttrs: on("qinq"), VlanId: 200, VlanProtocol: netlink.VLAN_PROTOCOL_8021AD},
			&netlink.Vxlan{LinkAttrs: on("vxlan"), VxlanId: 5, Group: v4[1-i], Port: 4789, UDPCSum: true},
			&netlink.Vxlan{LinkAttrs: on("vxlan-6"), VxlanId: 6, Group: v6[1-i], Port: 8472},
			&netlink.Geneve{LinkAttrs: on("geneve"), ID: 7, Remote: v4[1-i], Dport: 6081},
			&netlink.Gretun{LinkAttrs: on("gre"), Local: v4[i], Remote: v4[1-i], PMtuDisc: 1},
			&netlink.Gretap{LinkAttrs: on("gretap-6"), Local: v6[i], Remote: v6[1-i]},
			&netlink.Iptun{LinkAttrs: on("ipip"), Local: v4[i], Remote: v4[1-i], PMtuDisc: 1},
		} {
			name := link.Attrs().Name
			link.Attrs().MTU = 1380
			testenv.Must(t, host.Netlink.LinkAdd(link))
			patient(name)
			targets[name+"/IPv4"] = fmt.Sprintf("198.51.100.%d", 4*n+i+1)
			testenv.Must(t, host.SetUp(name, true), host.AddAddress(name, targets[name+"/IPv4"]+"/30"))
			if name != "ipip" {
				targets[name+"/IPv6"] = fmt.Sprintf("2001:db8:%d::%d", n+1, i+1)
				testenv.Must(t, host.AddAddress(name, targets[name+"/IPv6"]+"/64"))
			}
		}
	}
	forward(t, line, keys)
	for name, address := range targets {
		for protocol, number := range map[string]int{"TCP": unix.IPPROTO_TCP, "SCTP": unix.IPPROTO_SCTP} {
			t.Run(name+"/"+protocol, func(t *testing.T) { testenv.Must(t, stream(line, netip.MustParseAddr(address), number)) })
		}
	}
}

// stream sends enough for large segments from the left host to the right.
func stream(line netlab.Line, to netip.Addr, protocol int) error {
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Port: 7000, Addr: to.As16()})
	if to.Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Port: 7000, Addr: to.As4()}
	}
	var sockets [2]*os.File
	var fds [2]int
	for i, host := range []*netlab.Namespace{line.Left, line.Right} {
		if err := host.Do(func() (err error) {
			fds[i], err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
			return err
		}); err != nil {
			return err
		}
		sockets[i] = os.NewFile(uintptr(fds[i]), "socket")
		defer sockets[i].Close()
	}
	if err := cmp.Or(unix.Bind(fds[1], address), unix.Listen(fds[1], 1)); err != nil {
		return err
	}
	if err := unix.Connect(fds[0], address); !errors.Is(err, unix.EINPROGRESS) && err != nil {
		return err
	}
	deadline := time.Now().Add(testenv.Patience)
	for _, err := unix.Getpeername(fds[0]); err != nil; _, err = unix.Getpeername(fds[0]) {
		if time.Sleep(time.Millisecond); time.Now().After(deadline) {
			return fmt.Errorf("no connection: %w", err)
		}
	}
	fd, _, err := unix.Accept4(fds[1], unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
	for ; errors.Is(err, unix.EAGAIN) && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		fd, _, err = unix.Accept4(fds[1], unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
	}
	if err != nil {
		return err
	}
	server := os.NewFile(uintptr(fd), "socket")
	defer server.Close()
	want, got := make([]byte, 48<<10), make([]byte, 48<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want) // cannot fail
	go sockets[0].Write(want)                     //nolint:errcheck // the reader reports it
	if err := server.SetDeadline(deadline); err != nil {
		return err
	}
	if _, err := io.ReadFull(server, got); err != nil || bytes.Equal(got, want) {
		return err
	}
	return errors.New("the stream was changed")
}
