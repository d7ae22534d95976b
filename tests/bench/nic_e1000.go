package main

import (
	"github.com/gopmd/gopmd/internal/sim/e1000model"
	"github.com/gopmd/gopmd/internal/testing/guest"
)

func init() {
	register(nic{
		name: "igb", title: "net_e1000_igb on an 82576 model", order: 59, wanted: "0.8x", model: wiredE1000(e1000model.Intel82576),
		guest: guest.Config{IOMMU: guest.DMAOnlyIOMMU}, setUp: bindVFIO,
	}.suite(), nic{
		name: "e1000e", title: "net_e1000_em on an 82574 model", order: 59, wanted: "0.8x", model: wiredE1000(e1000model.Intel82574),
		guest: guest.Config{IOMMU: guest.DMAOnlyIOMMU}, setUp: bindVFIO,
	}.suite())
}

func wiredE1000(id uint16) func() (wiredModel, error) {
	return func() (wiredModel, error) {
		m := e1000model.New(id)
		m.ResetWhileMaster = id == e1000model.Intel82576
		return wiredModel{m, m.MAC, m.Inject, m.Err, m.Collect}, nil
	}
}
