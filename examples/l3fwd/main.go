// L3fwd is an IPv4 and IPv6 router. It reads its addresses and routes from a
// file, and again at SIGHUP.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
	_ "github.com/gopmd/gopmd/sim/all" // links the device models
	"github.com/gopmd/gopmd/telemetry"
	"github.com/gopmd/gopmd/telemetry/capture"
)

const synopsis = "l3fwd [EAL options] -- --config FILE [--fix-checksums]"

// router is what the workers share.
type router struct {
	file         string
	fixChecksums bool
	ports        []*ethdev.Port
	current      atomic.Pointer[fib]
	neighbours   neighbours
	totals       totals
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("l3fwd: ")
	if err := eal.Main(os.Args[1:], run); err != nil {
		log.Print(err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) (err error) {
	var r router
	flags := pflag.NewFlagSet("l3fwd", pflag.ContinueOnError)
	flags.StringVar(&r.file, "config", "", "read addresses and routes from `FILE`, and again at SIGHUP")
	flags.BoolVar(&r.fixChecksums, "fix-checksums", false, "recompute TCP and UDP checksums, to replay a capture taken on a sending host")
	flags.Usage = func() {
		fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage())
		os.Exit(0)
	}
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	if r.file == "" || flags.NArg() > 0 {
		return fmt.Errorf("%w: %s", eal.ErrUsage, synopsis)
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	if r.ports, err = openPorts(rt); err != nil {
		return err
	}
	if err := r.serve(rt); err != nil {
		log.Print("running without telemetry or capture: ", err)
	}
	if err := r.load(rt); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var reloads sync.WaitGroup
	reloads.Go(func() { r.reload(ctx, rt, hangups) })

	err = rt.Run(ctx, r.work)
	stop()
	reloads.Wait()
	r.totals.take(&drops{dropUnsentAtExit: r.neighbours.close()})
	r.report()
	return errors.Join(err, r.current.Load().close())
}

// serve lets gopmd top, gopmd capture and dpdk-telemetry.py watch.
func (r *router) serve(rt *eal.Runtime) error {
	server, err := telemetry.Serve(rt, telemetry.Config{})
	if err == nil {
		err = telemetry.Handle(server, "/l3fwd/drops", "Returns the router's own drops by reason. Takes no parameters",
			func(string) (map[string]uint64, error) { return r.totals.byName(), nil })
	}
	_, captureErr := capture.Serve(rt, capture.Config{})
	return errors.Join(err, captureErr)
}

// openPorts gives each worker a queue of every port, or else only the first worker.
func openPorts(rt *eal.Runtime) ([]*ethdev.Port, error) {
	ports, err := ethdev.OpenAll(rt, ethdev.Config{ExtraBuffers: maxHeld, Queues: rt.Workers()})
	if refusal := err; err != nil && rt.Workers() > 1 {
		if ports, err = ethdev.OpenAll(rt, ethdev.Config{ExtraBuffers: maxHeld}); err == nil {
			log.Printf("using one worker, not %d: %v", rt.Workers(), refusal)
		}
	}
	for _, port := range ports {
		// Neighbour solicitations come to multicast addresses.
		if err := port.SetPromiscuous(true); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return nil, err
		}
	}
	return ports, err
}

// load builds new tables beside those in use, and then swaps them in.
func (r *router) load(rt *eal.Runtime) error {
	c, err := readConfig(r.file, len(r.ports))
	if err != nil {
		return err
	}
	f, err := newFIB(c, r.ports)
	if err != nil {
		return err
	}
	if old := r.current.Swap(f); old != nil {
		rt.Synchronize()
		if err := old.close(); err != nil {
			log.Print(err)
		}
	}
	fmt.Printf("loaded %s: %d addresses, %d routes\n", r.file, len(c.addresses), len(c.routes))
	return nil
}

func (r *router) reload(ctx context.Context, rt *eal.Runtime, hangups <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			if err := r.load(rt); err != nil {
				log.Printf("%v; the old configuration stays in force", err)
			}
		}
	}
}
