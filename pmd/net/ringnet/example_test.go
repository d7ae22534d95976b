package ringnet_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleOpenPair() {
	rt := must(eal.Init(eal.Config{}))
	defer rt.Close()
	pool := must(mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 256}))
	left, right, err := ringnet.OpenPair(rt, ringnet.Options{Name: "left"}, ringnet.Options{Name: "right"}, ethdev.Config{Pool: pool})
	if err != nil {
		log.Fatal(err)
	}
	cache := pool.NewCache()
	defer cache.Close()
	tx, rx := must(left.LeaseTx(0, cache)), must(right.LeaseRx(0, cache))
	defer tx.Release()
	defer rx.Release()

	burst := make([]mbuf.Buf, 32)
	tx.SendOrDrop(burst[:cache.AllocPackets(burst[:3], mbuf.NoPort, 60)])
	n := rx.Receive(burst)
	cache.Free(burst[:n]...)
	fmt.Println(right.Name(), "received", n)
	// Output: right received 3
}
