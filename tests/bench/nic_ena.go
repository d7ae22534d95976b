package main

import (
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/sim/enasim"
)

func init() {
	wired := func(config enasim.Config) func() (wiredModel, error) {
		return func() (wiredModel, error) {
			config.NoKeepAlive = true // or the count would depend on how long it takes
			m, err := enasim.New(config)
			if err != nil {
				return wiredModel{}, err
			}
			return wiredModel{m, m.MAC(), m.Inject, m.Err, m.Collect}, nil
		}
	}
	vfio := guest.Config{IOMMU: guest.DMAOnlyIOMMU}
	register(nic{
		name: "ena", title: "net_ena on a model, with LLQ", order: 60, wanted: "0.8x", model: wired(enasim.Config{}), guest: vfio, setUp: bindVFIO,
		packets: 1 << 12, // each word of the LLQ is a message from QEMU
	}.suite(), nic{
		name: "ena-host", title: "net_ena on a model, without LLQ", order: 60, wanted: "0.8x", model: wired(enasim.Config{NoLLQ: true}), guest: vfio, setUp: bindVFIO,
	}.suite())
}
