package main

import (
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim/iavfsim"
)

// The model has only the legacy descriptors, which are all that an X710 has.
func init() {
	register(nic{
		name: "iavf", title: "net_iavf on a model of an X710's virtual function", order: 59, wanted: "0.8x", model: wiredIAVF,
		guest: guest.Config{IOMMU: guest.DMAOnlyIOMMU}, setUp: bindVFIO,
	}.suite())
}

func wiredIAVF() (wiredModel, error) {
	mac := packet.MAC{2, 0, 0, 0, 0, 1}
	m, err := iavfsim.New(iavfsim.Config{PF: iavfsim.I40e, MAC: mac})
	return wiredModel{resetAtShutdown{m}, mac, m.Inject, m.Err, m.Collect}, err
}

// resetAtShutdown stands in for vfio-pci's reset between programs, which does not reach a
// model in a guest. DPDK 22.11 asks for none as it ends, and i40e serves one driver for each.
type resetAtShutdown struct{ *iavfsim.Model }

func (m resetAtShutdown) WriteRegister(bar, offset int, p []byte) {
	const mailboxLength = 0x8000 // VF_ARQLEN1
	if m.Model.WriteRegister(bar, offset, p); bar == 0 && offset == mailboxLength && string(p) == "\x00\x00\x00\x00" {
		m.Reset()
	}
}
