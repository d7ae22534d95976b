package main

import (
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/sim/enasim"
)

func init() {
	register(nic{
		name: "ena", title: "net_ena on a model, with LLQ", order: 60, wanted: "0.8x", model: wiredENA,
		guest: guest.Config{IOMMU: guest.DMAOnlyIOMMU}, setUp: bindVFIO,
		packets: 1 << 12, // each word of the LLQ is a message from QEMU
	}.suite())
}

func wiredENA() (wiredModel, error) {
	m, err := enasim.New(enasim.Config{NoKeepAlive: true}) // or the count would depend on how long it takes
	if err != nil {
		return wiredModel{}, err
	}
	return wiredModel{m, m.MAC(), m.Inject, m.Err, m.Collect}, nil
}
