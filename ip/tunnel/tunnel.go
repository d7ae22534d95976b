// Package tunnel ends VXLAN, Geneve, GRE, IP in IP and GTP-U tunnels on a host of package ip/host,
// over IPv4 or IPv6. It segments, finishes checksums and minds the MTU, and allocates nothing after [New].
//
// An inner packet is always a frame. If the tunnel carries only IP, the frame has a plain Ethernet
// header that does not cross, like the packets of host.Worker.Receive and host.Worker.Forward.
package tunnel

import (
	"fmt"
	"hash/maphash"
	"net/netip"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/internal/encap"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Endpoint is a host's tunnels. Any of the host's workers may use it and them at once.
type Endpoint struct {
	set                      *encap.Set
	unsupported, badChecksum *eal.Counter
	hasher                   *packet.Hasher
	seed                     maphash.Seed

	tunnels  []*Tunnel
	byKey    map[key]*Tunnel
	peers    map[ends]bool
	ports    map[uint16]Kind
	gre, ip  bool // whether there is such a tunnel
	arrivals []arrivals
}

type ends struct {
	local, remote netip.Addr
	kind          Kind
	port          uint16
}

// key is what tells the packets of one tunnel from all others.
type key struct {
	ends
	id       uint32
	ethernet bool
}

// Tunnel leads to one peer.
type Tunnel struct {
	endpoint *Endpoint
	index    int
	config   Config
	path     encap.Path
}

// New returns an endpoint with these tunnels, of which there may be about a million. Call it before the host runs.
func New(rt *eal.Runtime, h *host.Host, tunnels ...Config) (*Endpoint, error) {
	hasher, err := packet.NewHasher(packet.DefaultRSSKey(), packet.HashAll)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{
		set: encap.NewSet(rt, h), unsupported: rt.DropReason("tunnel_unsupported"), badChecksum: rt.DropReason("tunnel_bad_checksum"),
		hasher: hasher, seed: maphash.MakeSeed(),
		byKey: map[key]*Tunnel{}, peers: map[ends]bool{}, ports: map[uint16]Kind{}, arrivals: make([]arrivals, h.Workers()),
	}
	for i, config := range tunnels {
		if err := e.add(config); err != nil {
			return nil, fmt.Errorf("tunnel %d: %w", i, err)
		}
	}
	return e, nil
}

func (e *Endpoint) add(c Config) error {
	if err := c.fillDefaults(); err != nil {
		return err
	}
	t := &Tunnel{endpoint: e, index: len(e.tunnels), config: c}
	t.path = encap.Path{Local: c.Local, Remote: c.Remote, Near: c.Near, Far: c.Far, Ethernet: c.Ethernet, Reply: func(w *host.Worker, b mbuf.Buf) { t.Send(w, []mbuf.Buf{b}) }}
	if err := e.set.Add(&t.path); err != nil {
		return err
	}
	k := key{ends{t.path.Local, c.Remote, c.Kind, c.Port}, c.ID, c.Ethernet}
	if twin := e.byKey[k]; twin != nil {
		return fmt.Errorf("its packets look like those of tunnel %d: give it another ID or address", twin.index)
	}
	if other := e.ports[c.Port]; other != 0 && other != c.Kind {
		return fmt.Errorf("%v has UDP port %d already: choose another", other, c.Port)
	}
	if c.Port != 0 {
		e.ports[c.Port] = c.Kind
	}
	e.gre, e.ip = e.gre || c.Kind == GRE, e.ip || c.Kind == IPIP
	e.tunnels, e.byKey[k], e.peers[k.ends] = append(e.tunnels, t), t, true
	return nil
}

// Tunnel returns a tunnel by its place among the arguments of [New].
func (e *Endpoint) Tunnel(index int) *Tunnel { return e.tunnels[index] }

// Index returns the tunnel's place among the arguments of [New].
func (t *Tunnel) Index() int { return t.index }

// Ethernet reports whether the tunnel carries frames, and not IP packets.
func (t *Tunnel) Ethernet() bool { return t.config.Ethernet }

// Send consumes a burst, and skips zero handles. A frame crosses as it is, in outer fragments if it
// must. An IP packet takes a router's hop: if it is too long, it is fragmented or its sender is told.
func (t *Tunnel) Send(w *host.Worker, bufs []mbuf.Buf) {
	if len(bufs) == 0 {
		return
	}
	mtu := t.path.Room(w) - t.config.headerLen()
	for _, b := range bufs {
		if b, ok := t.endpoint.set.Gather(w, b); ok {
			flow := t.endpoint.flowOf(b.Bytes())
			t.path.Enter(w, b, mtu, func(p encap.Payload) { t.wrap(w, p, flow) })
		}
	}
}

// flowOf returns a hash by which routers and the peer's queues can spread the inner flows.
func (e *Endpoint) flowOf(frame packet.Ethernet) uint32 {
	if hash, ok := e.hasher.Frame(frame); ok {
		return hash
	}
	return uint32(maphash.Comparable(e.seed, [2]packet.MAC{frame.Source(), frame.Destination()}))
}

func (t *Tunnel) wrap(w *host.Worker, p encap.Payload, flow uint32) {
	const firstDynamicPort, labelMask = 0xc000, 1<<20 - 1
	size := p.Len()
	b, room := w.Prepend(p.Buf, t.config.headerLen())
	if b.IsZero() {
		return
	}
	h := t.path.Header(p, packet.ProtocolUDP)
	switch h.FlowLabel = flow & labelMask; {
	case t.config.Kind == IPIP && p.Type == packet.EtherTypeIPv4:
		h.Protocol = packet.ProtocolIPv4
	case t.config.Kind == IPIP:
		h.Protocol = packet.ProtocolIPv6
	case t.config.Kind == GRE:
		h.Protocol = packet.ProtocolGRE
		t.config.encode(room, p.Type, size)
	default:
		t.config.encode(room[packet.UDPLen:], p.Type, size)
		encodeUDP(b, &h, firstDynamicPort|uint16(flow), t.config.Port)
	}
	w.SendPayload(b, h)
}

// encodeUDP fills in the header at the start of b, and leaves the checksum to the port. IPv4 gets one
// too, as nothing else notices fragments that were joined wrongly.
func encodeUDP(b mbuf.Buf, h *host.Header, from, to uint16) {
	const checksumAt = 6
	udp := packet.UDP(b.Bytes())
	udp.SetSourcePort(from)
	udp.SetDestinationPort(to)
	udp.SetTotalLen(uint16(b.Len()))
	udp.SetChecksum(packet.PseudoHeaderSum(h.Source, h.Destination, packet.ProtocolUDP, b.Len()))
	b.SetUnfinishedChecksum(0, checksumAt)
}
