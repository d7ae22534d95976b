package vfio

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
)

// The guest's devices. The functions of one slot share an IOMMU group.
const (
	guestEdu      = "0000:00:03.0"
	guestGroupEdu = "0000:00:04.0"
	guestGroupNIC = "0000:00:04.1"
	guestNIC      = "0000:00:05.0"
)

// TestMockMatchesKernel boots once for every check against the real kernel.
func TestMockMatchesKernel(t *testing.T) {
	if !guest.Inside() {
		guest.Test(t, guest.Config{
			IOMMU: guest.FullIOMMU, Modules: []string{"virtio_pci", "virtio_net", "uio_pci_generic"}, Programs: []string{"./cmd/gopmd"},
			Args: strings.Fields(`-device edu,addr=3,dma_mask=0xffffffffffff
				-device edu,addr=4.0,multifunction=on,dma_mask=0xffffffffffff
				-device virtio-net-pci,addr=4.1,disable-legacy=on,iommu_platform=on,romfile=
				-device virtio-net-pci,addr=5,disable-legacy=on,iommu_platform=on,romfile=`),
		}, "")
		return
	}
	linux := host.Linux{}
	testenv.Must(t, pci.Bind(linux, must(pci.ParseAddress(guestEdu)), "vfio-pci"))
	t.Run("calls", func(t *testing.T) {
		machine := sim.New(sim.Config{})
		mock := runScript(t, machine, must(machine.Attach(new(eduModel), sim.Slot{})).Address())
		for i, line := range runScript(t, linux, guestEdu) {
			if line != mock[i] {
				t.Errorf("\nkernel %s\nmock   %s", line, mock[i])
			}
		}
		t.Logf("%d results compared", len(mock))
		testenv.Must(t, machine.Close())
	})
	t.Run("edu", func(t *testing.T) { checkEdu(t, newRuntime(t, linux), guestEdu, kernelFaulted) })
	t.Run("groups", func(t *testing.T) { checkGroups(t, linux, guestEdu, guestGroupEdu, guestGroupNIC) })
	t.Run("commands", checkCommands)
	t.Run("uio beside VFIO", func(t *testing.T) { // on the hugepages that the commands reserved
		address := must(pci.ParseAddress(guestEdu))
		testenv.WantError(t, pci.Bind(linux, address, pci.UIOGeneric), "an IOMMU translates")
		testenv.Must(t, pci.Unbind(linux, address), linux.WriteFile(address.Path()+"/iommu_group/type", []byte("identity")),
			pci.Bind(linux, address, pci.UIOGeneric), pci.Unbind(linux, must(pci.ParseAddress(guestGroupNIC))))
		checkMixed(t, linux, guestEdu, guestGroupEdu)
	})
}

func TestScriptOnMock(t *testing.T) {
	if os.Getpagesize() != 4096 {
		t.Skip("the script is written for 4 KiB pages")
	}
	machine := sim.New(sim.Config{})
	lines := strings.Join(runScript(t, machine, must(machine.Attach(new(eduModel), sim.Slot{})).Address()), "\n")
	testenv.WantText(t, lines, "map twice: EEXIST", "unmap a first half: EINVAL", "group twice: EBUSY", "read the inverter: fefdfcfb")
	testenv.Must(t, machine.Close())
}

func newRuntime(t *testing.T, h host.Host) *eal.Runtime {
	rt := must(eal.Init(eal.Config{Host: h, Memory: hugepage.Config{Policy: hugepage.Never}}))
	t.Cleanup(func() { testenv.Must(t, rt.Close()) })
	return rt
}

func refuses(t *testing.T, rt *eal.Runtime, address string, wants ...string) {
	t.Helper()
	dev, err := vfio.Open(rt, address)
	if err == nil {
		t.Fatalf("%s opened; closing it gave %v", address, dev.Close())
	}
	testenv.WantText(t, err.Error(), wants...)
}

// checkGroups takes an edu device alone in its group, and another that shares a
// group with a NIC that virtio-pci holds.
func checkGroups(t *testing.T, h host.Host, alone, shared, nic string) {
	rt := newRuntime(t, h)
	nicAddress := must(pci.ParseAddress(nic))
	refuses(t, rt, nic, "bound to virtio-pci, not vfio-pci", "gopmd devices bind "+nic)
	testenv.Must(t, pci.Unbind(h, must(pci.ParseAddress(shared))))
	refuses(t, rt, shared, "not bound to vfio-pci", "gopmd devices bind "+shared)
	testenv.Must(t, pci.Bind(h, must(pci.ParseAddress(shared)), "vfio-pci"))
	refuses(t, rt, shared, "not viable", nic+" is bound to virtio-pci", "gopmd devices bind "+nic)
	testenv.Must(t, pci.Bind(h, nicAddress, "vfio-pci"))

	first, second, third := must(openEdu(rt, alone)), must(openEdu(rt, shared)), must(vfio.Open(rt, nic))
	refuses(t, rt, alone, "already open")
	refuses(t, newRuntime(t, h), alone, "another process or runtime", fmt.Sprint("fuser /dev/vfio/", first.Info().Group))
	if vectors := must(third.EnableInterrupts(vfio.MSIX, 3)); len(vectors) != 3 {
		t.Errorf("%d MSI-X vectors", len(vectors))
	}
	first.checkCopy(t, rt)
	testenv.Must(t, errors.Join(first.Close(), third.Close()))
	second.checkCopy(t, rt) // its group and the container outlive the others
	testenv.Must(t, second.Close())

	testenv.Must(t, pci.Bind(h, nicAddress, ""))
	if back := must(pci.Lookup(h, nicAddress)); back.Driver != "virtio-pci" || len(back.Interfaces) != 1 {
		t.Errorf("given back to the kernel, the NIC is %+v", back)
	}
}

// nicModel has the MSI-X of a NIC, and nothing behind it.
type nicModel struct{ eduModel }

func (*nicModel) Describe() sim.Description {
	return sim.Description{Class: 0x020000, BARs: [6]sim.BAR{{Size: 4096}}, MSIX: sim.MSIX{Vectors: 4, Pending: 2048}}
}

func TestGroupsOnMock(t *testing.T) {
	needDevices(t)
	machine := sim.New(sim.Config{})
	t.Cleanup(func() { testenv.Must(t, machine.Close()) })
	alone, shared := must(machine.Attach(new(eduModel), sim.Slot{})), must(machine.Attach(new(eduModel), sim.Slot{}))
	nic := must(machine.Attach(new(nicModel), sim.Slot{Driver: "virtio-pci", Interface: "eth0", GroupWith: shared}))
	checkGroups(t, machine, alone.Address(), shared.Address(), nic.Address())
}
