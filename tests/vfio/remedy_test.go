package vfio

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sim/simfs"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
)

func TestRemedies(t *testing.T) {
	needDevices(t)
	deny := func(path string, errno unix.Errno) func(*sim.Host) {
		return func(h *sim.Host) { h.FS().SetNode(path, func() (simfs.Ops, error) { return simfs.Ops{}, errno }) }
	}
	for _, c := range []struct {
		config sim.Config
		change func(*sim.Host)
		want   string
		inPod  bool
	}{
		{config: sim.Config{IOMMU: sim.IOMMUOff}, want: "intel_iommu=on"},
		{config: sim.Config{IOMMU: sim.NoIOMMU}, want: "need hugepages"},
		{config: sim.Config{IOMMUFD: true, NoGroupNodes: true, NoInterruptRemapping: true}, want: "iommufd/parameters/allow_unsafe_interrupts"},
		{config: sim.Config{IOMMUFD: true, NoGroupNodes: true}, change: deny("/dev/iommu", unix.EACCES), want: "chown $USER /dev/iommu"},
		{config: sim.Config{LockedMemory: 64 << 10}, want: "ulimit -l unlimited"},
		{config: sim.Config{NoInterruptRemapping: true}, want: "allow_unsafe_interrupts"},
		{config: sim.Config{AddressBits: 32}, want: "39 address bits"},
		{change: deny("/dev/vfio/vfio", unix.ENOENT), want: "modprobe vfio-pci"},
		{change: deny("/dev/vfio/1", unix.ENOENT), want: "--device /dev/vfio/1"},
		{change: deny("/dev/vfio/1", unix.EACCES), want: "chown $USER /dev/vfio/1"},
		{change: deny("/dev/vfio/1", unix.EPERM), want: "CAP_SYS_RAWIO"},
		{inPod: true, change: deny("/dev/vfio/1", unix.EACCES), want: "device_ownership_from_security_context"},
		{inPod: true, change: deny("/dev/vfio/1", unix.ENOENT), want: "resources.limits"},
		{inPod: true, config: sim.Config{LockedMemory: 64 << 10}, want: "LimitMEMLOCK=infinity for containerd"},
		{change: func(h *sim.Host) { h.Devices()[0].Remove() }, want: "gopmd devices --all"},
	} {
		t.Run(c.want, func(t *testing.T) {
			if c.inPod {
				testenv.InPod(t)
			}
			machine := sim.New(c.config)
			device := must(machine.Attach(new(eduModel), sim.Slot{}))
			if c.change != nil {
				c.change(machine)
			}
			rt := newRuntime(t, machine)
			block := must(rt.Memory().Alloc(1<<20, hugepage.Options{}))
			refuses(t, rt, device.Address(), device.Address(), c.want)
			testenv.Must(t, block.Free())
			testenv.Must(t, machine.Close())
		})
	}
}
