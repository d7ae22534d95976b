package gen

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/packet"
)

// generator is what the trials of one call share.
type generator struct {
	rt      *eal.Runtime
	config  Config
	queues  int
	ends    []*end
	paths   []*path
	nextID  uint32 // for stamps; it starts at random, which tells runs apart
	ignored *eal.Counter

	nextAnnouncement time.Duration // for the first worker
}

// end is a port and its presence on the network. Each has a host of its own, as the
// way from one to the other must lead through the device under test.
type end struct {
	Port
	index int
	port  *ethdev.Port
	mac   packet.MAC
	host  *host.Host
	// aliases are the addresses of ranges that it answers for, beside its own.
	aliases []netip.Addr
}

func (e *end) String() string { return fmt.Sprintf("port %d (%s)", e.index, e.port.Name()) }

// macOf returns the address for a port's end. It must differ from the peer's, or a bridge there
// would keep the frames that are sent to it.
func macOf(port *ethdev.Port) packet.MAC {
	mac := port.MAC()
	if port.Info().PeerHasMAC {
		mac[0], mac[1] = mac[0]|2, ^mac[1] // locally administered, and the same in every run
	}
	return mac
}

// path is one direction of the traffic. With one port, from and to are the same.
type path struct {
	from, to              *end
	sources, destinations Addresses
	nextHop               netip.Addr // zero if peer is given
	peer                  packet.MAC
}

func newGenerator(rt *eal.Runtime, ports []*ethdev.Port, config Config) (*generator, error) {
	if err := config.check(len(ports)); err != nil {
		return nil, eal.UsageError(err)
	}
	g := &generator{rt: rt, config: config.withDefaults(), nextID: rand.Uint32(), ignored: rt.DropReason("not_a_test_frame")}
	if err := g.plan(ports); err != nil {
		return nil, errors.Join(eal.UsageError(err), g.close())
	}
	return g, nil
}

func (g *generator) close() (err error) {
	for _, e := range g.ends {
		if e.host != nil {
			err = errors.Join(err, e.host.Close())
		}
	}
	return err
}

func (g *generator) plan(ports []*ethdev.Port) error {
	c := &g.config
	g.queues, _ = ports[0].QueueCounts()
	if g.queues > min(MaxQueues, g.rt.Workers()) {
		return fmt.Errorf("%d queues need a worker each: use at most %d, or list more CPUs with -l", g.queues, min(MaxQueues, g.rt.Workers()))
	}
	if g.queues > 1 && c.Replay != nil {
		return errors.New("a recording is sent in its order, from one queue: open the ports with one")
	}
	for i, port := range ports {
		e := &end{index: i, port: port, mac: macOf(port)}
		if g.ends = append(g.ends, e); i < len(c.Ports) {
			e.Port = c.Ports[i]
		}
		if err := e.check(); err != nil {
			return fmt.Errorf("%v: %w", e, err)
		}
		if rx, tx := port.QueueCounts(); rx != g.queues || tx != g.queues {
			return fmt.Errorf("%v has %d receive and %d transmit queues: give every port %d of each", e, rx, tx, g.queues)
		}
		e.Gateway = e.Gateway.WithZone("")
	}
	if err := g.planPaths(); err != nil {
		return err
	}
	for _, e := range g.ends {
		if err := g.join(e); err != nil {
			return fmt.Errorf("%v: %w", e, err)
		}
	}
	return nil
}

func (g *generator) planPaths() error {
	c, first, second := &g.config, g.ends[0], g.ends[len(g.ends)-1]
	source, destination := first.Address.Addr(), second.Address.Addr()
	switch {
	case source.IsValid() != destination.IsValid():
		return errors.New("only one of the ports has an address: give each its own with --address")
	case !source.IsValid():
		source, destination = netip.AddrFrom4([4]byte{198, 18, 0, 1}), netip.AddrFrom4([4]byte{198, 18, 0, 2}) // of RFC 2544
		if cmp.Or(c.From.First, c.To.First).Is6() {
			source, destination = netip.MustParseAddr("2001:2::1"), netip.MustParseAddr("2001:2::2") // of RFC 5180
		}
	case first == second:
		destination = first.Gateway
	case source == destination:
		return fmt.Errorf("both ports have the address %v: give each its own", source)
	}
	from, to := cmp.Or(c.From, Addresses{First: source}), cmp.Or(c.To, Addresses{First: destination})
	if g.paths = []*path{{from: first, to: second, sources: from, destinations: to}}; c.Both {
		g.paths = append(g.paths, &path{from: second, to: first, sources: to, destinations: from})
	}
	for _, p := range g.paths {
		if err := p.route(); err != nil {
			return fmt.Errorf("%v: %w", p.from, err)
		}
	}
	// A lone destination is somebody else's address, such as that of a load balancer.
	if err := first.adopt(from, second); err != nil || first == second || to.single() {
		return err
	}
	return second.adopt(to, first)
}

// rewrites reports whether a recording's frames get the path's MAC addresses.
func (p *path) rewrites() bool { return p.nextHop.IsValid() || p.from.Peer != packet.MAC{} }

// route finds where the frames go first.
func (p *path) route() error {
	e, destination := p.from, p.destinations.First
	switch own := e.Address.Addr(); {
	case !destination.IsValid():
		return errors.New("there is nowhere to send to: name a destination with --to, a gateway with --gateway, or a second port")
	case destination.Is4() != p.sources.First.Is4() || own.IsValid() && own.Is4() != destination.Is4():
		return fmt.Errorf("it cannot send from %v to %v: use one IP version for its address, the sources and the destinations", p.sources.First, destination)
	case e.Peer != packet.MAC{}:
		p.peer = e.Peer
	case !own.IsValid() && p.to == e:
		p.peer = packet.MAC{2} // as gopmd fwd and testpmd have it
	case !own.IsValid():
		p.peer = p.to.mac
	case destination == own:
		return fmt.Errorf("%v is its own address: name another destination", own)
	case e.onLink(destination) && p.to == e && !p.destinations.single():
		return errors.New("a range of destinations needs one next hop: choose addresses behind the gateway, or give a MAC address with --eth-peer")
	case e.onLink(destination):
		p.nextHop = destination
	case e.Gateway.IsValid():
		p.nextHop = e.Gateway
	default:
		return fmt.Errorf("%v is outside its network, %v: name the router with --gateway %d,IP", destination, e.Address.Masked(), e.index)
	}
	return nil
}

// adopt has the port answer for the part of a range that is in its network.
func (e *end) adopt(r Addresses, other *end) error {
	if !e.Address.IsValid() {
		return nil
	}
	hosts := hostsOf(e.Address)
	if e.Gateway.IsValid() && r.contains(e.Gateway) {
		return fmt.Errorf("%v: the addresses %v-%v include its gateway, %v: leave that out", e, r.First, r.last(), e.Gateway)
	}
	for a := slices.MaxFunc([]netip.Addr{r.First, hosts.First}, netip.Addr.Compare); r.contains(a) && hosts.contains(a); a = a.Next() {
		if a != e.Address.Addr() && a != other.Address.Addr() {
			e.aliases = append(e.aliases, a)
		}
		if len(e.aliases) >= host.MaxAddresses {
			return fmt.Errorf("%v can answer for %d addresses of its network: choose fewer, or a range outside it that the device routes to %v", e, host.MaxAddresses, e.Address.Addr())
		}
	}
	return nil
}

// join gives an end its host and its filter.
func (g *generator) join(e *end) (err error) {
	var addresses []host.Address
	if e.Address.IsValid() {
		for _, a := range append([]netip.Addr{e.Address.Addr()}, e.aliases...) {
			addresses = append(addresses, host.Address{Prefix: netip.PrefixFrom(a, e.Address.Bits())})
		}
	}
	if e.host, err = host.New(g.rt, []*ethdev.Port{e.port}, host.Config{Addresses: addresses, MACs: map[int]packet.MAC{0: e.mac}}); err != nil {
		return err
	}
	// A device that is not asked for its address may not ask for the port's either.
	if e.mac != e.port.MAC() || slices.ContainsFunc(g.paths, func(p *path) bool { return p.to == e && !p.nextHop.IsValid() }) {
		return e.port.SetPromiscuous(true)
	}
	return nil
}

// speed returns that of an end's link in bits a second, or 0.
func (g *generator) speed(e *end) float64 {
	return cmp.Or(g.config.LinkSpeed, 1e6*float64(e.port.Link().Mbps))
}
