package mlx5

import (
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
)

// Adapter describes one PCI function.
type Adapter struct {
	PCI          pci.Device   `json:"pci"`
	Firmware     string       `json:"firmware"`
	Capabilities Capabilities `json:"capabilities"`
}

// Drives reports whether a PCI id is that of an mlx5 adapter.
func Drives(id pci.ID) bool { return slices.Contains(IDs(), id) }

// Query describes the function at a PCI address, which is bound to mlx5_core or
// vfio-pci. Unless a driver of rt has it open, Query opens and closes it.
func Query(rt *eal.Runtime, address string) (Adapter, error) {
	d, err := Open(rt, address, ClassNone)
	if err != nil {
		return Adapter{}, err
	}
	return Adapter{d.PCI(), d.Firmware(), d.Caps().copy()}, d.Close()
}

// copy returns what a program may keep and change.
func (c Capabilities) copy() Capabilities {
	c.Atomic, c.Crypto, c.Regex = clone(c.Atomic), clone(c.Crypto), clone(c.Regex)
	c.Virtio, c.VectorCalc, c.pages = clone(c.Virtio), clone(c.VectorCalc), nil
	return c
}

func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
