package table_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/table"
)

type sharedRoutes[A any] interface {
	Add(netip.Prefix, table.NextHop) error
	Delete(netip.Prefix) bool
	Lookup(A) table.NextHop
	LookupBurst([]A, []table.NextHop)
	Close() error
}

// updateUnderWorkers has two sites take turns with the same nodes, so a worker
// in a node that was reused too soon would find the other site's next hop.
func updateUnderWorkers[A any, T sharedRoutes[A]](t *testing.T, create func(table.RouteConfig) (T, error), cfg table.RouteConfig, form func(netip.Addr) A, sites ...string) {
	rt, err := eal.Init(eal.Config{})
	testenv.Must(t, err)
	cfg.Readers = rt
	routes, err := create(cfg)
	testenv.Must(t, err)
	var hosts []netip.Prefix
	var addrs []A
	for site, text := range sites {
		addr := netip.MustParseAddr(text)
		testenv.Must(t, routes.Add(netip.PrefixFrom(addr, 12), table.NextHop(10*site)))
		hosts, addrs = append(hosts, netip.PrefixFrom(addr, addr.BitLen())), append(addrs, form(addr))
	}
	addrs = slices.Repeat(addrs, 32)

	var sightings atomic.Int64 // bursts that found a host route
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		defer stop()
		done <- rt.Run(ctx, func(w *eal.Worker) error {
			if w.Index() > 0 { // must not hold up the updates
				w.Offline(func() { <-w.Context().Done() })
			}
			hops := make([]table.NextHop, len(addrs))
			for w.Running() {
				routes.LookupBurst(addrs, hops)
				hops[0] = routes.Lookup(addrs[0])
				for i, hop := range hops {
					if site := i % len(sites); hop/10 != table.NextHop(site) {
						stop()
						return fmt.Errorf("%s went to %d", sites[site], hop)
					}
				}
				if hops[0]%10 != 0 || hops[1]%10 != 0 {
					sightings.Add(1)
				}
			}
			return nil
		})
	}()
	defer func() {
		stop()
		testenv.Must(t, errors.Join(<-done, routes.Close(), rt.Close()))
	}()

	patience, cancel := context.WithTimeout(ctx, testenv.Patience)
	defer cancel()
	for turn := 0; turn < 200 || sightings.Load() < 200; turn++ {
		site := turn % len(sites)
		hop := table.NextHop(10 * site)
		testenv.Must(t, patience.Err(), routes.Add(hosts[site], hop+1), routes.Add(hosts[site], hop+2))
		if turn >= 200 { // on a busy machine, the worker may not have run in between
			rt.Synchronize()
		}
		routes.Delete(hosts[site])
	}
}

func TestWorkersSeeTheOldRouteOrTheNew(t *testing.T) {
	t.Run("IPv4", func(t *testing.T) {
		updateUnderWorkers(t, table.NewIPv4Routes, table.RouteConfig{Routes: 100_000, Nodes: 1}, netip.Addr.As4, "10.0.0.1", "11.0.0.1")
	})
	t.Run("IPv6", func(t *testing.T) {
		updateUnderWorkers(t, table.NewIPv6Routes, table.RouteConfig{Nodes: 14}, netip.Addr.As16, "2001:db8::1", "3fff::1")
	})
}

func TestWorkersMayUpdateRoutes(t *testing.T) {
	rt, err := eal.Init(eal.Config{})
	testenv.Must(t, err)
	// So few nodes that most calls of Add wait for a grace period.
	routes, err := table.NewIPv4Routes(table.RouteConfig{Nodes: 2 * (rt.Workers() + 1), Readers: rt})
	testenv.Must(t, err)
	churn := func(site int, checkIn func() bool) error {
		addr := [4]byte{10, byte(site), byte(site >> 8), 1}
		host := netip.PrefixFrom(netip.AddrFrom4(addr), 32)
		for turn := 0; turn < 50 && checkIn(); turn++ {
			if err := routes.Add(host, table.NextHop(site)); err != nil {
				return err
			}
			if hop := routes.Lookup(addr); hop != table.NextHop(site) || !routes.Delete(host) {
				return fmt.Errorf("%v went to %d", host, hop)
			}
		}
		return nil
	}
	results := make(chan error, 2)
	go func() { results <- churn(rt.Workers(), func() bool { return true }) }()
	go func() {
		results <- rt.Run(t.Context(), func(w *eal.Worker) error { return churn(w.Index(), w.Running) })
	}()
	testenv.Eventually(t, "the updates to end", func() bool { return len(results) == 2 })
	testenv.Must(t, <-results, <-results, routes.Close(), rt.Close())
}

func TestClosingUnderLookupsNamesTheCause(t *testing.T) {
	routes, err := table.NewIPv4Routes(table.RouteConfig{})
	testenv.Must(t, err)
	testenv.Must(t, routes.Add(netip.MustParsePrefix("0.0.0.0/32"), 7))
	var bursts atomic.Int64
	ending := make(chan string, 1)
	go func() {
		defer func() { ending <- fmt.Sprint(recover()) }()
		addrs, hops := make([][4]byte, 4096), make([]table.NextHop, 4096)
		for routes.LookupBurst(addrs, hops); slices.Max(hops) == 7; routes.LookupBurst(addrs, hops) {
			bursts.Add(1)
		}
	}()
	testenv.Eventually(t, "lookups to begin", func() bool { return bursts.Load() > 0 })
	testenv.Must(t, routes.Close())
	testenv.WantText(t, <-ending, "lookup in a closed route table")
}
