package vhost_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/vhost"
	"github.com/gopmd/gopmd/pmd/net/virtio"
)

// The guest here is a virtio-user port. It would usually be in a container, or
// be a virtual machine.
func Example() {
	rt, err := eal.Init(eal.Config{})
	exitOn(err)
	defer rt.Close()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{})
	exitOn(err)
	socket := fmt.Sprint("@gopmd-vhost-example-", os.Getpid())
	host, err := vhost.Open(rt, vhost.Options{Socket: socket}, ethdev.Config{Pool: pool})
	exitOn(err)
	guest, err := virtio.OpenUser(rt, virtio.UserOptions{Socket: socket}, ethdev.Config{Pool: pool})
	exitOn(err)
	exitOn(host.WaitLink(context.Background()), guest.WaitLink(context.Background()))

	cache := pool.NewCache()
	defer cache.Close()
	fromGuest, err := host.LeaseRx(0, cache)
	exitOn(err)
	defer fromGuest.Release()
	toHost, err := guest.LeaseTx(0, cache)
	exitOn(err)
	defer toHost.Release()

	burst := make([]mbuf.Buf, 4)
	toHost.SendOrDrop(burst[:cache.AllocPackets(burst, mbuf.NoPort, 60)])
	n := fromGuest.Receive(burst)
	fmt.Println("the guest sent", n, "frames")
	cache.Free(burst[:n]...)
	// Output: the guest sent 4 frames
}

func exitOn(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		log.Fatal(err)
	}
}
