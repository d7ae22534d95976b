//go:build amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le

package virtio_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/virtio"
	_ "github.com/gopmd/gopmd/sim/virtionet"
)

// The device here is a model. A real one needs no Sim, and is named by its PCI address.
func Example() {
	rt, err := eal.Init(eal.Config{Sim: []string{"virtio,mtu=9000"}})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024})
	if err != nil {
		log.Print(err)
		return
	}
	options := virtio.Options{Address: rt.Config().Devices[0], Rings: virtio.Rings{Packed: true}}
	port, err := virtio.Open(rt, options, ethdev.Config{Pool: pool, Queues: 2})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(port.Driver(), port.Info().MTU, port.Link().Up)
	// Output: net_virtio 9000 true
}
