package gen

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/monitor/traffic"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	linkPatience      = 10 * time.Second
	neighbourPatience = 5 * time.Second
	// pingPatience is short, as a device may well pass no pings.
	pingPatience = 2 * time.Second
	pingsEach    = 4 // a second, to each address
	// announceInterval is well within the time after which a switch forgets an address.
	announceInterval = 5 * time.Second
)

// preparation gets the ports and the device ready, so that no test frame is lost to an empty
// neighbour cache. The first worker takes the steps, and every worker serves its queues.
type preparation struct {
	*generator
	pings    []ping
	answered []atomic.Bool // by ping
	pacer    traffic.Pacer
	done     atomic.Bool
}

// A ping is a learning frame of RFC 2544: it has the device find a destination. Unlike a test
// frame, it can be told from those by anybody who counts them.
type ping struct {
	path *path
	to   netip.Addr
}

// A step reports whether it is done. It has been tried for so long.
type step func(stations []*station, elapsed time.Duration) (done bool, err error)

func (g *generator) prepare(ctx context.Context) error {
	p := &preparation{generator: g}
	for _, path := range g.paths {
		if g.config.Replay != nil || !path.nextHop.IsValid() {
			continue
		}
		p.pings = append(p.pings, ping{path, path.destinations.First})
		for _, alias := range path.to.aliases {
			if alias != path.destinations.First && path.destinations.contains(alias) {
				p.pings = append(p.pings, ping{path, alias})
			}
		}
	}
	p.answered = make([]atomic.Bool, len(p.pings))
	p.pacer = traffic.NewPacer(0, math.MaxInt64, float64(pingsEach*max(len(p.pings), 1)), 0, 1)
	if err := g.run(ctx, p.work); err != nil || p.done.Load() {
		return err
	}
	return stopped(ctx)
}

func (p *preparation) work(w *eal.Worker) error {
	stations, err := p.attach(w, [2]*mbuf.Pool{})
	if err != nil {
		return err
	}
	steps, since := []step{p.awaitLinks, p.resolve, p.teach}, p.rt.Now()
	for w.Running() && !p.done.Load() {
		now := p.rt.Now()
		for _, s := range stations {
			s.serve(s.receive(), p.see)
			if s.stack.Turn(now); s.err() != nil {
				return s.err()
			}
		}
		if w.Index() > 0 {
			continue
		}
		if done, err := steps[0](stations, now-since); err != nil {
			return err
		} else if done {
			steps, since = steps[1:], now
			p.done.Store(len(steps) == 0)
			w.MarkBusy()
		}
	}
	return nil
}

func (p *preparation) awaitLinks(_ []*station, elapsed time.Duration) (bool, error) {
	for _, e := range p.ends {
		if link := e.port.Link(); !link.Up && elapsed > linkPatience {
			return false, fmt.Errorf("%v: the link is still down after %v (%s): connect it, or start its peer", e, linkPatience, link.Reason)
		} else if !link.Up {
			return false, nil
		}
	}
	return true, nil
}

// resolve also asks the gateway of a port that only receives, which thereby learns the port's address.
func (p *preparation) resolve(stations []*station, elapsed time.Duration) (bool, error) {
	var err error
	ask := func(s *station, role string, neighbour netip.Addr) packet.MAC {
		mac, ok := s.resolve(neighbour)
		if !ok && err == nil {
			err = &silence{s.end, role, neighbour}
		}
		return mac
	}
	for _, s := range stations {
		if s.Gateway.IsValid() && s.Peer == (packet.MAC{}) && p.ends[0].Peer == (packet.MAC{}) {
			ask(s, "gateway", s.Gateway)
		}
	}
	for _, path := range p.paths {
		if path.nextHop.IsValid() {
			path.peer = ask(stations[path.from.index], "next hop", path.nextHop)
		}
	}
	if elapsed > neighbourPatience {
		return true, err
	}
	return err == nil, nil
}

// silence is the error of a neighbour that does not answer.
type silence struct {
	end       *end
	role      string
	neighbour netip.Addr
}

func (s *silence) Error() string {
	protocol := "neighbour discovery"
	if s.neighbour.Is4() {
		protocol = "ARP"
	}
	return fmt.Sprintf("%v: %s %v does not answer %s: check its address, the link and the VLAN, or give its MAC address with --eth-peer %d,MAC",
		s.end, s.role, s.neighbour, protocol, s.end.index)
}

// announce shows a switch where the receiving ports are, so that it does not flood the test frames
// to all its ports. A port's frame is addressed to itself, and so goes no further than the switch.
func (g *generator) announce(stations []*station, now time.Duration) {
	const experimental = 0x88b5 // an EtherType for local use, of IEEE 802
	g.nextAnnouncement = now + announceInterval
	for _, p := range g.paths {
		if s := stations[p.to.index]; p.from != p.to && p.peer == p.to.mac && (g.config.Replay == nil || p.rewrites()) {
			var frame [shortest]byte
			s.encodeLink(frame[:], s.mac, experimental)
			s.sendOwn(frame[:])
		}
	}
}

// teach pings the destinations until each has answered.
func (p *preparation) teach(stations []*station, elapsed time.Duration) (bool, error) {
	if now := p.rt.Now(); now >= p.nextAnnouncement {
		p.announce(stations, now)
		return false, nil // it leaves in the next turn
	}
	for range p.pacer.Owed(elapsed, burstSize) {
		if i := int(p.pacer.Next) % max(len(p.pings), 1); i < len(p.pings) && !p.answered[i].Load() {
			p.send(stations[p.pings[i].path.from.index], i)
		}
		p.pacer.Next++
	}
	for i := range slices.Backward(p.pings) {
		if !p.answered[i].Load() {
			return elapsed > pingPatience, nil
		}
	}
	return true, nil
}

func (p *preparation) send(s *station, number int) {
	const length = 32 // which makes a frame that needs no padding
	ping := p.pings[number]
	source, protocol, kind := ping.path.sources.First, packet.ProtocolICMP, packet.ICMPEchoRequest
	if s.Address.IsValid() {
		source = s.Address.Addr()
	}
	if source.Is6() {
		protocol, kind = packet.ProtocolICMPv6, packet.ICMPv6EchoRequest
	}
	frame, _ := s.newFrame(ping.path.peer, source, ping.to, protocol, length)
	m := packet.ICMP(frame[len(frame)-length:])
	m.Encode(packet.ICMPFields{Type: kind, ID: uint16(p.nextID), Sequence: uint16(number)})
	m.FillChecksum(source, ping.to)
	s.sendOwn(frame)
}

func (p *preparation) see(m icmpMessage) {
	isReply := m.Type() == packet.ICMPEchoReply && m.from.Is4() || m.Type() == packet.ICMPv6EchoReply && m.from.Is6()
	if i := int(m.Sequence()); isReply && m.ID() == uint16(p.nextID) && i < len(p.answered) {
		p.answered[i].Store(true)
	}
}
