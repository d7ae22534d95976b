package mlx5

import (
	"errors"
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
)

// Adapter describes one PCI function.
type Adapter struct {
	PCI pci.Device `json:"pci"`
	// Modes has those of "sub-function", "switchdev", "representor" and "bonded" that apply.
	Modes        []string     `json:"modes,omitempty"`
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
	modes, err := d.modes()
	return Adapter{PCI: d.PCI(), Modes: modes, Firmware: d.Firmware(), Capabilities: d.Caps().copy()}, errors.Join(d.named(err), d.Close())
}

func (f *function) modes() (modes []string, err error) {
	b, ok := f.backend.(*devx)
	if !ok {
		return nil, nil
	}
	switchdev, err := b.inSwitchdevMode()
	for mode, applies := range map[string]bool{
		"sub-function": f.name.Subfunction != "", "switchdev": switchdev, "representor": f.name.Representor != "", "bonded": b.bonded,
	} {
		if applies {
			modes = append(modes, mode)
		}
	}
	slices.Sort(modes)
	return modes, err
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
