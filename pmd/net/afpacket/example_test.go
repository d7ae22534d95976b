package afpacket_test

import (
	"context"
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

// Opened by name, a port has its keys checked before anything is asked of Linux.
func Example_keys() {
	err := eal.Main([]string{"--vdev", "net_af_packet0,interface=eth1"}, func(_ context.Context, rt *eal.Runtime, _ []string) error {
		_, err := ethdev.OpenAll(rt, ethdev.Config{})
		return err
	})
	fmt.Println(err)
	// Output:
	// net_af_packet0: unknown key "interface"; the known keys are: blocksz, fanout_mode, framecnt, framesz, iface, qdisc_bypass, qpairs
}
