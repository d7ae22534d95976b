package flow_test

import (
	"errors"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/flowtest"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// mlx5Silence keeps Linux from sending frames of its own.
const mlx5Silence = "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6"

func mlx5MatchesSoftware(t *testing.T) {
	everything := ethdev.Config{Filter: &ethdev.Filter{Promiscuous: true}}
	t.Run("VFIO", func(t *testing.T) {
		p, _ := onMLX5Model(t, nil, everything)
		p.compare(1, 20, 40, subject{adjust: withoutInnerTTL, place: inHardware})
	})
	t.Run("VFIOAndSoftware", func(t *testing.T) {
		p, _ := onMLX5Model(t, nil, ethdev.Config{Filter: everything.Filter, Isolated: true})
		p.compare(2, 20, 24, subject{isolated: true, place: func(flow.Rule) flow.Place { return flow.Anywhere }})
	})
	t.Run("Kernel", func(t *testing.T) {
		if !guest.Inside() {
			guest.Test(t, mlx5Guest(t, "6.1", mlx5Model(t, mlx5model.Config{Loopback: true})), mlx5Silence)
			return
		}
		rt := mlx5Runtime(t, nil)
		t.Run("Plain", func(t *testing.T) {
			openMLX5(t, rt, pciproxy.Address(0), everything).compare(3, 2, 10, subject{adjust: withoutInnerTTL, place: inHardware})
		})
		t.Run("Isolated", func(t *testing.T) {
			p := openMLX5(t, rt, pciproxy.Address(0), ethdev.Config{Filter: everything.Filter, Isolated: true})
			received := func() int {
				eth0, err := netlink.LinkByName("eth0")
				testenv.Must(t, err)
				return int(eth0.Attrs().Statistics.RxPackets)
			}
			before := received()
			p.compare(4, 2, 10, subject{adjust: withoutInnerTTL, place: inHardware, isolated: true, linux: func() int { return received() - before }})
		})
		t.Run("Controls", func(t *testing.T) {
			p := openMLX5(t, rt, pciproxy.Address(0), ethdev.Config{})
			p.checkFilters()
			p.checkCounters("rx_unicast_packets", "tx_unicast_packets")
		})
	})
	t.Run("DPDK", mlx5TakesRulesFromDPDK)
}

func mlx5Runtime(t *testing.T, logger *zerolog.Logger) *eal.Runtime {
	rt, err := eal.Init(eal.Config{Logger: logger})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, rt.Close()) })
	return rt
}

func inHardware(flow.Rule) flow.Place { return flow.Hardware }

// withoutInnerTTL removes the one field that no adapter promises.
func withoutInnerTTL(rule *flow.Rule) { rule.Match.Inner.TTL = flow.Field[uint8]{} }

func (p *mlx5Port) compare(seed uint64, rounds, rules int, s subject) {
	for _, rx := range p.rx {
		rx.Release()
	}
	p.rx = nil
	g := flowtest.New(seed)
	g.Queues, g.WellFormed = mlx5Queues, true
	s.port, s.inject = p.port, func(frame []byte) bool {
		p.send(frame)
		return true
	}
	s.compare(p.T, g, rounds, rules)
}

func mlx5SharesPort(t *testing.T) {
	if !guest.Inside() {
		near, far := mlx5Model(t, mlx5model.Config{}), mlx5Model(t, mlx5model.Config{Profile: "cx5"})
		mlx5model.Join(near, far)
		guest.Test(t, mlx5Guest(t, "6.12", near, far), mlx5Silence+"\nip address add 192.0.2.1/24 dev eth0\nip link set eth0 up")
		return
	}
	far := netlab.ForTest(t)
	var sender *net.UDPConn
	var thread int
	testenv.Must(t, far.Silence(), far.Do(func() (err error) {
		if thread, err = unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY, 0); err == nil {
			sender, err = net.ListenUDP("udp4", nil)
		}
		return err
	}))
	defer unix.Close(thread)
	defer sender.Close()
	eth1, err := netlink.LinkByName("eth1")
	testenv.Must(t, err)
	testenv.Must(t, netlink.LinkSetNsFd(eth1, thread), far.SetUp("eth1", true), far.AddAddress("eth1", "192.0.2.2/24"), far.WaitRunning("eth1"))
	ping := func() {
		t.Helper()
		testenv.Must(t, far.Run(exec.Command("ping", "-A", "-c", "3", "-w", "60", "192.0.2.1")))
	}
	ping()

	var log strings.Builder
	rt := mlx5Runtime(t, new(zerolog.New(zerolog.SyncWriter(&log)).Level(zerolog.WarnLevel)))
	p := openMLX5(t, rt, pciproxy.Address(0), ethdev.Config{Isolated: true})
	sockets := map[int]*net.UDPConn{}
	for _, port := range []int{7, 8, 9} {
		sockets[port], err = net.ListenUDP("udp4", &net.UDPAddr{Port: port})
		testenv.Must(t, err)
		defer sockets[port].Close()
	}
	serial := byte(0) // a datagram that went astray would be read in place of a later one
	send := func(port int) {
		serial++
		_, err := sender.WriteToUDP([]byte{31: serial}, &net.UDPAddr{IP: net.IPv4(192, 0, 2, 1), Port: port})
		testenv.Must(t, err)
	}
	toLinux := func(ports ...int) {
		t.Helper()
		for _, port := range ports {
			send(port)
			var got [32]byte
			testenv.Must(t, sockets[port].SetDeadline(time.Now().Add(testenv.Patience)))
			if _, err := sockets[port].Read(got[:]); err != nil || got[31] != serial {
				t.Fatalf("Linux read datagram %d on port %d, not %d: %v", got[31], port, serial, err)
			}
		}
		ping()
		p.poll(func(_ int, b mbuf.Buf) { t.Errorf("the port took %x", pooltest.Bytes(b)) })
	}
	toPort := func(port, wantQueue int) {
		t.Helper()
		send(port)
		arrived := false
		testenv.Eventually(t, "the datagram", func() bool {
			p.poll(func(queue int, b mbuf.Buf) {
				if packet.Ethernet(b.Bytes()).Type() == packet.EtherTypeARP && wantQueue < 0 {
					return
				}
				if arrived = true; pooltest.Bytes(b)[b.Len()-1] != serial || wantQueue >= 0 && queue != wantQueue {
					t.Errorf("queue %d got %x in place of datagram %d", queue, pooltest.Bytes(b), serial)
				}
			})
			return arrived
		})
	}
	toLinux(7, 8, 9)
	p.add(flow.Rule{Match: mlx5UDP(7), Queues: []int{3}})
	p.add(flow.Rule{Match: mlx5UDP(7), Queues: []int{1}}) // the kernel merges the two matches
	p.add(flow.Rule{Match: mlx5UDP(9), Drop: true})
	toPort(7, 3)
	send(9)
	toLinux(8)
	p.remove(0)
	toPort(7, 1)
	testenv.Must(t, p.port.SetLinkUp(false))
	toLinux(8)
	testenv.Must(t, p.port.SetLinkUp(true))
	p.remove(0)
	toLinux(7)
	if drops := p.port.Stats().Drops[ethdev.RxRuleDrop]; drops != 1 {
		t.Errorf("%d drops", drops)
	}
	// Software could run it only by taking packets that are Linux's.
	tunnel := flow.Match{Outer: mlx5UDP(flow.VXLANPort).Outer, Inner: flow.Headers{EtherType: flow.Is(packet.EtherTypeIPv4), TTL: flow.Is[uint8](1)}}
	if _, err := p.port.AddRule(flow.Rule{Match: tunnel}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a match that the adapter lacks: %v", err)
	}
	p.close()
	toLinux(9)
	if strings.Contains(log.String(), "SSH") {
		t.Errorf("an isolated port warned: %s", &log)
	}

	// This port takes ARP too, and answers none.
	eth0, err := net.InterfaceByName("eth0")
	testenv.Must(t, err)
	testenv.Must(t, far.Pin("eth1", "192.0.2.1", eth0.HardwareAddr))
	p = openMLX5(t, rt, pciproxy.Address(0), ethdev.Config{})
	toPort(8, -1)
	p.close()
	toLinux(8)
	testenv.WantText(t, log.String(), "eth0", "192.0.2.1", "SSH", "--flow-isolate-all")
}

func mlx5UDP(port uint16) flow.Match {
	return flow.Match{Outer: flow.Headers{EtherType: flow.Is(packet.EtherTypeIPv4), Protocol: flow.Is(packet.ProtocolUDP), DstPort: flow.Is(port)}}
}
