// Vdpa serves a vhost-user socket with each device that is named, until it is
// interrupted, and then prints the counters of the rings that were used.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/vdpa"
	_ "github.com/gopmd/gopmd/pmd/vdpa/mlx5vdpa"
	_ "github.com/gopmd/gopmd/sim/all" // for --sim
)

func main() {
	config, args, err := eal.ParseArgs(os.Args[1:])
	if err != nil || len(args) != 1 || len(config.Devices)+len(config.Sim) == 0 {
		fmt.Fprintln(os.Stderr, errors.Join(err, errors.New("usage: vdpa {-a DEVICE | --sim mlx5}... [EAL options] -- SOCKET-PREFIX")))
		os.Exit(2)
	}
	if err := run(config, args[0]); err != nil {
		fmt.Fprintln(os.Stderr, "vdpa:", err)
		os.Exit(1)
	}
}

func run(config eal.Config, prefix string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	rt, err := eal.Init(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	var devices []*vdpa.Device
	for i, name := range rt.Config().Devices {
		socket := fmt.Sprint(prefix, i)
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
