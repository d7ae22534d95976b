// Vdpa serves a vhost-user socket with each device that is named, until it is
// interrupted, and then prints the counters of the rings that were used.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/vdpa"
	_ "github.com/gopmd/gopmd/pmd/vdpa/mlx5vdpa"
	_ "github.com/gopmd/gopmd/sim/all" // for --sim
)

var errUsage = errors.New("usage: vdpa {-a DEVICE | --sim mlx5}... [EAL options] -- SOCKET-PREFIX")

func main() {
	if err := eal.Main(os.Args[1:], run); errors.Is(err, errUsage) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "vdpa:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	if len(args) != 1 || strings.HasPrefix(args[0], "-") || len(rt.Config().Devices) == 0 {
		return errUsage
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
		rings, err := device.Counters()
		if err != nil {
			return err
		}
		for i, c := range rings {
			if c != (vdpa.Counters{}) {
				fmt.Printf("%s ring %d: %+v\n", device.Name(), i, c)
			}
		}
	}
	return nil
}
