// L4lb spreads the TCP and UDP connections to one address over back ends, and
// keeps each on its own when the back ends change. See README.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
	"github.com/gopmd/gopmd/ring"
	_ "github.com/gopmd/gopmd/sim/all" // links the models, for --sim
	"github.com/gopmd/gopmd/telemetry"
)

// The ports.
const (
	front = iota // faces the clients
	back         // faces the back ends
)

// balancer is what the workers share.
type balancer struct {
	config       atomic.Pointer[config]
	ports        []*ethdev.Port
	macs         [2]packet.MAC
	inboxes      []*ring.Ring[mbuf.Buf] // a worker's holds the packets of its connections
	connections  int
	fixChecksums bool
}

func main() {
	log.SetFlags(0)
	if err := eal.Main(os.Args[1:], run); err != nil {
		fmt.Fprintln(os.Stderr, "l4lb:", err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	var lb balancer
	flags := flag.NewFlagSet("l4lb [EAL options] --", flag.ExitOnError)
	path := flags.String("config", "", "the `file` that names the service and its back ends; SIGHUP reads it again")
	flags.IntVar(&lb.connections, "connections", 1<<18, "how many connections each worker can track")
	flags.BoolVar(&lb.fixChecksums, "fix-checksums", false, "recompute TCP and UDP checksums, as AF_XDP on veth needs")
	_ = flags.Parse(args) // exits on an error
	if *path == "" || flags.NArg() > 0 || lb.connections < 1 {
		return fmt.Errorf("%w: l4lb [EAL options] -- --config FILE [--connections 1 or more] [--fix-checksums]", eal.ErrUsage)
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	first, err := readConfig(*path)
	if err != nil {
		return err
	}
	lb.config.Store(first)
	if err := lb.open(rt); err != nil {
		return err
	}
	if _, err := telemetry.Serve(rt, telemetry.Config{}); err != nil {
		log.Print("running without telemetry: ", err)
	}

	go lb.reloadOn(hangups, *path)
	counts := make([]counts, rt.Workers())
	err = rt.Run(ctx, func(w *eal.Worker) (err error) {
		counts[w.Index()], err = lb.work(w)
		return err
	})
	for i, inbox := range lb.inboxes {
		for b, ok := inbox.Dequeue(); ok; b, ok = inbox.Dequeue() {
			mbuf.Free(b)
		}
		fmt.Printf("worker %d: %v\n", i, counts[i])
	}
	return err
}

func (lb *balancer) open(rt *eal.Runtime) (err error) {
	if lb.ports, err = ethdev.OpenAll(rt, ethdev.Config{Queues: rt.Workers()}); err != nil {
		return err
	}
	if len(lb.ports) != 2 {
		return fmt.Errorf("%w: name two ports, not %d: one to the clients, then one to the back ends", eal.ErrUsage, len(lb.ports))
	}
	for side, port := range lb.ports {
		lb.macs[side] = port.Info().MAC
		if lb.config.Load().gateway.Is6() { // solicitations go to multicast groups
			if err := port.SetPromiscuous(true); err != nil {
				return err
			}
		}
	}
	lb.inboxes = make([]*ring.Ring[mbuf.Buf], rt.Workers())
	for i := range lb.inboxes {
		if lb.inboxes[i], err = ring.New[mbuf.Buf](ring.Config{Size: 1024, SingleConsumer: true}); err != nil {
			return err
		}
	}
	return nil
}

// reloadOn replaces the configuration at each signal, if the file is good.
func (lb *balancer) reloadOn(signals <-chan os.Signal, path string) {
	announce(lb.config.Load())
	for range signals {
		next, err := readConfig(path)
		if err == nil {
			err = next.succeed(lb.config.Load())
		}
		if err != nil {
			log.Printf("keeping the old back ends: %v", err)
			continue
		}
		lb.config.Store(next)
		announce(next)
	}
}

// announce gives the back ends a moment to answer, and says which are in use.
func announce(c *config) {
	deadline := time.Now().Add(3 * askEvery)
	var names []string
	for _, b := range c.backends {
		for b.mac.Load() == nil && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
		if b.mac.Load() == nil {
			log.Printf("%v gets no connections until it answers ARP or neighbour discovery", b.addr)
			continue
		}
		names = append(names, b.addr.String())
	}
	log.Printf("balancing %v over %v", c.service, names)
}
