package main

import (
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim/gvnicsim"
)

// DPDK 22.11 can use neither format, and 24.11 crashes on receiving with DQO.
func init() {
	config := guest.Config{IOMMU: guest.DMAOnlyIOMMU}
	register(nic{
		name: "gve", title: "net_gve on a model with GQI-QPL", order: 59, wanted: "0.8x", model: wiredGVNIC(false),
		guest: config, setUp: bindVFIO, unable: 1,
	}.suite(), nic{
		name: "gve-dqo", title: "net_gve on a model with DQO, which completes out of order", order: 59, model: wiredGVNIC(true),
		guest: config, setUp: bindVFIO, unable: 2,
	}.suite())
}

func wiredGVNIC(dqo bool) func() (wiredModel, error) {
	return func() (wiredModel, error) {
		mac := packet.MAC{2, 0, 0, 0, 0, 1}
		m, err := gvnicsim.New(gvnicsim.Config{MAC: mac, Pairs: 1, MTU: 1500, DQO: dqo, NoSlowPath: true})
		return wiredModel{m, mac, m.Inject, m.Err, m.Collect}, err
	}
}
