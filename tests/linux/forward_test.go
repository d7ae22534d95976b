package linux_test

import (
	"errors"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

// A crossing is a way for "gopmd fwd" to join the hosts of a Line.
type crossing struct {
	name    string
	devices []string
	args    []string
	veth    netlab.VethOptions
	// attach, if set, completes the path once the forwarder has been started.
	attach func(*testing.T, *netlab.Namespace)
	// check, if set, looks at the final counters.
	check func(*testing.T, []forward.PortReport)
}

var afPacket = crossing{name: "af_packet", devices: []string{"net_af_packet0,iface=left", "net_af_packet1,iface=right"}, check: segmentsPassedWhole}

var tap = crossing{name: "tap", devices: []string{"net_tap0,iface=left-tap", "net_tap1,iface=right-tap"}, attach: bridgeTaps, check: segmentsPassedWhole}

// crossings are the drivers. Other files may append to it from init.
var crossings = []crossing{afPacket, tap}

// variants only need their traffic checked.
var variants = []crossing{
	{name: "af_packet with fanout", devices: afPacket.devices, args: []string{"--rxq=3", "--txq=3"}},
	{name: "af_packet with fixed checksums", devices: afPacket.devices, args: []string{"--fix-checksums"}},
	{name: "af_packet with jumbo frames", devices: afPacket.devices, veth: netlab.VethOptions{MTU: 9000}},
	{name: "tap with queues", devices: tap.devices, args: []string{"--rxq=3", "--txq=3"}, attach: bridgeTaps},
	{name: "through a port without offloads", check: segmentsWereCut, devices: []string{
		"net_af_packet0,iface=left", "net_memif0,role=server,socket=crossing", // abstract, so within the namespace
		"net_memif1,role=client,socket=crossing", "net_af_packet1,iface=right",
	}},
}

func (c crossing) start(t *testing.T, args ...string) (netlab.Line, *forwarder) {
	line := netlab.LineForTest(t, c.veth)
	if c.attach != nil {
		netlab.NeedTap(t)
	}
	f := startForwarder(t, line.Middle, c.devices, append(args, c.args...)...)
	if c.attach != nil {
		c.attach(t, line.Middle)
	}
	netlab.CheckPing(t, line.Left, netlab.RightIPv4)
	return line, f
}

// bridgeTaps has Linux join each tap to the veth on its side.
func bridgeTaps(t *testing.T, n *netlab.Namespace) {
	for _, side := range []string{"left", "right"} {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = side + "-bridge"
		bridge := &netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}
		join := func(link netlink.Link) error { return n.Netlink.LinkSetMaster(link, bridge) }
		testenv.Must(t, n.WaitRunning(side+"-tap"), n.Netlink.LinkAdd(bridge),
			n.WithLink(side, join), n.WithLink(side+"-tap", join), n.SetUp(attrs.Name, true))
	}
}

func segmentsPassedWhole(t *testing.T, ports []forward.PortReport) {
	for _, p := range ports {
		if p.RxErrors != 0 || p.RxBytes <= 1514*p.RxPackets || p.TxBytes <= 1514*p.TxPackets {
			t.Errorf("want no errors, and packets larger than frames on average: %+v", p)
		}
	}
}

func segmentsWereCut(t *testing.T, ports []forward.PortReport) {
	if in, out := ports[0], ports[1]; out.TxPackets <= in.RxPackets || out.TxBytes > 1514*out.TxPackets {
		t.Errorf("%+v came in, and was not cut into frames: %+v", in, out)
	}
}

func TestPingAndTCPCross(t *testing.T) {
	run := func(c crossing, idle string) {
		t.Run(c.name+"/"+idle, func(t *testing.T) {
			line, f := c.start(t, "--idle="+idle)
			netlab.CheckPing(t, line.Right, netlab.LeftIPv6)
			netlab.CheckTCP(t, line, netlab.RightIPv4)
			netlab.CheckTCP(t, line, netlab.RightIPv6)
			if ports := f.report(t); c.check != nil {
				c.check(t, ports)
			}
		})
	}
	for _, c := range crossings {
		run(c, "poll")
		run(c, "sleep")
	}
	for _, c := range variants {
		run(c, "sleep")
	}
}

func TestBigTCPCrosses(t *testing.T) {
	const gsoMaxSize = 8 * 65535
	for _, c := range []crossing{afPacket, tap} {
		t.Run(c.name, func(t *testing.T) {
			line, f := c.start(t, "--idle=sleep")
			for _, host := range []*netlab.Namespace{line.Left, line.Right} {
				testenv.Must(t, host.WithLink("eth", func(eth netlink.Link) error {
					return errors.Join(host.Netlink.LinkSetGSOMaxSize(eth, gsoMaxSize), host.Netlink.LinkSetGSOIPv4MaxSize(eth, gsoMaxSize))
				}))
			}
			netlab.CheckTCP(t, line, netlab.RightIPv4)
			netlab.CheckTCP(t, line, netlab.RightIPv6)
			for _, p := range f.report(t) {
				if p.RxErrors != 0 || p.TxDropped != 0 {
					t.Errorf("packets were lost: %+v", p)
				}
			}
		})
	}
}

// A sleep ends after a second anyway, so a lost wake-up shows as a wait that long.
func TestNoWakeUpIsLost(t *testing.T) {
	const (
		datagrams = 400
		overslept = 900 * time.Millisecond
		excused   = 1 // by a loaded machine
	)
	for _, c := range crossings {
		t.Run(c.name, func(t *testing.T) {
			line, f := c.start(t, "--idle=sleep")
			from, to := udpPair(t, line.Left, line.Right, netlab.RightIPv4, 7000)
			defer from.Close()
			defer to.Close()
			testenv.Must(t, to.SetDeadline(time.Now().Add(testenv.Patience)))
			f.awaitSleep(t)
			late := 0
			for i := 0; i < datagrams && late <= excused; i++ {
				// The pauses sweep over the moments of falling asleep.
				for began := time.Now(); time.Since(began) < time.Duration(i)*5*time.Microsecond; {
				}
				began := time.Now()
				_, errWrite := from.Write([]byte{byte(i)})
				var got [1]byte
				_, errRead := to.Read(got[:])
				if testenv.Must(t, errWrite, errRead); got[0] != byte(i) {
					t.Fatalf("datagram %d arrived as %d", i, got[0])
				}
				if time.Since(began) > overslept {
					late++
				}
			}
			if late > excused {
				t.Errorf("%d datagrams waited for the sleep to time out", late)
			}
		})
	}
}

func TestForwarderOutlivesALinkFlapAndEndsWithItsInterface(t *testing.T) {
	for name, c := range map[string]crossing{"right": afPacket, "right-tap": tap} {
		t.Run(c.name, func(t *testing.T) {
			line, f := c.start(t, "--idle=sleep")
			ping := func() {
				if _, err := netlab.RunTool(t, line.Left, "iputils-ping", "ping", "-n", "-c1", "-W0.1", netlab.RightIPv4); err == nil {
					t.Error("a ping crossed")
				}
			}
			testenv.Must(t, line.Middle.SetUp(name, false))
			ping()
			f.awaitSleep(t)
			testenv.Must(t, line.Middle.SetUp(name, true))
			netlab.CheckPing(t, line.Left, netlab.RightIPv4)
			netlab.CheckTCP(t, line, netlab.RightIPv4)
			testenv.Must(t, line.Middle.Delete(name))
			ping()
			f.wantStatus = 1
			f.Expect(1, "link down", "link up", "has been deleted")
			if right := f.counters(t)[1]; right.TxDropped == 0 {
				t.Errorf("the lost ping is not counted: %+v", right)
			}
		})
	}
}
