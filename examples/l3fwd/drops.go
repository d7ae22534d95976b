package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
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

type drops [len(reasonNames)]uint64

// report prints the counters of the ports, and the sum of the workers'.
func report(ports []*ethdev.Port, workers []drops) {
	for i, port := range ports {
		stats := port.Stats()
		fmt.Printf("port %d (%s): received %d, sent %d\n", i, port.Name(), stats.RxPackets, stats.TxPackets)
		for _, why := range slices.Sorted(maps.Keys(stats.Drops)) {
			fmt.Printf("port %d dropped %d: %v\n", i, stats.Drops[why], why)
		}
	}
	for why, name := range reasonNames {
		var total uint64
		for _, counts := range workers {
			total += counts[why]
		}
		if total > 0 {
			fmt.Printf("dropped %d: %s\n", total, name)
		}
	}
}
