package main

import (
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/sim/ixgbesim"
)

func init() {
	register(nic{
		name: "ixgbe", title: "net_ixgbe on an 82599 model", order: 59, wanted: "0.8x", model: wiredIxgbe,
		guest: guest.Config{IOMMU: guest.DMAOnlyIOMMU}, setUp: bindVFIO,
	}.suite())
}

func wiredIxgbe() (wiredModel, error) {
	m, err := ixgbesim.New(ixgbesim.Config{})
	if err != nil {
		return wiredModel{}, err
	}
	return wiredModel{m, m.MAC(), m.Inject, m.Err, m.Collect}, nil
}
