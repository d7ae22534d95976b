// L3fwd is an IPv4 and IPv6 router. It reads its addresses and routes from a
// file, and again at SIGHUP.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
	_ "github.com/gopmd/gopmd/sim/all" // links the device models
	"github.com/gopmd/gopmd/telemetry"
	"github.com/gopmd/gopmd/telemetry/capture"
)

// router is what the workers share.
type router struct {
	file         string
	fixChecksums bool
	ports        []*ethdev.Port
	current      atomic.Pointer[fib]
	neighbours   neighbours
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
	flags := flag.NewFlagSet("l3fwd [EAL options] --", flag.ExitOnError)
	flags.StringVar(&r.file, "config", "", "the `FILE` of addresses and routes")
	flags.BoolVar(&r.fixChecksums, "fix-checksums", false, "recompute TCP and UDP checksums, as AF_XDP on a veth needs")
	if flags.Parse(args) != nil || r.file == "" || flags.NArg() > 0 {
		return fmt.Errorf("%w: l3fwd [EAL options] -- --config FILE [--fix-checksums]", eal.ErrUsage)
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	if r.ports, err = openPorts(rt); err != nil {
		return err
	}
	if err := r.load(rt); err != nil {
		return err
	}
	_, err = telemetry.Serve(rt, telemetry.Config{})
	_, captureErr := capture.Serve(rt, capture.Config{})
	if err = errors.Join(err, captureErr); err != nil {
		log.Print("running without telemetry or capture: ", err)
	}
	ctx, stop := context.WithCancel(ctx)
	var reloads sync.WaitGroup
	reloads.Go(func() { r.reload(ctx, rt, hangups) })

	counts := make([]drops, rt.Workers())
	err = rt.Run(ctx, func(w *eal.Worker) error { return r.work(w, &counts[w.Index()]) })
	stop()
	reloads.Wait()
	counts[0][dropUnsentAtExit] += r.neighbours.close()
	report(r.ports, counts)
	return errors.Join(err, r.current.Load().close())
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
