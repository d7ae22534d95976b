package memif_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/memif"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A server and a client, which would usually be in two processes.
func Example() {
	rt := must(eal.Init(eal.Config{}))
	defer rt.Close()
	pool := must(mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024}))
	socket := fmt.Sprint("@gopmd-example-", os.Getpid())
	server := must(memif.Open(rt, memif.Options{Socket: socket, Server: true}, ethdev.Config{Pool: pool}))
	client := must(memif.Open(rt, memif.Options{Socket: socket}, ethdev.Config{Pool: pool}))
	if err := errors.Join(server.WaitLink(context.Background()), client.WaitLink(context.Background())); err != nil {
		log.Fatal(err)
	}

	cache := pool.NewCache()
	defer cache.Close()
	tx, rx := must(client.LeaseTx(0, cache)), must(server.LeaseRx(0, cache))
	defer tx.Release()
	defer rx.Release()

	burst := make([]mbuf.Buf, 8)
	tx.SendOrDrop(burst[:cache.AllocPackets(burst, mbuf.NoPort, 64)])
	n := rx.Receive(burst)
	fmt.Println(n, "frames of", burst[0].Len(), "bytes")
	cache.Free(burst[:n]...)
	// Output: 8 frames of 64 bytes
}
