// Skeleton sends every packet back where it came from, with its Ethernet
// addresses swapped, until it is interrupted.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
)

func main() {
	config, rest, err := eal.ParseArgs(os.Args[1:])
	check(err)
	if len(rest) > 0 || len(config.Devices) != 1 {
		check(errors.New("usage: skeleton [-l CPUS] --vdev DEVICE"))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	rt, err := eal.Init(config)
	check(err)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 8192 * rt.Workers()})
	check(err)
	port, err := ethdev.Open(rt, config.Devices[0], ethdev.Config{Pool: pool, Queues: rt.Workers()})
	check(err)

	check(rt.Run(ctx, func(w *eal.Worker) error {
		rx, tx, err := port.Queues(w)
		if err != nil {
			return err
		}
		burst := make([]mbuf.Buf, 32)
		for w.Running() {
			n := rx.Receive(burst)
			for _, b := range burst[:n] {
				packet.Ethernet(b.Bytes()).SwapAddresses()
			}
			tx.SendOrDrop(burst[:n])
		}
		return nil
	}))
	stats := port.Stats()
	fmt.Printf("%s: received %d packets, sent %d\n", port.Name(), stats.RxPackets, stats.TxPackets)
	check(rt.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
