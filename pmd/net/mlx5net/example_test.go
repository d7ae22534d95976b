package mlx5net_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/mlx5net"
	_ "github.com/gopmd/gopmd/sim/mlx5sim"
)

// A model stands in for the adapter, whose address would be like "03:00.0".
func Example() {
	rt, err := eal.Init(eal.Config{Sim: []string{"mlx5,mac=02:00:00:00:00:01"}, Memory: hugepage.Config{Policy: hugepage.Never}})
	if err != nil {
		log.Panic(err)
	}
	defer rt.Close()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{})
	if err != nil {
		log.Panic(err)
	}
	options := mlx5net.Options{Address: rt.Config().Devices[0], StripVLAN: true}
	port, err := mlx5net.Open(rt, options, ethdev.Config{Pool: pool, Queues: 2, MTU: 9000})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(port.Info().MAC, port.Info().MTU, port.Link().Up)
	// Output: 02:00:00:00:00:01 9000 true
}
