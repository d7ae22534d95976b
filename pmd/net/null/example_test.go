package null_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/null"
)

func Example() {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 256})
	if err != nil {
		log.Fatal(err)
	}
	port, err := null.Open(rt, null.Options{Size: 100}, ethdev.Config{Pool: pool})
	if err != nil {
		log.Fatal(err)
	}
	cache := pool.NewCache()
	defer cache.Close()
	rx, err := port.LeaseRx(0, cache)
	if err != nil {
		log.Fatal(err)
	}
	defer rx.Release()

	burst := make([]mbuf.Buf, 32)
	cache.Free(burst[:rx.Receive(burst)]...)
	fmt.Println(port.Name(), "received", port.Stats().RxBytes, "bytes")
	// Output: net_null0 received 3200 bytes
}
