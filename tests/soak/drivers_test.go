package soak

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	_ "github.com/gopmd/gopmd/pmd/net/afxdp"
	_ "github.com/gopmd/gopmd/pmd/net/memif"
	_ "github.com/gopmd/gopmd/pmd/net/vhost"
	_ "github.com/gopmd/gopmd/pmd/net/virtio"
)

// What a peer can take with it.
const (
	// inbound is the ring that it had not read, and its burst. What it had sent must arrive.
	inbound = depth + burstSize
	// bothWays adds a ring that it had sent into, which goes with a guest's memory.
	bothWays = inbound + depth
	// vethRing is the kernel's VETH_RING_SIZE. A veth has one at each end.
	vethRing = 256
)

// available runs check as a subtest, which skips or fails with what this machine lacks.
func available(t *testing.T, name string, check func(*testing.T)) (ok bool) {
	t.Run(name, func(t *testing.T) { check(t); ok = true })
	return ok
}

func openLanes(t *testing.T, seed uint64) (lanes []*lane) {
	add := func(open func(*testing.T) *lane) *lane {
		l := open(t)
		stream := 2 * uint64(len(lanes))
		l.plan, l.random = rand.New(rand.NewPCG(seed, stream)), rand.New(rand.NewPCG(seed, stream+1))
		lanes = append(lanes, l)
		return l
	}
	dpdk := available(t, "testpmd", func(t *testing.T) { testenv.Program(t, "dpdk-testpmd", "dpdk dpdk-dev") })
	huge := dpdk && available(t, "hugepages", func(t *testing.T) { testenv.Root(t); testenv.Hugepages(t, 64) })

	memif := fmt.Sprintf("net_memif0,socket-abstract=no,rsize=%d,socket=%%s,role=", bits.TrailingZeros(depth))
	vhost, virtio := "net_vhost0,iface=%s", fmt.Sprintf("net_virtio_user0,queue_size=%d,path=%%s", depth)
	for _, s := range []socketLane{
		{name: "memif server", ours: memif + "server", theirs: memif + "client", held: inbound, dpdk: dpdk},
		{name: "memif zero-copy client", ours: memif + "client,zero-copy=yes,share-pool=yes", theirs: memif + "server", held: inbound, stocks: true, dpdk: dpdk, dpdkRound: 3},
		{name: "vhost", ours: vhost, theirs: virtio, held: bothWays, dpdk: huge, dpdkHuge: true, dpdkRound: 1},
		{name: "virtio-user", ours: virtio, theirs: vhost, held: inbound, dpdk: dpdk, dpdkRound: 4},
	} {
		add(s.open)
	}
	add(openMLX5)
	add(openENA)
	add(openVmxnet3)
	add(openE1000)
	add(openIxgbe("ixgbe", false))
	add(openIxgbe("ixgbe VF", true))
	add(openGVNIC("gVNIC GQI", false))
	add(openGVNIC("gVNIC DQO", true))
	add(openIAVF)
	if available(t, "namespaces", func(t *testing.T) { netlab.ForTest(t) }) {
		add(openXDP)
	}
	return lanes
}

func newRuntime(t *testing.T) *eal.Runtime {
	rt, err := eal.Init(eal.Config{Memory: hugepage.Config{Policy: hugepage.Never}})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, rt.Close()) })
	return rt
}

// socketLane describes a lane whose two ends meet on a Unix socket.
type socketLane struct {
	name         string
	ours, theirs string // devices, with %s for the socket
	held         uint64 // by a peer, at most
	stocks       bool   // our port keeps buffers for receiving

	dpdk, dpdkHuge bool
	dpdkRound      int
}

func (s socketLane) open(t *testing.T) *lane {
	rt, socket := newRuntime(t), testenv.SocketPath(t)
	l := newLane(t, s.name, rt, func(config ethdev.Config) (*ethdev.Port, error) {
		return ethdev.Open(rt, fmt.Sprintf(s.ours, socket), config)
	})
	if !s.stocks {
		l.stocked = 0
	}
	c := startChild(l, fmt.Sprintf(s.theirs, socket), nil)
	l.awaitLink(true)
	l.faults = []fault{l.starvation(),
		{"kill", func() uint64 {
			c.stop()
			l.sendIntoOutage()
			c.start()
			l.awaitLink(true)
			return s.held
		}},
		{"flap", func() uint64 {
			c.setOpen(false)
			l.sendIntoOutage()
			c.setOpen(true)
			l.awaitLink(true)
			return s.held
		}},
	}
	if s.dpdk {
		l.dpdk = &dpdkPeer{lane: l, ours: c, socket: socket, huge: s.dpdkHuge, firstRound: s.dpdkRound}
	}
	return l
}

func openXDP(t *testing.T) *lane {
	net, rt := netlab.SilentPair(t, netlab.VethOptions{}), newRuntime(t)
	l := newLane(t, "AF_XDP", rt, func(config ethdev.Config) (port *ethdev.Port, err error) {
		err = net.Do(func() error {
			port, err = ethdev.Open(rt, "net_af_xdp0,iface=a", config)
			return err
		})
		return port, err
	})
	c := startChild(l, "net_af_xdp0,iface=b", net)
	awaitRunning := func() {
		l.must(net.WaitRunning("a"))
		l.must(net.WaitRunning("b"))
	}
	awaitRunning()
	flap := func(name string) func() uint64 {
		return func() uint64 {
			l.must(net.SetUp(name, false))
			l.sendIntoOutage()
			l.must(net.SetUp(name, true))
			awaitRunning()
			return 2 * vethRing
		}
	}
	l.faults = []fault{l.starvation(), {"flap", flap("a")}, {"far flap", flap("b")},
		// A host that crashes loses its carrier; or else Linux would take the packets.
		{"kill", func() uint64 {
			l.window = depth // so that the peer has no drop that it has yet to publish
			l.audit("steady traffic", 0)
			l.flow(depth)
			l.window = 0
			c.stop()
			flap("b")()
			c.start()
			awaitRunning()
			return depth
		}},
	}
	return l
}
