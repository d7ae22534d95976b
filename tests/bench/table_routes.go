package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
)

// The prefix lengths in 10,000 routes. They imitate the Internet's tables, with
// 2% of longer, interior routes added; they are not counted from a dump.
var (
	ipv4Lengths = []int{
		11: 1, 12: 3, 13: 6, 14: 12, 15: 20, 16: 138, 17: 80, 18: 140, 19: 250, 20: 450, 21: 500, 22: 1100, 23: 1000, 24: 6100,
		25: 20, 26: 20, 27: 20, 28: 20, 29: 20, 30: 40, 32: 60,
	}
	ipv6Lengths = []int{
		28: 10, 29: 240, 30: 30, 32: 1120, 33: 150, 34: 150, 35: 100, 36: 400, 38: 100, 40: 1000, 42: 150, 44: 1000, 45: 150,
		46: 250, 47: 350, 48: 4600, 56: 80, 64: 100, 128: 20,
	}
)

// A routeLoad is distinct routes in random order, and addresses that each lie in
// a route picked at random.
type routeLoad struct {
	prefixes []netip.Prefix
	addrs    []netip.Addr
}

const routeLookups = 1 << 21

func newRouteLoad(ipv6 bool, routes int) (load routeLoad) {
	random := rand.New(rand.NewPCG(1, 2))
	shares, draw := ipv4Lengths, func() netip.Addr { return unicastIPv4(random) }
	if ipv6 {
		shares, draw = ipv6Lengths, allocatedIPv6(random, routes/5)
	}
	var lengths []int
	for length, share := range shares {
		lengths = append(lengths, slices.Repeat([]int{length}, share)...)
	}
	seen := make(map[netip.Prefix]bool, routes)
	for len(load.prefixes) < routes {
		length := lengths[len(load.prefixes)%len(lengths)]
		if p := netip.PrefixFrom(draw(), length).Masked(); !seen[p] {
			seen[p] = true
			load.prefixes = append(load.prefixes, p)
		}
	}
	random.Shuffle(routes, func(i, j int) { load.prefixes[i], load.prefixes[j] = load.prefixes[j], load.prefixes[i] })
	for range routeLookups {
		p := load.prefixes[random.IntN(routes)]
		b := p.Addr().AsSlice()
		for i := p.Bits() / 8; i < len(b); i++ {
			b[i] |= byte(random.Uint32()) >> max(0, p.Bits()-8*i)
		}
		addr, _ := netip.AddrFromSlice(b)
		load.addrs = append(load.addrs, addr)
	}
	return load
}

// unicastIPv4 is uniform from 1.0.0.0 to 223.255.255.255.
func unicastIPv4(random *rand.Rand) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, 1<<24+random.Uint32N(223<<24))))
}

// allocatedIPv6 draws from /32 allocations in the five registries' /12 blocks.
// Their holders favour low site numbers.
func allocatedIPv6(random *rand.Rand, allocations int) func() netip.Addr {
	registries := []uint64{0x2400, 0x2600, 0x2800, 0x2a00, 0x2c00}
	holders := make([]uint64, allocations)
	for i := range holders {
		holders[i] = registries[i%len(registries)]<<48 | random.Uint64N(1<<20)<<32
	}
	return func() netip.Addr {
		site := random.Uint64N(1 << (4 + random.IntN(13)))
		var b [16]byte
		binary.BigEndian.PutUint64(b[:], holders[random.IntN(allocations)]|site<<16|random.Uint64N(1<<16))
		binary.BigEndian.PutUint64(b[8:], random.Uint64())
		return netip.AddrFrom16(b)
	}
}

// routeHop is the next hop of the i'th route. DPDK keeps 0 for a miss.
func routeHop(i int) int { return 1 + i%4096 }

// dpdk-test-fib reads the first two. The last holds both, and is quicker to read.
const routesFile, addrsFile, packedFile = "routes", "addresses", "packed"

func (load routeLoad) write(dir string) error {
	var addrs, packed []byte
	var routes bytes.Buffer
	for i, p := range load.prefixes {
		fmt.Fprintln(&routes, p, routeHop(i))
		packed = append(append(packed, p.Addr().AsSlice()...), byte(p.Bits()))
	}
	for _, addr := range load.addrs {
		packed = append(packed, addr.AsSlice()...)
		if addr.Is4() {
			// It brings routes into host order but not addresses, which would
			// then be other addresses than ours.
			b := addr.As4()
			binary.NativeEndian.PutUint32(b[:], binary.BigEndian.Uint32(b[:]))
			addr = netip.AddrFrom4(b)
		}
		addrs = append(addr.AppendTo(addrs), '\n')
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, routesFile), routes.Bytes(), 0o600),
		os.WriteFile(filepath.Join(dir, addrsFile), addrs, 0o600),
		os.WriteFile(filepath.Join(dir, packedFile), packed, 0o600))
}

// readRouteLoad reads the packed file of a load of so many routes.
func readRouteLoad[A [4]byte | [16]byte](dir string, routes int, addrFrom func(A) netip.Addr) ([]netip.Prefix, []A, error) {
	packed, err := os.ReadFile(filepath.Join(dir, packedFile))
	if err != nil {
		return nil, nil, err
	}
	prefixes, addrs := make([]netip.Prefix, routes), make([]A, routeLookups)
	size := len(addrs[0])
	for i := range prefixes {
		prefixes[i], packed = netip.PrefixFrom(addrFrom(A(packed)), int(packed[size])), packed[size+1:]
	}
	for i := range addrs {
		addrs[i] = A(packed[i*size:])
	}
	return prefixes, addrs, nil
}
