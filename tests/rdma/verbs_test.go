package rdma_test

import (
	"net/netip"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	vt "github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/hns"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/rdma/rdmatest"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/hnssim"
)

func needHnsDoorbells(t testing.TB) {
	t.Helper()
	if !barrier.HasMMIO64 {
		t.Skip("the hns doorbells need 64-bit stores")
	}
}

// verbsRuntime starts a runtime that needs no hugepages, until the test ends.
func verbsRuntime(t testing.TB, config eal.Config) *eal.Runtime {
	t.Helper()
	needHnsDoorbells(t)
	config.Memory.Policy = hugepage.Never
	rt := vt.Must(eal.Init(config))(t)
	t.Cleanup(func() { vt.Check(t, rt.Close()) })
	return rt
}

// cabledHns returns a runtime with two adapters joined by a cable, hns_0 and hns_1,
// and the first one's port.
func cabledHns(t *testing.T, hip08 bool) (*eal.Runtime, *ethdev.Port) {
	t.Helper()
	pool := pooltest.New(t, mbuf.PoolConfig{Size: 4096})
	near, far, err := ringnet.OpenPair(verbsRuntime(t, eal.Config{}), ringnet.Options{}, ringnet.Options{}, ethdev.Config{Pool: pool, MTU: 1500})
	vt.Check(t, err)
	machine := sim.New(sim.Config{})
	t.Cleanup(func() { vt.Check(t, machine.Close()) })
	vt.Must(hnssim.Attach(machine, hnssim.Config{HIP08: hip08, IP: netip.MustParseAddr("192.0.2.1"), Port: near}))(t)
	vt.Must(hnssim.Attach(machine, hnssim.Config{HIP08: hip08, IP: netip.MustParseAddr("192.0.2.2"), Port: far}))(t)
	return verbsRuntime(t, eal.Config{Host: machine}), near
}

// runSuite runs the conformance suite between two open devices.
func runSuite(t *testing.T, a, b *rdma.Device) {
	t.Helper()
	rdmatest.Run(t, rdmatest.Harness{
		Open:           func(testing.TB, *eal.Runtime) (_, _ *rdma.Device) { return a, b },
		VagueKeyErrors: a.Driver() == "rdma_rxe", // as in Linux 6.1
	})
}

func TestVerbsOnHns(t *testing.T) {
	t.Setenv("HNS_ROCE_LOOPBACK", "")
	for _, chip := range []string{"HIP08", "HIP09"} {
		t.Run(chip, func(t *testing.T) {
			rt, _ := cabledHns(t, chip == "HIP08")
			a, b := vt.Must(rdma.Open(rt, "hns_0", rdma.Config{}))(t), vt.Must(rdma.Open(rt, "hns_1", rdma.Config{}))(t)
			if c := a.Capabilities(); c.UD != (chip == "HIP09") || c.Atomics != rdma.Native || c.MaskedAtomics != rdma.Emulated {
				t.Errorf("the capabilities are %+v", c)
			}
			runSuite(t, a, b)
		})
	}
}

func TestOpenRefusals(t *testing.T) {
	rt := verbsRuntime(t, eal.Config{Sim: []string{"hns"}})
	for device, text := range map[string]string{
		"hns_1": "hns_0", "hns_0,speed=1": "loopback", "hns_0,addr=192.0.2.9": "[192.0.2.1]", "hns_0,class=eth": "leaves out rdma",
	} {
		_, err := rdma.Open(rt, device, rdma.Config{})
		vt.Refused(t, err, text)
	}
}
