package cli

import (
	"errors"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
)

// queryAdapters describes the mlx5 functions among the named devices.
func queryAdapters(config eal.Config) (adapters []mlx5.Adapter, err error) {
	if len(config.Devices)+len(config.Sim) == 0 {
		return nil, nil
	}
	rt, err := eal.Init(config)
	if err != nil {
		return nil, eal.UsageError(err)
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	for _, device := range rt.Config().Devices {
		address, _, _ := strings.Cut(device, ",")
		if name, err := pci.ParseName(address); err != nil || name.Representor != "" {
			continue // a virtual device, or a port of another
		}
		info, err := rt.LookupPCI(address)
		if err != nil {
			return nil, err
		}
		if !mlx5.Drives(info.ID) {
			continue
		}
		adapter, err := mlx5.Query(rt, address)
		if err != nil {
			return nil, err
		}
		adapters = append(adapters, adapter)
	}
	return adapters, nil
}
