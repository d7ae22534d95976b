// L4lb spreads the TCP and UDP connections to one address over back ends, and
// keeps each on its own when the back ends change. See README.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
	"github.com/gopmd/gopmd/ring"
	_ "github.com/gopmd/gopmd/sim/all" // links the models, for --sim
	"github.com/gopmd/gopmd/telemetry"
	"github.com/gopmd/gopmd/telemetry/capture"
)

const synopsis = "l4lb [EAL options] -- --config FILE [--connections N] [--fix-checksums]"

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
	flags := pflag.NewFlagSet("l4lb", pflag.ContinueOnError)
	path := flags.String("config", "", "read the service and its back ends from `FILE`, and again at SIGHUP")
	flags.IntVar(&lb.connections, "connections", 1<<18, "let each worker track `N` connections")
	flags.BoolVar(&lb.fixChecksums, "fix-checksums", false, "recompute TCP and UDP checksums, to replay a capture taken on a sending host")
	flags.Usage = func() {
		fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage())
		os.Exit(0)
	}
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	if *path == "" || flags.NArg() > 0 || lb.connections < 1 {
		return fmt.Errorf("%w: %s, where N is 1 or more", eal.ErrUsage, synopsis)
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer func() { signal.Stop(hangups); close(hangups) }()
	first, err := readConfig(*path)
	if err != nil {
		return err
	}
	lb.config.Store(first)
	if lb.ports, err = openPorts(rt); err != nil {
		return err
	}
	if err := lb.setUp(); err != nil {
		return err
	}
	_, err = telemetry.Serve(rt, telemetry.Config{})
	_, captureErr := capture.Serve(rt, capture.Config{})
	if err = errors.Join(err, captureErr); err != nil {
		log.Print("running without telemetry or capture: ", err)
	}

	go lb.reloadOn(hangups, *path)
	counts := make([]counts, len(lb.inboxes))
	err = rt.Run(ctx, func(w *eal.Worker) (err error) {
		if w.Index() < len(counts) {
			counts[w.Index()], err = lb.work(w)
		}
		return err
	})
	for i, inbox := range lb.inboxes {
		counts[i].atExit = discard(inbox)
		fmt.Printf("worker %d: %v\n", i, counts[i])
	}
	return err
}

// openPorts gives each worker a queue of both ports, or else only the first worker.
func openPorts(rt *eal.Runtime) ([]*ethdev.Port, error) {
	if n := len(ethdev.Devices(rt)); n != 2 {
		return nil, fmt.Errorf("%w: name two ports, not %d: one to the clients, then one to the back ends", eal.ErrUsage, n)
	}
	ports, err := ethdev.OpenAll(rt, ethdev.Config{Queues: rt.Workers(), ExtraBuffers: rt.Workers() * inboxSize})
	if refusal := err; err != nil && rt.Workers() > 1 {
		if ports, err = ethdev.OpenAll(rt, ethdev.Config{}); err == nil {
			log.Printf("using one worker, not %d: %v", rt.Workers(), refusal)
		}
	}
	return ports, err
}

// setUp readies the ports, and makes an inbox for each queue.
func (lb *balancer) setUp() error {
	for side, port := range lb.ports {
		lb.macs[side] = port.Info().MAC
		if lb.config.Load().gateway.Is6() { // solicitations go to multicast groups
			if err := port.SetPromiscuous(true); err != nil {
				return err
			}
		}
	}
	queues, _ := lb.ports[front].QueueCounts()
	for range queues {
		inbox, err := ring.New[mbuf.Buf](ring.Config{Size: inboxSize, SingleConsumer: true})
		if err != nil {
			return err
		}
		lb.inboxes = append(lb.inboxes, inbox)
	}
	return nil
}

// discard frees the packets that a worker left in its inbox, and counts them.
func discard(inbox *ring.Ring[mbuf.Buf]) (n uint64) {
	for b, ok := inbox.Dequeue(); ok; b, ok = inbox.Dequeue() {
		mbuf.Free(b)
		n++
	}
	return n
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
	deadline := time.Now().Add(answerTime)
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
