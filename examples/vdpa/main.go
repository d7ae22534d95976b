// Vdpa serves a vhost-user socket with each device that is named, until it is
// interrupted, and then prints the counters of the queues that were used.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/vdpa"
	_ "github.com/gopmd/gopmd/pmd/vdpa/mlx5vdpa"
	_ "github.com/gopmd/gopmd/sim/all" // for --sim
)

func main() {
	if err := eal.Main(os.Args[1:], run); err != nil {
		fmt.Fprintln(os.Stderr, "vdpa:", err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	const synopsis = "vdpa {-a DEVICE | --sim mlx5}... [EAL options] -- SOCKET-PREFIX"
	if slices.Contains(args, "--help") || slices.Contains(args, "-h") {
		fmt.Printf("usage: %s\n\nEAL options:\n%s", synopsis, eal.Usage())
		return nil
	}
	if len(args) != 1 || strings.HasPrefix(args[0], "-") || len(rt.Config().Devices) == 0 {
		return fmt.Errorf("%w: %s", eal.ErrUsage, synopsis)
	}
	var devices []*vdpa.Device
	for i, name := range rt.Config().Devices {
		socket := fmt.Sprint(args[0], i)
		device, err := vdpa.Open(rt, name, vdpa.Config{Socket: socket})
		if err != nil {
			return err
		}
		devices = append(devices, device)
		fmt.Printf("%s serves %q\n", device.Name(), socket)
	}
	<-ctx.Done()
	for _, device := range devices {
		for i := range device.QueueCount() {
			stats, err := device.QueueStats(i)
			if err != nil {
				return err
			}
			if stats != (vdpa.Stats{}) {
				fmt.Printf("%s queue %d: %+v\n", device.Name(), i, stats)
			}
		}
	}
	return nil
}
