// L3fwd is an IPv4 and IPv6 router. It reads its addresses and routes from a
// file, and again at SIGHUP.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ip/host"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
	_ "github.com/gopmd/gopmd/sim/all" // links the device models
	"github.com/gopmd/gopmd/telemetry"
	"github.com/gopmd/gopmd/telemetry/capture"
)

const synopsis = "l3fwd [EAL options] -- --config FILE [--fix-checksums]"

func main() {
	log.SetFlags(0)
	log.SetPrefix("l3fwd: ")
	if err := eal.Main(os.Args[1:], run); err != nil {
		log.Print(err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	flags := pflag.NewFlagSet("l3fwd", pflag.ContinueOnError)
	file := flags.String("config", "", "read addresses and routes from `FILE`, and again at SIGHUP")
	fixChecksums := flags.Bool("fix-checksums", false, "recompute TCP and UDP checksums, to replay a capture taken on a sending host")
	flags.Usage = func() {
		fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage())
		os.Exit(0)
	}
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	if *file == "" || flags.NArg() > 0 {
		return fmt.Errorf("%w: %s", eal.ErrUsage, synopsis)
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	ports, err := host.OpenPorts(rt, ethdev.Config{})
	if err != nil {
		return err
	}
	h, err := host.New(rt, ports, host.Config{Router: true, FixChecksums: *fixChecksums})
	if err != nil {
		return err
	}
	if err := serve(rt); err != nil {
		log.Print("running without telemetry or capture: ", err)
	}
	if err := announce(load(h, *file)); err != nil {
		return errors.Join(err, h.Close())
	}
	ctx, stop := context.WithCancel(ctx)
	var reloads sync.WaitGroup
	reloads.Go(func() { reload(ctx, h, *file, hangups) })

	err = h.Run(ctx, func(w *host.Worker) error {
		for w.Running() {
			for link := range ports {
				local, transit := w.Receive(link)
				w.Forward(transit)
				w.Refuse(local)
			}
		}
		return nil
	})
	stop()
	reloads.Wait()
	defer report(rt, ports)
	return errors.Join(err, h.Close())
}

// serve lets gopmd top, gopmd capture and dpdk-telemetry.py watch.
func serve(rt *eal.Runtime) error {
	server, err := telemetry.Serve(rt, telemetry.Config{})
	if err == nil {
		err = telemetry.Handle(server, "/l3fwd/drops", "Returns the router's own drops by reason. Takes no parameters",
			func(string) (map[string]uint64, error) {
				drops := map[string]uint64{}
				for _, reason := range rt.Counters() {
					drops[reason.Name()] = reason.Total()
				}
				return drops, nil
			})
	}
	_, captureErr := capture.Serve(rt, capture.Config{})
	return errors.Join(err, captureErr)
}

func announce(c *config, err error) error {
	if err == nil {
		fmt.Printf("loaded %s: %d addresses, %d routes\n", c.file, len(c.addresses), len(c.routes))
	}
	return err
}

func reload(ctx context.Context, h *host.Host, file string, hangups <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			if err := announce(load(h, file)); err != nil {
				log.Printf("%v; the old configuration stays in force", err)
			}
		}
	}
}

// report prints the counters of the ports, and the router's own.
func report(rt *eal.Runtime, ports []*ethdev.Port) {
	for i, port := range ports {
		stats := port.Stats()
		fmt.Printf("port %d (%s): received %d, sent %d\n", i, port.Name(), stats.RxPackets, stats.TxPackets)
		for _, why := range slices.Sorted(maps.Keys(stats.Drops)) {
			fmt.Printf("port %d dropped %d: %v\n", i, stats.Drops[why], why)
		}
	}
	for _, reason := range rt.Counters() {
		if n := reason.Total(); n > 0 {
			fmt.Printf("dropped %d: %s\n", n, reason.Name())
		}
	}
}
