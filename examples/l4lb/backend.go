package main

import (
	"encoding/binary"
	"net/netip"
	"sync/atomic"

	"github.com/gopmd/gopmd/packet"
)

type backend struct {
	addr netip.AddrPort
	hash uint64
	mac  atomic.Pointer[packet.MAC] // nil until it has answered
}

func newBackend(addr netip.AddrPort) *backend { return &backend{addr: addr, hash: hash(addr)} }

// choose is rendezvous hashing: the client ranks the back ends and takes the
// best. So only the clients of a back end that comes or goes ever choose anew.
// Those that have not answered stand only if silentToo, so it may return nil.
func choose(backends []*backend, client netip.AddrPort, silentToo bool) (best *backend) {
	clientHash, highest := hash(client), uint64(0)
	for _, b := range backends {
		if rank := mix(clientHash ^ b.hash); rank >= highest && (silentToo || b.mac.Load() != nil) {
			best, highest = b, rank
		}
	}
	return best
}

// hash has no seed, so that a restarted balancer chooses as before.
func hash(end netip.AddrPort) uint64 {
	addr := end.Addr().As16()
	return mix(mix(binary.BigEndian.Uint64(addr[:])^mix(uint64(end.Port()))) ^ binary.BigEndian.Uint64(addr[8:]))
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
