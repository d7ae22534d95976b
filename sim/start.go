package sim

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
)

// TB is the part of testing.TB that Start uses.
type TB interface {
	Helper()
	Cleanup(func())
	Error(args ...any)
	Fatal(args ...any)
}

// Start returns a runtime on a new machine that has one device, bound to
// vfio-pci and named in the runtime's Devices. When the test ends both are
// closed, and it fails if anything leaked or a DMA fault was not taken.
func Start(t TB, model Model) (*eal.Runtime, *Device) {
	t.Helper()
	h := New(Config{})
	check := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	t.Cleanup(func() { check(h.Close()) })
	device, err := h.Attach(model, Slot{})
	if err != nil {
		t.Fatal(err)
	}
	rt, err := eal.Init(eal.Config{Host: h, Devices: []string{device.Address()}, Memory: hugepage.Config{Policy: hugepage.Never}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { check(rt.Close()) })
	return rt, device
}
