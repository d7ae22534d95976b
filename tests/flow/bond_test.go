package flow_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/net/afpacket"
	"github.com/gopmd/gopmd/pmd/net/bonding"
)

const bondPeerAddress, bondAddress = "192.0.2.1", "192.0.2.2"

var bondPeerMAC, bondMAC = net.HardwareAddr{2, 0, 0, 0, 0, 1}, net.HardwareAddr{2, 0, 0, 0, 0, 2}

// TestBondWithLinux joins two hosts. The left one has a Linux bond or bridge on two
// links, and the right one is behind a program that forwards to and from a bond.
func TestBondWithLinux(t *testing.T) {
	if !guest.Inside() {
		testenv.Program(t, "nstat", "iproute2")
		testenv.Program(t, "ping", "iputils-ping")
		guest.Test(t, guest.Config{
			Kernel: "6.12", MemoryMiB: 768, HostUsr: true, Timeout: 10 * time.Minute, Modules: []string{"veth", "bridge", "bonding max_bonds=0"},
		}, "")
		return
	}
	bond := func(mode netlink.BondMode) netlink.Link {
		b := netlink.NewLinkBond(netlink.LinkAttrs{})
		b.Mode, b.Miimon, b.XmitHashPolicy = mode, 20, netlink.BOND_XMIT_HASH_POLICY_LAYER3_4
		if mode == netlink.BOND_MODE_802_3AD {
			b.LacpRate = netlink.BOND_LACP_RATE_FAST
		}
		return b
	}
	for _, c := range []struct {
		name         string
		linux        netlink.Link
		keys, active string
	}{
		{"802.3ad", bond(netlink.BOND_MODE_802_3AD), "mode=4,xmit_policy=l34,lacp_rate=fast", "++"},
		{"balance-xor", bond(netlink.BOND_MODE_BALANCE_XOR), "mode=2,xmit_policy=l34", "++"},
		{"active-backup", bond(netlink.BOND_MODE_ACTIVE_BACKUP), "mode=1", "+-"},
		// A bridge floods to both members, and must be told when the bond returns to its primary.
		{"bridge", &netlink.Bridge{MulticastSnooping: new(false)}, "mode=1,primary=net_af_packet0", "+-"},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newBondLab(t, c.linux, c.keys)
			l.await(c.active)
			if c.name == "802.3ad" {
				l.checkIdleLACP()
			}
			l.forward()
			for _, s := range l.streams() {
				s.settle() // Linux takes its own time to use a link
			}
			netlab.CheckPing(t, l.Left, bondAddress)
			netlab.EchoStream(t, l.Line, bondAddress+":7000", bondAddress+":7000", new(net.Dialer), 1<<19)
			// From here on, no ARP can tell a bridge where the bond is.
			testenv.Must(t, l.Left.Pin("eth", bondAddress, bondMAC), l.Right.Pin("eth", bondPeerAddress, bondPeerMAC))
			l.expectNoLoss("at first", c.active)

			l.failOver()
			l.expectNoLoss("after the fail-over", "-+")

			testenv.Must(t, l.Left.SetUp("cable0", true), l.Left.WaitRunning("cable0"))
			if c.name == "active-backup" {
				return // without a primary, neither end moves back
			}
			l.await(c.active)
			l.expectNoLoss("after the repair", c.active)
		})
	}
}

type bondLab struct {
	netlab.Line
	t     *testing.T
	rt    *eal.Runtime
	ports []*ethdev.Port // the bond, and the port to the right host
}

func newBondLab(t *testing.T, linux netlink.Link, keys string) *bondLab {
	l := &bondLab{t: t, Line: netlab.Line{Left: netlab.ForTest(t), Middle: netlab.ForTest(t), Right: netlab.ForTest(t)}}
	veth := func(n *netlab.Namespace, name, inMiddle string) error {
		return netlab.Veth(netlab.End{In: n, Name: name}, netlab.End{In: l.Middle, Name: inMiddle}, netlab.VethOptions{})
	}
	testenv.Must(t, l.Left.Silence(), l.Middle.Silence(), l.Right.Silence(),
		veth(l.Left, "cable0", "member0"), veth(l.Left, "cable1", "member1"), veth(l.Right, "eth", "right"))
	*linux.Attrs() = netlink.NewLinkAttrs()
	linux.Attrs().Name, linux.Attrs().HardwareAddr = "eth", bondPeerMAC
	testenv.Must(t, l.Left.Netlink.LinkAdd(linux),
		l.Right.WithLink("eth", func(link netlink.Link) error { return l.Right.Netlink.LinkSetHardwareAddr(link, bondMAC) }))
	for _, i := range []string{"0", "1"} {
		enslave := func(link netlink.Link) error { return l.Left.Netlink.LinkSetMaster(link, linux) }
		testenv.Must(t, l.Left.SetUp("cable"+i, false), l.Left.WithLink("cable"+i, enslave), l.Left.SetUp("cable"+i, true), l.Middle.WaitRunning("member"+i))
	}
	testenv.Must(t, l.Left.SetUp("eth", true), l.Left.AddAddress("eth", bondPeerAddress+"/24"), l.Right.AddAddress("eth", bondAddress+"/24"))

	l.rt = porttest.Runtime(t, "net_af_packet1,iface=member1",
		"net_bonding0,member=net_af_packet0,member=net_af_packet1,mac="+bondMAC.String()+","+keys,
		"net_af_packet0,iface=member0", "net_af_packet2,iface=right")
	testenv.Must(t, l.Middle.Do(func() (err error) {
		l.ports, err = ethdev.OpenAll(l.rt, ethdev.Config{})
		return err
	}))
	testenv.Must(t, l.ports[1].SetPromiscuous(true))
	return l
}

// await waits for the members to be in use or not, as in "+-".
func (l *bondLab) await(want string) {
	testenv.Eventually(l.t, "the members are "+want, func() bool {
		got := ""
		for _, m := range bonding.Members(l.rt, l.ports[0]) {
			got += map[bool]string{true: "+", false: "-"}[m.Active]
		}
		return got == want
	})
}

// checkIdleLACP lets more than a timeout pass before the program has touched a queue.
func (l *bondLab) checkIdleLACP() {
	var report string
	agreed := func() bool {
		testenv.Must(l.t, l.Left.Do(func() error {
			text, err := os.ReadFile("/proc/thread-self/net/bonding/eth")
			report = string(text)
			return err
		}))
		// Both ends of both links are active, fast, aggregated, in sync, collecting and distributing.
		return strings.Count(report, "port state: 63") == 4
	}
	testenv.Eventually(l.t, "Linux agrees", agreed)
	heard := func() uint64 { return l.ports[0].DeviceCounters()["rx_lacp"] }
	enough := heard() + 2*5
	testenv.Eventually(l.t, "Linux has sent five more LACPDUs on each link", func() bool {
		if !agreed() {
			l.t.Fatalf("LACP lapsed while the program was idle:\n%s", report)
		}
		time.Sleep(50 * time.Millisecond)
		return heard() >= enough
	})
	testenv.WantText(l.t, report, "Number of ports: 2", "Partner Mac Address: "+bondMAC.String())
	if s := l.ports[0].Stats(); s.TxPackets+s.RxPackets+s.TxDropped != 0 {
		l.t.Errorf("LACP's frames count as the program's: %+v", s)
	}
}

// forward runs a forwarder that sleeps when it is idle, until the test ends.
func (l *bondLab) forward() {
	ctx, cancel := context.WithCancel(context.Background())
	cache := l.ports[0].Pool().NewCache()
	var rx [2]*ethdev.RxQueue
	var tx [2]*ethdev.TxQueue
	for i, port := range l.ports {
		var rxErr, txErr error
		rx[i], rxErr = port.LeaseRx(0, cache)
		tx[i], txErr = port.LeaseTx(0, cache)
		testenv.Must(l.t, rxErr, txErr)
	}
	sleeper, err := ethdev.NewSleeper(ctx, rx[:]...)
	testenv.Must(l.t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for burst := make([]mbuf.Buf, 32); ctx.Err() == nil; {
			moved := 0
			for i := range rx {
				moved += tx[1-i].SendOrDrop(burst[:rx[i].Receive(burst)])
			}
			sleeper.Polled(moved)
		}
	})
	l.t.Cleanup(func() {
		cancel()
		running.Wait()
		sleeper.Close()
		for i := range rx {
			rx[i].Release()
			tx[i].Release()
		}
		cache.Close()
	})
}

// bondStream is numbered datagrams in many flows, one at a time. No answer comes back
// to teach a bridge anything.
type bondStream struct {
	t          *testing.T
	from       []net.Conn
	to         *net.UDPConn
	sent, lost int
	seen       map[uint32]bool
}

const bondFlows = 32

// streams returns one towards the bond and one from it.
func (l *bondLab) streams() []*bondStream {
	return []*bondStream{l.stream(l.Left, l.Right, bondAddress), l.stream(l.Right, l.Left, bondPeerAddress)}
}

func (l *bondLab) stream(from, to *netlab.Namespace, address string) *bondStream {
	s := &bondStream{t: l.t, seen: map[uint32]bool{}}
	testenv.Must(l.t, to.Do(func() (err error) {
		s.to, err = net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(address)})
		return err
	}))
	l.t.Cleanup(func() { _ = s.to.Close() })
	for range bondFlows {
		testenv.Must(l.t, from.Do(func() error {
			conn, err := net.Dial("udp", s.to.LocalAddr().String())
			if s.from = append(s.from, conn); err == nil {
				l.t.Cleanup(func() { _ = conn.Close() })
			}
			return err
		}))
	}
	return s
}

// pass sends the next datagram, and reports whether it came in time. One that is late is not lost.
func (s *bondStream) pass(patience time.Duration) bool {
	number := uint32(s.sent)
	_, err := s.from[s.sent%bondFlows].Write(binary.BigEndian.AppendUint32(nil, number))
	testenv.Must(s.t, err, s.to.SetReadDeadline(time.Now().Add(patience)))
	s.sent, s.lost = s.sent+1, s.lost+1
	for room := make([]byte, 4); !s.seen[number]; s.lost-- {
		if _, err := s.to.Read(room); err != nil {
			return false
		}
		got := binary.BigEndian.Uint32(room)
		if s.seen[got] {
			s.t.Fatalf("datagram %d came twice", got)
		}
		s.seen[got] = true
	}
	return true
}

// settle sends until every flow has passed.
func (s *bondStream) settle() {
	inARow := 0
	for deadline := time.Now().Add(testenv.Patience); inARow < 2*bondFlows; inARow++ {
		if !s.pass(200 * time.Millisecond) {
			inARow = -1
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("traffic does not recover: %v", s)
		}
	}
}

func (s *bondStream) String() string { return fmt.Sprintf("%d of %d datagrams lost", s.lost, s.sent) }

// expectNoLoss also requires that just the active members carry the traffic.
func (l *bondLab) expectNoLoss(when, active string) {
	l.await(active)
	members := bonding.Members(l.rt, l.ports[0])
	// Inwards comes first, so that only the bond's own announcement can have taught a bridge.
	for _, s := range l.streams() {
		s.settle()
		for _, m := range members {
			m.Port.ResetStats()
		}
		for range 2 * bondFlows {
			if !s.pass(testenv.Patience) {
				l.t.Fatalf("%s: %v", when, s)
			}
		}
	}
	for _, m := range members {
		if sent := m.Port.Stats().TxPackets; m.Active != (sent >= 2) {
			l.t.Errorf("%s: %+v sent %d packets", when, m, sent)
		}
	}
}

// failOver pulls a cable under traffic in both directions. Linux takes its own time to report
// that the link is down, so only the losses from then on are the bond's.
func (l *bondLab) failOver() {
	const before, after = 50, 150
	streams := l.streams()
	in, out := streams[0], streams[1]
	dropped := l.ports[0].Stats().TxDropped
	pass := func(times int) {
		for range times {
			in.pass(2 * time.Millisecond)
			out.pass(2 * time.Millisecond)
		}
	}
	pass(before)
	pulled := make(chan error, 1)
	go func() { pulled <- l.Left.SetUp("cable0", false) }()
	testenv.Eventually(l.t, "the cable is out", func() bool { pass(1); return len(pulled) > 0 })
	testenv.Must(l.t, <-pulled)
	testenv.Eventually(l.t, "Linux reports that the link is down", func() bool {
		pass(1)
		link, err := l.Middle.Netlink.LinkByName("member0")
		testenv.Must(l.t, err)
		return link.Attrs().OperState != netlink.OperUp
	})
	first := out.sent
	pass(after)
	in.settle()
	out.settle()
	dropped = l.ports[0].Stats().TxDropped - dropped
	lostSince := 0
	for number := first; number < first+after; number++ {
		if !out.seen[uint32(number)] {
			lostSince++
		}
	}
	l.t.Logf("fail-over: to the bond, %v; from it, %v, and it counted %d; %d after Linux reported the link down", in, out, dropped, lostSince)
	if lostSince > after/3 {
		l.t.Errorf("the bond went on losing datagrams after Linux had reported the failure: %d of %d", lostSince, after)
	}
}
