package main

import (
	"errors"
	"slices"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim/virtionet"
)

// bindVFIO takes the device from whichever driver has it.
var bindVFIO = "cd /sys/bus/pci/devices/" + pciproxy.Address(0) + `
echo vfio-pci >driver_override
[ ! -e driver ] || basename $PWD >driver/unbind
basename $PWD >/sys/bus/pci/drivers_probe
cd /tmp`

var mlx5 = nic{
	name: "mlx5", title: "net_mlx5 on a ConnectX-6 Dx model", order: 58, wanted: "0.49x", model: wiredMLX5,
	guest: guest.Config{Modules: []string{"mlx5_core prof_sel=0", "mlx5_ib", "ib_uverbs"}},
}

// Every hardware driver has an entry here.
func init() {
	register(mlx5.suite(), nic{
		name: "virtio", title: "net_virtio on a PCI model that uses buffers out of order", order: 59, model: wiredVirtio,
		guest: guest.Config{IOMMU: guest.DMAOnlyIOMMU}, setUp: bindVFIO, dpdkKeys: ",vectorized=1",
	}.suite())
}

func wiredMLX5() (wiredModel, error) {
	m, err := mlx5model.New(mlx5model.Config{Profile: "cx6dx"})
	if err != nil {
		return wiredModel{}, err
	}
	var sent [][]byte
	m.SetPeer(func(frame []byte) { sent = append(sent, slices.Clone(frame)) })
	objection := func() error {
		if errs := m.Errors(); len(errs) > 0 {
			return errors.New(errs[0])
		}
		return nil
	}
	return wiredModel{m, m.MAC(), m.Inject, objection, func() (frames [][]byte) {
		frames, sent = sent, nil
		return frames
	}}, nil
}

func wiredVirtio() (wiredModel, error) {
	mac := packet.MAC{2, 0, 0, 0, 0, 1}
	// DPDK receives with vectors only on a plain split ring, short of AVX-512.
	m, err := virtionet.New(virtionet.Config{MAC: mac, Pairs: 1, RingSize: 512, NoPacked: true, NoInOrder: true, NoMergeable: true, AnyBufferCount: true})
	return wiredModel{m, mac, m.Inject, m.Err, m.Collect}, err
}
