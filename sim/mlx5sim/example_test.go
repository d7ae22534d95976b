package mlx5sim_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/net/mlx5net"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// A frame arrives from the wire, and the program sends it back.
func Example() {
	adapter := must(mlx5sim.New(mlx5sim.Config{Profile: "bf3"}))
	machine := sim.New(sim.Config{})
	defer machine.Close()
	device := must(machine.Attach(adapter, sim.Slot{}))
	rt := must(eal.Init(eal.Config{Host: machine}))
	defer rt.Close()

	pool := must(mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 4096}))
	port := must(ethdev.Open(rt, device.Address(), ethdev.Config{Pool: pool}))
	cache := pool.NewCache()
	defer cache.Close()
	rx, tx := must(port.LeaseRx(0, cache)), must(port.LeaseTx(0, cache))
	defer rx.Release()
	defer tx.Release()

	device.SetManual(true) // the adapter now works only in Step
	burst := make([]mbuf.Buf, 32)
	rx.Receive(burst) // posts the buffers
	adapter.Inject([]byte("\xff\xff\xff\xff\xff\xff\x02\x00\x00\x00\x00\x01\x88\xb5hello"))
	device.Step()
	tx.SendOrDrop(burst[:rx.Receive(burst)])
	device.Step()
	for _, frame := range adapter.Collect() {
		fmt.Printf("%d bytes: %s\n", len(frame), frame[14:19])
	}
	// Output: 60 bytes: hello
}
