// Package mlx5 reports what a ConnectX or BlueField adapter can do, so that a
// program can choose its offloads. [Query] returns its [Capabilities]. The drivers
// are packages of their own, such as pmd/net/mlx5net; see docs/mlx5.md.
package mlx5

import (
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/mlx5"
)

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
	return Adapter{d.PCI(), d.Firmware(), capabilitiesOf(d.Caps())}, d.Close()
}

func capabilitiesOf(c *mlx5.Capabilities) Capabilities {
	all := Capabilities{
		General: GeneralCaps(c.General), Ordering: OrderingCaps(c.Ordering),
		Atomic: clone((*AtomicCaps)(c.Atomic)), Crypto: clone((*CryptoCaps)(c.Crypto)),
		Regex: clone((*RegexCaps)(c.Regex)), Virtio: clone((*VirtioCaps)(c.Virtio)),
	}
	if v := c.VectorCalc; v != nil {
		all.VectorCalc = &VectorCalcCaps{Matrix: v.Matrix, MaxVectors: v.MaxVectors, MaxChunkSize: v.MaxChunkSize}
		for i, ops := range v.Calc {
			all.VectorCalc.Calc[i] = CalcOps(ops)
		}
	}
	return all
}

func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
