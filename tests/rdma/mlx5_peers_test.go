package rdma_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	vt "github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/hns"
	_ "github.com/gopmd/gopmd/pmd/net/mlx5net"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/hnssim"
)

// The hns model's cable is the Ethernet port of a second ConnectX. It is a HIP08,
// which has no datagrams either.
func TestMLX5AgainstHNS(t *testing.T) {
	if !barrier.HasMMIO64 {
		t.Skip("the hns doorbells need 64-bit stores")
	}
	connectX, adapter := joinedMLX5Hosts(t, mlx5model.Config{})
	pool, err := mbuf.NewPool(adapter.rt.Memory(), mbuf.PoolConfig{})
	vt.Check(t, err)
	cable, err := ethdev.Open(adapter.rt, adapter.address, ethdev.Config{Pool: pool})
	vt.Check(t, err)
	host := sim.New(sim.Config{})
	t.Cleanup(func() { vt.Check(t, host.Close()) })
	m, err := hnssim.Attach(host, hnssim.Config{HIP08: true, IP: netip.MustParseAddr("192.0.2.2"), Port: cable})
	vt.Check(t, err)
	rt, err := eal.Init(eal.Config{Host: host, Memory: hugepage.Config{Policy: hugepage.Never}})
	vt.Check(t, err)
	t.Cleanup(func() { vt.Check(t, rt.Close()) })
	hns, err := rdma.Open(rt, m.Name(), rdma.Config{})
	vt.Check(t, err)

	ours := connectX.open(t, 1, "")
	t.Run("to hns", func(t *testing.T) { runSuite(t, ours, hns) })
	t.Run("from hns", func(t *testing.T) { runSuite(t, hns, ours) })
	a, b := connectMLX5Ends(t, ours, hns)
	checkMaskedAgainstBits(a, b, 20)
	checkMaskedAgainstBits(b, a, 20)
}

// In the guest the driver runs over Linux's mlx5_ib, which has the addresses and
// speaks ARP. Its peer is outside, over mocked VFIO.
func TestMLX5OverKernel(t *testing.T) {
	if guest.Inside() {
		runMLX5OverKernel(t)
		return
	}
	inside, err := mlx5model.New(mlx5model.Config{Profile: "bf3", RoCE: true})
	vt.Check(t, err)
	outside := newMLX5Host(t, mlx5model.Config{})
	mlx5model.Join(inside, outside.model)
	e := newMLX5End(t, outside.open(t, 2, ""))
	e.receive(1, e.mr.SGE(8, 32))

	config := guest.Config{Modules: []string{"mlx5_core", "ib_uverbs", "mlx5_ib"}, Hugepages: 16}
	pciproxy.Attach(t, &config, inside)
	g := guest.StartTest(t, config, `ip address add 192.0.2.1/24 dev eth0
ip link set eth0 up
until grep -q ffff:c000:0201 /sys/class/infiniband/*/ports/1/gids/* && grep -q up /sys/class/net/eth0/operstate; do sleep 0.1; done`)
	g.Expect("is my endpoint")
	var peer rdma.Endpoint
	vt.Check(t, json.Unmarshal([]byte(regexp.MustCompile(`\{"Addr".*\}`).FindString(g.Output())), &peer))
	vt.Check(t, e.qp.Connect(peer))
	g.Send(e.greeting())
	g.Wait()
	if c := e.expect(1, rdma.OK); string(e.mr.Bytes()[8:][:c.Len]) != "from the guest" || e.word(0) != 0x0200 {
		t.Errorf("the memory starts with %q", e.mr.Bytes()[:32])
	}
	if errs := inside.Errors(); len(errs) > 0 {
		t.Errorf("the guest's model objects: %q", errs)
	}
}

func (e mlx5End) greeting() string {
	endpoint := e.qp.Endpoint()
	endpoint.Memory = e.mr.Remote()
	text, err := json.Marshal(endpoint)
	vt.Check(e, err)
	return string(text)
}

func runMLX5OverKernel(t *testing.T) {
	rt, err := eal.Init(eal.Config{})
	vt.Check(t, err)
	defer func() { vt.Check(t, rt.Close()) }()
	d, err := rdma.Open(rt, "mlx5_0", rdma.Config{})
	vt.Check(t, err)
	e := newMLX5End(t, d)
	fmt.Println(e.greeting(), "is my endpoint")
	var peer rdma.Endpoint
	vt.Check(t, json.NewDecoder(os.Stdin).Decode(&peer))
	vt.Check(t, e.qp.Connect(peer))
	e.post(rdma.Send{ID: 1, Inline: []byte("from the guest")})
	e.expect(1, rdma.OK)
	e.atomic(rdma.OpFetchAdd, peer.Memory, rdma.Atomic{Add: 0x01ff})
	if old := e.atomic(rdma.OpMaskedFetchAdd, peer.Memory, rdma.Atomic{Add: 0x0101, NoCarryMask: 0x80}); old != 0x01ff || d.Capabilities().MaskedAtomics != rdma.Native {
		t.Errorf("the word was %#x, and masked atomics are %v", old, d.Capabilities().MaskedAtomics)
	}
	runSuite(t, d, d)
}
