// L4lb spreads the TCP and UDP connections to one address over back ends, and
// keeps each on its own when the back ends change. See README.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ip/conntrack"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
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
	linkLocal    atomic.Bool // the service or a back end has had such an address
	host         *host.Host
	connections  *conntrack.Table[path]
	macs         [2]packet.MAC
	mtus         [2]int
	started      time.Duration
	fixChecksums bool

	openedBy                                                      []int // filled in as each worker ends
	openedInAll, notOurs, noBackend, tableFull, tooBig, malformed *eal.Counter
}

func main() {
	log.SetFlags(0)
	if err := eal.Main(os.Args[1:], run); err != nil {
		fmt.Fprintln(os.Stderr, "l4lb:", err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	flags := pflag.NewFlagSet("l4lb", pflag.ContinueOnError)
	path := flags.String("config", "", "read the service and its back ends from `FILE`, and again at SIGHUP")
	connections := flags.Int("connections", 1<<18, "track `N` connections for each worker")
	fixChecksums := flags.Bool("fix-checksums", false, "recompute TCP and UDP checksums, to replay a capture taken on a sending host")
	flags.Usage = func() {
		fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage())
		os.Exit(0)
	}
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	if *path == "" || flags.NArg() > 0 || *connections < 1 {
		return fmt.Errorf("%w: %s, where N is 1 or more", eal.ErrUsage, synopsis)
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer func() { signal.Stop(hangups); close(hangups) }()
	first, err := readConfig(*path)
	if err != nil {
		return err
	}
	if n := len(ethdev.Devices(rt)); n != 2 {
		return fmt.Errorf("%w: name two ports, not %d: one to the clients, then one to the back ends", eal.ErrUsage, n)
	}
	ports, err := host.OpenPorts(rt, ethdev.Config{})
	if err != nil {
		return err
	}
	lb, err := newBalancer(rt, ports, first, *connections)
	if err != nil {
		return err
	}
	lb.fixChecksums = *fixChecksums
	_, err = telemetry.Serve(rt, telemetry.Config{})
	_, captureErr := capture.Serve(rt, capture.Config{})
	if err = errors.Join(err, captureErr); err != nil {
		log.Print("running without telemetry or capture: ", err)
	}

	go lb.reloadOn(hangups, *path)
	err = errors.Join(lb.host.Run(ctx, lb.work), lb.host.Close())
	for i, n := range lb.openedBy {
		fmt.Printf("worker %d: %d connections\n", i, n)
	}
	for _, c := range rt.Counters() {
		if c.IsDropReason() && c.Total() > 0 {
			fmt.Printf("packets dropped: %d %s\n", c.Total(), strings.ReplaceAll(c.Name(), "_", " "))
		}
	}
	return err
}

func newBalancer(rt *eal.Runtime, ports []*ethdev.Port, first *config, connectionsEach int) (lb *balancer, err error) {
	lb = &balancer{
		started: rt.Now(), openedInAll: rt.Counter("connections"), notOurs: rt.DropReason("not_ours"), noBackend: rt.DropReason("no_back_end"),
		tableFull: rt.DropReason("table_full"), tooBig: rt.DropReason("too_big"), malformed: rt.DropReason("malformed"),
	}
	for side, port := range ports {
		lb.macs[side], lb.mtus[side] = port.MAC(), port.Info().MTU
	}
	if lb.host, err = host.New(rt, ports, host.Config{Router: true, Defragment: true, Poll: true}); err != nil {
		return nil, err
	}
	lb.openedBy = make([]int, lb.host.Workers())
	lb.connections, err = conntrack.NewTable[path](conntrack.Config{
		Connections: min(connectionsEach, math.MaxInt32/len(lb.openedBy)) * len(lb.openedBy),
		Established: 3 * time.Hour, Transitory: 30 * time.Second, UDP: 2 * time.Minute, // the first outlasts Linux's keep-alive time
	}, nil)
	if err != nil {
		err = fmt.Errorf("%w: --connections: %w", eal.ErrUsage, err)
	} else {
		err = lb.use(first)
	}
	if err != nil {
		return nil, errors.Join(err, lb.host.Close())
	}
	return lb, nil
}

// use puts a configuration in force. The file gives no networks, so every address is taken to be on the back link.
func (lb *balancer) use(c *config) error {
	service := c.service.Addr()
	addresses := []host.Address{{Link: front, Prefix: netip.PrefixFrom(service, service.BitLen())}, {Link: back, Prefix: netip.PrefixFrom(c.gateway, 0)}}
	var routes []host.Route
	linkLocal := service.IsLinkLocalUnicast()
	for _, b := range c.backends {
		a := b.addr.Addr()
		route := host.Route{Prefix: netip.PrefixFrom(a, a.BitLen()), Via: a}
		if a.IsLinkLocalUnicast() {
			linkLocal = true
		} else if a.Is6() && c.gateway.IsLinkLocalUnicast() && !slices.Contains(routes, route) { // such a gateway brings no route
			routes = append(routes, route)
		}
	}
	if err := lb.host.Configure(addresses, routes); err != nil {
		return err
	}
	lb.linkLocal.CompareAndSwap(false, linkLocal)
	lb.config.Store(c)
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
		if err == nil {
			err = lb.use(next)
		}
		if err != nil {
			log.Printf("keeping the old back ends: %v", err)
			continue
		}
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
