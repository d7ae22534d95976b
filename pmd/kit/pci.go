package kit

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
)

// PCI describes the functions that a driver opens, through VFIO or a uio driver.
// It is safe for concurrent use.
type PCI struct {
	IDs []pci.ID
	// ReadLimits sets MaxQueues, MinDepth and MaxDepth, where the device has such a
	// limit. It gets a function that no port is using, and may reset it.
	ReadLimits func(function *vfio.Device, limits *ethdev.Limits) error
}

// seen has the limits of the functions that a runtime has opened. The registers of
// a function in use may no longer tell them, and are not to be touched.
type seen struct {
	mu     sync.Mutex
	limits map[pci.Address]ethdev.Limits
}

// errNoAddress is for a device that was named like a virtual one, as in --vdev net_gve0.
var errNoAddress = errors.New("the driver takes a PCI address, as in -a 00:04.0")

// Open opens a function for a port, after checking that it is one of IDs and that it
// can reach the port's pool.
func (p PCI) Open(rt *eal.Runtime, address string, setup ethdev.Setup) (*vfio.Device, error) {
	if _, err := pci.ParseAddress(address); err != nil {
		return nil, errNoAddress
	}
	if setup.Pool.Block().Memory() != rt.Memory() {
		return nil, errors.New("the device cannot reach the pool: make it in this runtime's Memory")
	}
	all := eal.Shared[seen](rt)
	all.mu.Lock()
	defer all.mu.Unlock()
	return p.open(rt, address, all)
}

func (p PCI) open(rt *eal.Runtime, address string, all *seen) (*vfio.Device, error) {
	switch info, err := rt.LookupPCI(address); {
	case err != nil:
		return nil, err
	case !slices.Contains(p.IDs, info.ID):
		return nil, fmt.Errorf("its PCI id is %v, not one of this driver's, %v", info.ID, p.IDs)
	}
	function, err := vfio.Open(rt, address)
	if err != nil {
		return nil, err
	}
	limits := ethdev.Limits{MaxQueues: math.MaxInt, MinDepth: 1, MaxDepth: math.MaxInt, Node: function.Info().Node}
	if err := p.ReadLimits(function, &limits); err != nil {
		return nil, errors.Join(err, function.Close())
	}
	if all.limits == nil {
		all.limits = map[pci.Address]ethdev.Limits{}
	}
	all.limits[function.Info().Address] = limits
	return function, nil
}

// Limits is an [ethdev.Driver]'s Limits. It opens the function for a moment, unless
// the runtime has opened it before.
func (p PCI) Limits(rt *eal.Runtime, args *eal.DeviceArgs, limits *ethdev.Limits) error {
	address, err := pci.ParseAddress(args.Name())
	if err != nil {
		return errNoAddress
	}
	all := eal.Shared[seen](rt)
	all.mu.Lock()
	defer all.mu.Unlock()
	if _, known := all.limits[address]; !known {
		function, err := p.open(rt, args.Name(), all)
		if err != nil {
			return err
		}
		if err := function.Close(); err != nil {
			return err
		}
	}
	*limits = all.limits[address]
	return nil
}

// Enable lets a function start DMA, and returns as many of the wanted MSI-X vectors
// as it has, which may be none. Reset the device through its own registers first:
// see [vfio.Device.SetBusMaster].
func Enable(function *vfio.Device, wanted int) (vectors []*vfio.Interrupt, err error) {
	count, err := function.Vectors(vfio.MSIX)
	if count = min(count, wanted); err == nil && count > 0 {
		vectors, err = function.EnableInterrupts(vfio.MSIX, count)
	}
	if err != nil {
		return nil, err
	}
	return vectors, function.SetBusMaster(true)
}
