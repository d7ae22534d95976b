package virtio_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/virtio"
	"github.com/gopmd/gopmd/sim/virtionet"
)

var firstFilter = ethdev.Filter{Unicast: []packet.MAC{stranger}, Multicast: []packet.MAC{{3, 0, 0, 0, 0, 1}}, VLANs: []uint16{5}}

// checkDeviceFilters takes a port that has firstFilter. Software must find nothing left to remove.
func checkDeviceFilters(e *end, inject func([]byte)) {
	tagged := func(id byte) []byte { return slices.Insert(frame(broadcast, 0, 60), 12, 0x81, 0, 0, id) }
	frames := [][]byte{
		frame(stranger, 0, 60), frame(packet.MAC{2, 0, 0, 0, 0, 8}, 0, 60), frame(firstFilter.Multicast[0], 0, 60), frame(packet.MAC{3}, 0, 60),
		tagged(5), tagged(6), tagged(0),
	}
	passes := func(indexes ...int) {
		e.t.Helper()
		var want [][]byte
		for i, data := range frames {
			if inject(data); slices.Contains(indexes, i) {
				want = append(want, data)
			}
		}
		if e.expect(0, want...); e.Stats().RxFiltered != 0 {
			e.t.Fatalf("the device passed %d unwanted frames", e.Stats().RxFiltered)
		}
	}
	passes(0, 2, 4, 6)
	testenv.Must(e.t, e.SetFilter(ethdev.Filter{AllMulticast: true, VLANs: []uint16{6}}))
	passes(2, 3, 5, 6)
	testenv.Must(e.t, e.SetFilter(ethdev.Filter{}))
	passes(4, 5, 6)
}

func TestTheDeviceFilters(t *testing.T) {
	model := newModel(t, virtionet.Config{})
	e, _ := openModel(t, model, virtio.Rings{}, ethdev.Config{Filter: &firstFilter})
	checkDeviceFilters(e, func(data []byte) { model.Inject(data) })
}

func TestQEMUFiltersAfterARestart(t *testing.T) {
	if !guest.Inside() {
		config := guest.Config{IOMMU: guest.FullIOMMU, Hugepages: 32}
		for slot := 4; slot <= 5; slot++ {
			config.Args = append(config.Args, "-netdev", fmt.Sprintf("hubport,id=n%d,hubid=0", slot),
				"-device", fmt.Sprintf("virtio-net-pci,netdev=n%d,addr=%[1]d,disable-legacy=on,iommu_platform=on,romfile=", slot))
		}
		guest.Test(t, config, "echo 1af4 1041 >/sys/bus/pci/drivers/vfio-pci/new_id")
		return
	}
	rt := porttest.RuntimeWith(t, eal.Config{})
	config := ethdev.Config{Pool: newPool(t, rt, mbuf.PoolConfig{})}
	sender, err := ethdev.Open(rt, "00:04.0", config)
	testenv.Must(t, err)
	port, err := ethdev.Open(rt, "00:05.0", config)
	testenv.Must(t, err)
	testenv.Must(t, port.SetFilter(firstFilter), port.Stop(), port.Start(t.Context(), ethdev.QueueConfig{Depth: 64}))
	from, to := lease(t, sender), lease(t, port)
	to.receive(0) // which stocks the ring
	checkDeviceFilters(to, func(data []byte) {
		testenv.Eventually(t, "a frame is taken", func() bool { return from.offer(0, data) })
	})
}
