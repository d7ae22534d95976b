// Package mlx5 reports what a ConnectX or BlueField adapter can do, so that a
// program can choose its offloads. docs/mlx5.md describes the drivers, whose
// common layer is internal/mlx5.
package mlx5

import (
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/mlx5"
)

// Capabilities are what firmware offers: General and Ordering, and Atomic, Crypto,
// Regex, Virtio and VectorCalc, each of which is nil if the adapter lacks it. Its
// String method gives a line for each.
type Capabilities = mlx5.Capabilities

// Adapter describes one PCI function.
type Adapter struct {
	PCI          pci.Device   `json:"pci"`
	Firmware     string       `json:"firmware"`
	Capabilities Capabilities `json:"capabilities"`
}

// Drives reports whether a PCI id is that of an mlx5 adapter.
func Drives(id pci.ID) bool { return slices.Contains(mlx5.IDs(), id) }

// Query describes the function at a PCI address, which is bound to mlx5_core or
// vfio-pci. Unless a driver of rt has it open, Query opens and closes it.
func Query(rt *eal.Runtime, address string) (Adapter, error) {
	d, err := mlx5.Open(rt, address, mlx5.ClassNone)
	if err != nil {
		return Adapter{}, err
	}
	return Adapter{d.PCI(), d.Firmware(), d.Caps().Clone()}, d.Close()
}
