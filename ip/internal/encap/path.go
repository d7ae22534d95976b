// Package encap is what plain and encrypted tunnels share: all that is done to an inner packet.
package encap

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// MaxPaths is how many tunnels one endpoint may have.
const MaxPaths = 1 << 20

// Set is the paths of one endpoint, and their drop reasons.
type Set struct {
	Malformed, Unknown, NoBuffer                                          *eal.Counter
	notIP, policy, congested, badOffload, tooBig, timeExceeded, unreached *eal.Counter

	id    uint32
	own   map[netip.Addr]bool
	host  *host.Host
	paths []*Path
}

var sets atomic.Uint32

// NewSet returns an empty set. Call it, and Add, before the host runs.
func NewSet(rt *eal.Runtime, h *host.Host) *Set {
	s := &Set{
		Malformed: rt.DropReason("tunnel_malformed"), Unknown: rt.DropReason("tunnel_unknown"), NoBuffer: rt.DropReason("no_buffer"),
		notIP: rt.DropReason("not_ip"), policy: rt.DropReason("tunnel_wrong_network"), congested: rt.DropReason("tunnel_congested"),
		badOffload: rt.DropReason("tunnel_bad_offload"), tooBig: rt.DropReason("too_big"),
		timeExceeded: rt.DropReason("time_exceeded"), unreached: rt.DropReason("no_route"),
		id: sets.Add(1), own: map[netip.Addr]bool{}, host: h,
	}
	for link := range h.Ports() {
		for _, a := range h.Addresses(link) {
			s.own[a.Addr()] = true
		}
	}
	h.OnError(s.returnError)
	return s
}

// Path is the two ends of a tunnel, and what may pass between them.
type Path struct {
	Local, Remote netip.Addr
	Near, Far     []netip.Prefix
	Ethernet      bool
	// Reply sends into the tunnel a packet that the host made.
	Reply func(*host.Worker, mbuf.Buf)

	set *Set
	// label is the Ethernet source of the IP packets that leave the tunnel, by which errors find their way back.
	label packet.MAC
}

// Add checks a path, and chooses its local address if it has none.
func (s *Set) Add(p *Path) error {
	if !p.Remote.IsGlobalUnicast() || p.Remote.Is4In6() || p.Remote.Zone() != "" || s.own[p.Remote] {
		return fmt.Errorf("%.60q cannot be the remote end: give another host's address, such as 192.0.2.2", p.Remote)
	}
	source := s.host.Source(p.Remote)
	if !p.Local.IsValid() {
		p.Local = source
	}
	switch n := len(s.paths); {
	case !source.IsValid():
		return fmt.Errorf("no route leads to %v: give the host an address in its network, or a gateway", p.Remote)
	case !s.own[p.Local] || !p.Local.IsGlobalUnicast() || p.Local.Is4() != p.Remote.Is4():
		return fmt.Errorf("%.60q cannot be the local end: give one of the host's addresses, of the IP version of %v", p.Local, p.Remote)
	case p.Ethernet && len(p.Near)+len(p.Far) > 0:
		return errors.New("an Ethernet tunnel carries every frame: leave out the near and far networks")
	case n >= MaxPaths:
		return fmt.Errorf("more than %d tunnels: remove some", MaxPaths)
	default:
		p.set, p.label = s, packet.MAC{2, byte(s.id >> 8), byte(s.id), byte(n >> 16), byte(n >> 8), byte(n)}
	}
	for _, network := range slices.Concat(p.Near, p.Far) {
		if !network.IsValid() || network != network.Masked() {
			return fmt.Errorf("%v is not a network: write one without host bits, such as 10.0.0.0/24", network)
		}
	}
	p.Near, p.Far = slices.Clone(p.Near), slices.Clone(p.Far)
	s.paths = append(s.paths, p)
	return nil
}

func (p *Path) allows(near, far netip.Addr) bool { return among(p.Near, near) && among(p.Far, far) }

func among(networks []netip.Prefix, a netip.Addr) bool {
	return len(networks) == 0 || slices.ContainsFunc(networks, func(n netip.Prefix) bool { return n.Contains(a) })
}

// Room returns how many bytes fit behind the outer IP header, which is negative if there is no route.
func (p *Path) Room(w *host.Worker) int {
	if p.Remote.Is4() {
		return w.PathMTU(p.Local, p.Remote) - packet.IPv4Len
	}
	return w.PathMTU(p.Local, p.Remote) - packet.IPv6Len
}

// returnError sends an ICMP error about a packet that left a tunnel back through it.
func (s *Set) returnError(w *host.Worker, cause mbuf.Buf, e *packet.ICMPError) bool {
	label := packet.Ethernet(cause.Bytes()).Source()
	n := int(label[3])<<16 | int(label[4])<<8 | int(label[5])
	if cause.Port() != mbuf.NoPort || n >= len(s.paths) || s.paths[n].label != label {
		return true
	}
	inner, _ := ParseIP(cause.Bytes())
	if !e.Source.IsValid() {
		if e.Source = inner.Destination; !w.Owns(e.Source) {
			e.Source = w.Source(inner.Destination)
		}
	}
	var quote, room [1300]byte
	message := e.AppendFrame(room[:0], quote[:cause.CopyTo(quote[:], 0)])
	if len(message) == 0 {
		return false
	}
	if b, ok := w.Cache().Alloc(); ok && w.Cache().Write(b, message) {
		s.paths[n].Reply(w, b)
	} else {
		w.Drop(b, s.NoBuffer)
	}
	return false
}
