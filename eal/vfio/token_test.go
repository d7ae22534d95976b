//go:build amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le

package vfio_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
)

func TestVFToken(t *testing.T) {
	for _, way := range []sim.Way{sim.VFIOGroup, sim.VFIOCdev} {
		config, _ := way.Machine()
		t.Run(string(way), func(t *testing.T) { checkVFToken(t, sim.New(config)) })
	}
}

func checkVFToken(t *testing.T, machine *sim.Host) {
	const token, other = "14d63f20-8445-11ea-8900-1f9ce7d5650d", "24d63f20-8445-11ea-8900-1f9ce7d5650d"
	t.Cleanup(func() { testenv.Must(t, machine.Close()) })
	attach := func(slot sim.Slot) *sim.Device { return must(machine.Attach(new(scratchpad), slot)) }
	openWith := func(token string, d *sim.Device) (*vfio.Device, error) {
		rt := must(eal.Init(eal.Config{Host: machine, VFToken: token}))
		t.Cleanup(func() { testenv.Must(t, rt.Close()) })
		return vfio.Open(rt, d.Address())
	}
	pf := attach(sim.Slot{SRIOV: true})
	vf := attach(sim.Slot{VirtualFunctionOf: pf})
	testenv.Must(t, must(openWith(token, pf)).Close())
	for _, wrong := range []string{"", other} {
		testenv.WantError(t, failure(openWith(wrong, vf)), "--vfio-vf-token")
	}
	inUse := must(openWith(token, vf))
	testenv.WantError(t, failure(openWith(other, pf)), "--vfio-vf-token")
	testenv.Must(t, inUse.Close(), must(openWith(other, pf)).Close())

	ofKernel := attach(sim.Slot{VirtualFunctionOf: attach(sim.Slot{SRIOV: true, Driver: "ixgbe"})})
	testenv.Must(t, must(openWith(token, ofKernel)).Close(), must(openWith(token, attach(sim.Slot{}))).Close())
}
