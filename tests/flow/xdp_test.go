package flow_test

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/flowtest"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/afxdp"
)

const xdpMaxRules = 256

// xdpCase is an AF_XDP port on the veth "b", and the way that frames come to it.
type xdpCase struct {
	mode     afxdp.Mode
	queues   int
	isolated bool
	bridged  bool // frames cross a bridge, which takes their first tag out of them
	jumbo    bool // some frames take several buffers
	rules    int
}

func xdpMatchesSoftware(t *testing.T) {
	cases := func(t *testing.T, rounds int, jumbo bool) {
		t.Run("Native", xdpCase{mode: afxdp.ModeNative, queues: 4, jumbo: jumbo, rules: 24}.run(3, rounds))
		t.Run("Generic", xdpCase{mode: afxdp.ModeGeneric, queues: 1, jumbo: jumbo, rules: 24}.run(4, rounds))
		t.Run("StrippedTags", xdpCase{mode: afxdp.ModeNative, queues: 1, bridged: true, rules: 24}.run(5, rounds))
		t.Run("Isolated", xdpCase{mode: afxdp.ModeNative, queues: 2, isolated: true, rules: 24}.run(6, rounds))
	}
	if !guest.Inside() {
		cases(t, 12, true)
	}
	if !guest.Inside() && !testing.Short() {
		t.Run("PastTheLimit", xdpCase{mode: afxdp.ModeGeneric, queues: 1, rules: xdpMaxRules + 40}.run(7, 1))
	}
	// Each kernel's verifier has its own mind. Linux 6.1 gives AF_XDP no jumbo frames.
	for _, kernel := range []string{"6.1", "6.12"} {
		t.Run("Linux"+kernel, func(t *testing.T) {
			if guest.Inside() {
				cases(t, 1, kernel != "6.1")
			} else {
				guest.Test(t, guest.Config{Kernel: kernel, Modules: []string{"veth", "bridge"}}, "")
			}
		})
	}
}

func (c xdpCase) run(seed uint64, rounds int) func(*testing.T) {
	return func(t *testing.T) {
		g := flowtest.New(seed)
		// Linux discards some malformed frames before a bridge or a packet socket sees them.
		g.Queues, g.WellFormed = c.queues, c.bridged || c.isolated
		s := c.open(t)
		if c.jumbo {
			s.pad = func(frame []byte) []byte { return append(frame, make([]byte, max(g.IntN(32000)-24000, 0))...) }
		}
		s.compare(t, g, rounds, c.rules)
	}
}

func (c xdpCase) open(t *testing.T) subject {
	veth, entry := netlab.VethOptions{Queues: c.queues}, "a"
	if c.jumbo {
		veth.MTU = 9000
	}
	n := netlab.SilentPair(t, veth)
	if c.bridged {
		entry = bridgeTo(t, n, "a")
	}
	s := subject{isolated: c.isolated, port: openXDP(t, n, afxdp.Options{Interface: "b", Mode: c.mode}, ethdev.Config{Queues: c.queues, Isolated: c.isolated})}
	testenv.Must(t, s.port.SetPromiscuous(true), n.WaitRunning("a"), n.WaitRunning("b"))
	wire := packetSocket(t, n, entry, 0)
	cache := pooltest.Cache(t, s.port.Pool())
	s.inject = func(frame []byte) bool {
		b := pooltest.Packet(t, cache, frame)
		defer cache.Free(b)
		// On a veth, the port takes an SCTP checksum of zero for one that it must finish.
		if source := packet.MAC(frame[6:]); packet.MarkUnfinished(b) || c.bridged && (source.IsMulticast() || source == packet.MAC{}) {
			return false
		}
		_, err := unix.Write(wire, frame)
		testenv.Must(t, err)
		return true
	}
	s.place = func(r flow.Rule) flow.Place {
		switch {
		case r.Marked || len(r.Queues) > 0 && c.queues > 1:
			return flow.Software
		case c.rules > xdpMaxRules:
			return flow.Anywhere
		}
		return flow.Hardware
	}
	if c.isolated {
		stack, got := packetSocket(t, n, "b", unix.ETH_P_ALL), 0
		s.linux = func() int {
			for ; ; got++ {
				if _, _, err := unix.Recvfrom(stack, make([]byte, 1), unix.MSG_DONTWAIT); err != nil {
					return got
				}
			}
		}
	}
	return s
}

func openXDP(t *testing.T, n *netlab.Namespace, o afxdp.Options, config ethdev.Config) (port *ethdev.Port) {
	t.Helper()
	rt := porttest.Runtime(t)
	config.Depth = 256
	testenv.Must(t, n.Do(func() (err error) {
		port, err = afxdp.Open(rt, o, config)
		return err
	}))
	return port
}

// bridgeTo returns a new interface whose frames a bridge floods to the named one.
func bridgeTo(t *testing.T, n *netlab.Namespace, name string) string {
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge", TxQLen: -1}, MulticastSnooping: new(false)}
	join := func(link netlink.Link) error {
		return errors.Join(n.Netlink.LinkSetMaster(link, bridge), n.Netlink.LinkSetLearning(link, false))
	}
	testenv.Must(t, netlab.Veth(netlab.End{In: n, Name: "c"}, netlab.End{In: n, Name: "d"}, netlab.VethOptions{}),
		n.Netlink.LinkAdd(bridge), n.WithLink(name, join), n.WithLink("d", join), n.SetUp("bridge", true), n.WaitRunning("bridge"))
	for _, table := range []string{"iptables", "ip6tables"} { // which would check and trim packets
		if err := n.Sysctl("bridge/bridge-nf-call-"+table, "0"); !errors.Is(err, fs.ErrNotExist) {
			testenv.Must(t, err)
		}
	}
	return "c"
}

// packetSocket sends on an interface, and receives its frames of one EtherType.
func packetSocket(t *testing.T, n *netlab.Namespace, name string, etherType uint16) (fd int) {
	testenv.Must(t, n.Do(func() (err error) {
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		return err
	}))
	t.Cleanup(func() { testenv.Must(t, unix.Close(fd)) })
	testenv.Must(t, n.WithLink(name, func(link netlink.Link) error {
		protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, etherType))
		return unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index, Protocol: protocol})
	}))
	return fd
}
