package nat

import (
	"fmt"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"net/netip"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

const (
	ports, systemPorts = 1 << 16, 1 << 10
	protocols          = 3 // TCP, UDP and ICMP, whose identifier stands for a port
)

// mappings say which inside endpoint has each outside one. An inside endpoint has the same
// for all its peers (RFC 4787, REQ-1), for as long as any connection uses it. NAT.mu guards them,
// but for what init sets.
type mappings struct {
	addresses []netip.Addr
	spaces    map[netip.Addr]*[protocols]portSpace
	byInside  *table.Flows[endpointKey, endpoint]
	reserved  map[uint16]bool
	forwarded map[endpointKey]bool // by the outside endpoint
	seed      maphash.Seed
}

type endpoint struct {
	addr [4]byte
	port uint16
}

func endpointOf(a netip.AddrPort) endpoint { return endpoint{a.Addr().As4(), a.Port()} }
func (e endpoint) addrPort() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4(e.addr), e.port)
}

type endpointKey struct {
	endpoint
	protocol uint16
}

// portSpace is the ports of one protocol on one address.
type portSpace struct {
	taken  [ports / 64]uint64
	owners [ports]owner
}

type owner struct {
	inside endpoint
	users  uint32
}

func (s *portSpace) take(port uint16) { s.taken[port/64] |= 1 << (port % 64) }

func (m *mappings) init(addresses []netip.Addr, connections int, config Config) (err error) {
	*m = mappings{addresses: addresses, spaces: map[netip.Addr]*[protocols]portSpace{}, reserved: map[uint16]bool{}, forwarded: map[endpointKey]bool{}, seed: maphash.MakeSeed()}
	capacity := min(connections+1, len(addresses)*protocols*ports, 1<<27-ports) + len(config.Forwards)
	if m.byInside, err = table.NewFlows[endpointKey, endpoint](table.FlowConfig{Capacity: capacity}); err != nil {
		return err
	}
	for _, a := range addresses {
		m.spaces[a] = new([protocols]portSpace)
		for _, protocol := range []packet.Protocol{packet.ProtocolTCP, packet.ProtocolUDP} {
			m.space(protocol, a).take(0)
			for _, port := range config.Reserved {
				m.space(protocol, a).take(port)
				m.reserved[port] = true
			}
		}
	}
	for _, f := range config.Forwards {
		outside := netip.AddrPortFrom(addresses[0], f.Port)
		switch {
		case f.Protocol != packet.ProtocolTCP && f.Protocol != packet.ProtocolUDP || f.Port == 0 || f.To.Port() == 0 || !f.To.Addr().Is4():
			return fmt.Errorf("cannot forward %v port %d to %v: give TCP or UDP, an IPv4 address, and ports from 1", f.Protocol, f.Port, f.To)
		case m.reserved[f.Port] || m.owner(f.Protocol, outside).users > 0:
			return fmt.Errorf("%v port %d is forwarded twice, or is reserved too: give it one use", f.Protocol, f.Port)
		}
		m.bind(f.Protocol, endpointOf(f.To), outside)
		m.owner(f.Protocol, outside).users = 1
		m.forwarded[endpointKey{endpointOf(outside), uint16(f.Protocol)}] = true
	}
	return nil
}

func (m *mappings) space(protocol packet.Protocol, a netip.Addr) *portSpace {
	switch spaces := m.spaces[a]; protocol {
	case packet.ProtocolTCP:
		return &spaces[0]
	case packet.ProtocolUDP:
		return &spaces[1]
	default:
		return &spaces[2]
	}
}

func (m *mappings) owner(protocol packet.Protocol, outside netip.AddrPort) *owner {
	return &m.space(protocol, outside.Addr()).owners[outside.Port()]
}

// bind reports false if the table is full. Of two ports that lead to one server, the first is its own.
func (m *mappings) bind(protocol packet.Protocol, inside endpoint, outside netip.AddrPort) bool {
	if key := (endpointKey{inside, uint16(protocol)}); m.byInside.Peek(key) == nil {
		if _, err := m.byInside.Insert(key, endpointOf(outside), 0); err != nil {
			return false
		}
	}
	m.space(protocol, outside.Addr()).take(outside.Port())
	*m.owner(protocol, outside) = owner{inside: inside}
	return true
}

// acquire returns the outside endpoint of an inside one, with one more user. It reports false if no port is free.
func (m *mappings) acquire(protocol packet.Protocol, from netip.AddrPort) (outside netip.AddrPort, ok bool) {
	inside := endpointOf(from)
	if known := m.byInside.Lookup(endpointKey{inside, uint16(protocol)}, 0); known != nil {
		outside = known.addrPort()
	} else {
		address := m.addresses[maphash.Comparable(m.seed, inside.addr)%uint64(len(m.addresses))] // REQ-2
		port, found := m.space(protocol, address).choose(inside.port)
		if outside = netip.AddrPortFrom(address, port); !found || !m.bind(protocol, inside, outside) {
			return outside, false
		}
	}
	m.owner(protocol, outside).users++
	return outside, true
}

func (m *mappings) release(protocol packet.Protocol, outside netip.AddrPort) {
	o := m.owner(protocol, outside)
	if o.users--; o.users == 0 {
		m.byInside.Delete(endpointKey{o.inside, uint16(protocol)})
		m.space(protocol, outside.Addr()).taken[outside.Port()/64] &^= 1 << (outside.Port() % 64)
	}
}

// choose keeps a port if it is free, and otherwise if it can the port's range and parity (REQ-3 and REQ-4).
func (s *portSpace) choose(port uint16) (uint16, bool) {
	if s.taken[port/64]&(1<<(port%64)) == 0 {
		return port, true
	}
	sameParity := uint64(0x5555555555555555) << (port % 2)
	if port < systemPorts {
		if port, ok := s.random(0, systemPorts, sameParity); ok {
			return port, true
		}
	}
	if port, ok := s.random(systemPorts, ports, sameParity); ok {
		return port, true
	}
	return s.random(systemPorts, ports, ^sameParity)
}

func (s *portSpace) random(low, high int, allowed uint64) (uint16, bool) {
	words := s.taken[low/64 : high/64]
	start, turn := rand.IntN(len(words)), rand.IntN(64)
	for i := range words {
		if i += start; i >= len(words) {
			i -= len(words)
		}
		if free := allowed &^ words[i]; free != 0 {
			return uint16(low + 64*i + (bits.TrailingZeros64(bits.RotateLeft64(free, -turn))+turn)%64), true
		}
	}
	return 0, false
}
