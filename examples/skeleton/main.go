// Skeleton sends every packet back where it came from, with its Ethernet
// addresses swapped, until it is interrupted or its port fails.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
)

func main() {
	if err := eal.Main(os.Args[1:], run); err != nil {
		fmt.Fprintln(os.Stderr, "skeleton:", err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	if len(args) > 0 || len(rt.Config().Devices) != 1 {
		return fmt.Errorf("%w: skeleton [-l CPUS] --vdev DEVICE", eal.ErrUsage)
	}
	port, err := ethdev.Open(rt, rt.Config().Devices[0], ethdev.Config{Queues: rt.Workers()})
	if err != nil {
		return err
	}
	err = rt.Run(ctx, func(w *eal.Worker) error {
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
			if err := cmp.Or(tx.Err(), rx.Err()); err != nil && !errors.Is(err, io.EOF) {
				return err
			}
		}
		return nil
	})
	stats := port.Stats()
	fmt.Printf("%s: received %d packets, sent %d\n", port.Name(), stats.RxPackets, stats.TxPackets)
	return err
}
