package main

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
)

// reason says why the router dropped a packet.
type reason uint8

const (
	keep reason = iota
	dropOtherHost
	dropVLAN
	dropNotIP
	dropBadHeader
	dropTruncated
	dropBadDiscovery
	dropMartianSource
	dropMartianDestination
	dropLinkLocal
	dropGroup
	dropNoService
	dropNoRoute
	dropTimeExceeded
	dropTooBig
	dropNotFragmented
	dropNoNeighbour
	dropNeighboursFull
	dropHoldFull
	dropNoBuffer
	dropUnsentAtExit
)

var reasonNames = [...]string{
	dropOtherHost:          "other_host",
	dropVLAN:               "vlan",
	dropNotIP:              "not_ip",
	dropBadHeader:          "bad_header",
	dropTruncated:          "truncated",
	dropBadDiscovery:       "bad_discovery",
	dropMartianSource:      "martian_source",
	dropMartianDestination: "martian_destination",
	dropLinkLocal:          "link_local",
	dropGroup:              "multicast_or_broadcast",
	dropNoService:          "no_service",
	dropNoRoute:            "no_route",
	dropTimeExceeded:       "time_exceeded",
	dropTooBig:             "too_big",
	dropNotFragmented:      "not_fragmented",
	dropNoNeighbour:        "no_neighbour",
	dropNeighboursFull:     "neighbours_full",
	dropHoldFull:           "hold_full",
	dropNoBuffer:           "no_buffer",
	dropUnsentAtExit:       "unsent_at_exit",
}

// drops are one worker's, since it last added them to the totals.
type drops [len(reasonNames)]uint64

type totals [len(reasonNames)]atomic.Uint64

func (t *totals) take(d *drops) {
	for why, n := range d {
		t[why].Add(n)
	}
	*d = drops{}
}

func (t *totals) byName() map[string]uint64 {
	counts := map[string]uint64{}
	for why := keep + 1; int(why) < len(t); why++ {
		counts[reasonNames[why]] = t[why].Load()
	}
	return counts
}

// report prints the counters of the ports, and the router's own.
func (r *router) report() {
	for i, port := range r.ports {
		stats := port.Stats()
		fmt.Printf("port %d (%s): received %d, sent %d\n", i, port.Name(), stats.RxPackets, stats.TxPackets)
		for _, why := range slices.Sorted(maps.Keys(stats.Drops)) {
			fmt.Printf("port %d dropped %d: %v\n", i, stats.Drops[why], why)
		}
	}
	for why, name := range reasonNames {
		if n := r.totals[why].Load(); n > 0 {
			fmt.Printf("dropped %d: %s\n", n, name)
		}
	}
}
