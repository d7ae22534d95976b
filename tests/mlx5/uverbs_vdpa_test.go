package mlx5_test

import (
	"bytes"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/tool/selftest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/virtio"
	"github.com/gopmd/gopmd/pmd/vdpa"
	_ "github.com/gopmd/gopmd/pmd/vdpa/mlx5vdpa"
)

func init() {
	overUverbs("vdpa", (*uverbsGuest).checkVDPA)
	overUverbs("vdpa-selftest", (*uverbsGuest).checkVDPASelftest)
}

// checkVDPASelftest runs here since only mlx5_core gives a host notifier.
func (g *uverbsGuest) checkVDPASelftest() {
	report, err := selftest.Run(g.Context(), selftest.Config{EAL: eal.Config{Devices: []string{g.address + ",class=vdpa"}}, Loopback: true})
	g.must(err)
	steps := report.Devices[0].Steps
	if last := steps[len(steps)-1]; report.Err() != nil || last.Name != "host-notifier" || last.Result != "pass" {
		g.Error(report)
	}
}

// checkVDPA has our virtio-user driver stand in for a virtual machine.
func (g *uverbsGuest) checkVDPA() {
	const frames = 20
	socket := testenv.SocketPath(g)
	pool, err := mbuf.NewPool(g.rt.Memory(), mbuf.PoolConfig{Size: 2048})
	g.keep(pool, err)
	device, err := vdpa.Open(g.rt, g.address, vdpa.Config{Socket: socket, Queues: 1})
	g.keep(device, err)
	port, err := virtio.OpenUser(g.rt, virtio.UserOptions{Socket: socket}, ethdev.Config{Pool: pool})
	g.keep(port, err)
	testenv.Eventually(g, "the rings run", func() bool {
		err := device.Err()
		if err != nil && strings.Contains(err.Error(), "is stopped") {
			g.Fatal(err)
		}
		return err == nil && port.Link().Up
	})
	cache := pooltest.Cache(g, pool)
	rx, rxErr := port.LeaseRx(0, cache)
	tx, err := port.LeaseTx(0, cache)
	g.must(rxErr, err)
	defer rx.Release()
	defer tx.Release()
	for i := range frames {
		frame := bytes.Repeat([]byte{byte(2 * i)}, 60+70*i)
		burst := []mbuf.Buf{pooltest.Packet(g, cache, frame)}
		tx.SendOrDrop(burst)
		testenv.Eventually(g, "the frame returns", func() bool { return rx.Receive(burst) == 1 })
		if !bytes.Equal(pooltest.Bytes(burst[0]), frame) {
			g.Errorf("frame %d was damaged", i)
		}
		cache.Free(burst[0])
	}
	counters, err := device.Stats()
	if g.must(err); counters.Rx.Completed != frames || counters.Tx.Completed != frames {
		g.Errorf("the counters are %+v", counters)
	}
}
