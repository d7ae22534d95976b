package sim

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
)

// TB is the part of testing.TB that Start uses.
type TB interface {
	Helper()
	Cleanup(func())
	Error(args ...any)
	Fatal(args ...any)
}

// Start returns a runtime on a new machine that has a device for each model, bound to
// vfio-pci and named in the runtime's Devices. It also returns the first device, and
// [Devices] returns them all. When the test ends everything is closed, and it fails if
// anything leaked or a DMA fault was not taken.
func Start(t TB, model Model, more ...Model) (*eal.Runtime, *Device) {
	t.Helper()
	return StartBy(t, VFIOGroup, model, more...)
}

// StartBy is [Start] for devices that are reached in a given way.
func StartBy(t TB, way Way, model Model, more ...Model) (*eal.Runtime, *Device) {
	t.Helper()
	config, slot := way.Machine()
	h := New(config)
	check := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	t.Cleanup(func() { check(h.Close()) })
	var names []string
	for _, model := range append([]Model{model}, more...) {
		device, err := h.Attach(model, slot)
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, device.Address())
	}
	memory := hugepage.Config{Policy: hugepage.Never}
	if way.Physical() {
		memory.Policy = hugepage.Prefer
	}
	rt, err := eal.Init(eal.Config{Host: h, Devices: names, Memory: memory})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { check(rt.Close()) })
	return rt, h.Devices()[0]
}

// Devices returns a runtime's simulated devices, in order.
func Devices(rt *eal.Runtime) []*Device {
	if h, ok := rt.Config().Host.(*Host); ok {
		return h.Devices()
	}
	return nil
}

// Way is a way in which Linux hands a device to a process.
type Way string

// The ways.
const (
	VFIOGroup   Way = "vfio-group"
	VFIOCdev    Way = "vfio-cdev" // with iommufd
	VFIONoIOMMU Way = "vfio-noiommu"
	UIOGeneric  Way = pci.UIOGeneric
	IGBUIO      Way = pci.IGBUIO
)

// Ways returns them all.
func Ways() []Way { return []Way{VFIOGroup, VFIOCdev, VFIONoIOMMU, UIOGeneric, IGBUIO} }

// Physical reports whether devices get physical addresses. They are the process's
// real ones, so a test then needs root and hugepages.
func (w Way) Physical() bool { return w == VFIONoIOMMU || pci.IsUIO(string(w)) }

// Machine returns a machine and a slot in which a device is reached in this way.
func (w Way) Machine() (Config, Slot) {
	switch w {
	case VFIOCdev:
		return Config{IOMMUFD: true, NoGroupNodes: true}, Slot{}
	case VFIONoIOMMU:
		return Config{IOMMU: NoIOMMU}, Slot{}
	case UIOGeneric, IGBUIO:
		return Config{IOMMU: IOMMUOff}, Slot{Driver: string(w)}
	}
	return Config{}, Slot{}
}
