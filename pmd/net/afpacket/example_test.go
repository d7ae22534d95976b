package afpacket_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/afpacket"
)

// This opens eth1 with a queue for each worker, which takes CAP_NET_RAW.
func Example() {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{})
	if err != nil {
		log.Fatal(err)
	}
	options := afpacket.Options{Interface: "eth1", Fanout: afpacket.FanoutHash}
	port, err := afpacket.Open(rt, options, ethdev.Config{Pool: pool, Queues: rt.Workers()})
	if err != nil {
		log.Fatal(err)
	}
	if err := port.SetPromiscuous(true); err != nil {
		log.Fatal(err)
	}
	fmt.Println(port.Name(), "is up:", port.Link().Up)
}
