//go:build amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le

package virtionet_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/virtio"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/virtionet"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// In a test, [sim.Start] makes the host and the runtime.
func Example() {
	model := must(virtionet.New(virtionet.Config{MAC: packet.MAC{2, 0, 0, 0, 0, 1}}))
	host := sim.New(sim.Config{})
	defer host.Close()
	device := must(host.Attach(model, sim.Slot{}))
	rt := must(eal.Init(eal.Config{Host: host}))
	defer rt.Close()

	pool := must(mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024}))
	port := must(ethdev.Open(rt, device.Address(), ethdev.Config{Pool: pool}))
	cache := pool.NewCache()
	defer cache.Close()
	rx := must(port.LeaseRx(0, cache))
	defer rx.Release()

	frame := make([]byte, 60)
	packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: port.Info().MAC})
	model.Inject(frame)
	device.Step()

	burst := make([]mbuf.Buf, 32)
	for _, b := range burst[:rx.Receive(burst)] {
		fmt.Println(b.Len(), "bytes for", packet.Ethernet(b.Bytes()).Destination())
		cache.Free(b)
	}
	// Output: 60 bytes for 02:00:00:00:00:01
}
