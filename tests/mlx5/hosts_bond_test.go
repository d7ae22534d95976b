package mlx5_test

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/tool/selftest"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// TestBondedPorts puts both ports of an adapter in a Linux bond. Each wire returns
// what it gets, and a frame's size says which transmit queue sent it.
func TestBondedPorts(t *testing.T) {
	const ofFirstQueue, ofSecondQueue = 100, 200
	if !guest.Inside() {
		ports := []*mlx5model.Model{hostModel(t, mlx5model.Config{}), hostModel(t, mlx5model.Config{})}
		mlx5model.Pair(ports[0], ports[1])
		var sent [2][2]atomic.Int32 // by port and queue
		for i, m := range ports {
			m.SetPeer(func(frame []byte) {
				if len(frame) == ofFirstQueue || len(frame) == ofSecondQueue {
					sent[i][len(frame)/ofSecondQueue].Add(1)
				}
				m.Inject(frame)
			})
		}
		bootHost(t, "6.12", ports...)
		if a, b, c, d := sent[0][0].Load(), sent[0][1].Load(), sent[1][0].Load(), sent[1][1].Load(); a == 0 || b+c > 0 || d == 0 {
			t.Errorf("of the two queues, the first port sent %d and %d frames, and the second %d and %d", a, b, c, d)
		}
		return
	}
	first, second := pciproxy.Address(0), pciproxy.Address(1)
	members := []netlink.Link{linkAt(t, "device/uevent", "PCI_SLOT_NAME="+first), linkAt(t, "device/uevent", "PCI_SLOT_NAME="+second)}
	bond := netlink.NewLinkBond(netlink.LinkAttrs{Name: "bond0"})
	bond.Mode, bond.Miimon = netlink.BOND_MODE_BALANCE_XOR, 100
	if err := errors.Join(netlink.LinkAdd(bond), netlink.LinkSetMaster(members[0], bond), netlink.LinkSetMaster(members[1], bond), netlink.LinkSetUp(bond)); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "Linux has bonded the ports in hardware", func() bool {
		nodes, _ := os.ReadDir("/sys/class/infiniband/mlx5_bond_0/device/infiniband_verbs") // absent until then
		return len(nodes) > 0
	})
	within(t, "traffic", first, eal.Config{}, func(g *uverbsGuest) {
		_, err := ethdev.Open(g.rt, second, ethdev.Config{})
		g.wantRefusal(err, "is in bond0", "open "+first)
		adapter := g.open(mlx5.ClassNone)
		testenv.Eventually(g, "both members are in use", func() bool {
			out := prm.Out.New()
			g.must(adapter.Exec(prm.In.Command(prm.OpQueryLAG, 0), out))
			return prm.LAGFirstPort.Get(out[8:]) == 1 && prm.LAGSecondPort.Get(out[8:]) == 2
		})
		p := g.openPort()
		other, err := p.port.LeaseTx(1, p.cache)
		g.must(err, p.port.SetPromiscuous(true), p.port.SetMTU(4000), p.waitLink())
		defer other.Release()
		if link, err := net.InterfaceByName(members[1].Attrs().Name); err != nil || link.MTU != 4000 {
			g.Errorf("the second member is %+v, %v", link, err)
		}
		for i, tx := range []*ethdev.TxQueue{p.tx, other} {
			size := []int{ofFirstQueue, ofSecondQueue}[i]
			p.tx = tx
			p.wantNothing() // and the queues adopt their new rings
			p.exchange(p.port.Info().MAC, size, size, size, 4014)
			lacp := p.frame(packet.MAC{1, 0x80, 0xc2, 0, 0, 2}, 124)
			packet.Ethernet(lacp).SetType(0x8809)
			p.sendToKernel(lacp, members[i])
		}
	})
	checkSelftest(t, selftest.Config{EAL: eal.Config{Devices: []string{first + ",class=eth"}}}, "bonded")
}
