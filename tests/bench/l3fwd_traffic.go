package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// A port's gateway has the address after the router's.
func routerAddr(port int) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, byte(port), 1}) }
func routerMAC(port int) packet.MAC  { return packet.MAC{2, 0, 0, 0, 1, byte(port)} }
func gatewayMAC(port int) packet.MAC { return packet.MAC{2, 0, 0, 0, 2, byte(port)} }

const probeTTL = 64

// A probe is what varies from one packet to the next.
type probe struct {
	addresses   [8]byte
	lengthAndID [4]byte // the ID is the port by which it must leave
	checksum    [2]byte
	size        uint16
}

// traffic is what a router is given.
type traffic struct {
	ports, from int     // how many the router has, and the one by which the probes enter
	opening     []probe // these enter once by port 0, before the probes
	probes      []probe
	hidden      netip.Addr // if set, no packet may leave with this source
}

// encodeProbe writes the headers of a frame that enters by one port and must leave by another.
func encodeProbe(frame packet.Ethernet, source, destination netip.Addr, from, to int) probe {
	ip := packet.IPv4(frame.Encode(packet.EthernetFields{Destination: routerMAC(from), Source: gatewayMAC(from), Type: packet.EtherTypeIPv4}))
	udp := ip.Encode(packet.IPv4Fields{Source: source, Destination: destination, Protocol: packet.ProtocolUDP, TTL: probeTTL, ID: uint16(to)})
	packet.UDP(udp).Encode(packet.UDPFields{SourcePort: 4000, DestinationPort: 4000})
	udp[6] = 1 // no router checks the checksum, but a NAT must update any that is not zero
	return probe{[8]byte(ip[12:]), [4]byte(ip[2:]), [2]byte(ip[10:]), uint16(len(frame))}
}

// newProbes finds each destination's port without either router's table.
func newProbes(load routeLoad, sizes []int) (probes []probe) {
	ports := map[netip.Prefix]int{}
	for i, p := range load.prefixes {
		ports[p] = routePort(i)
	}
	random, frame := rand.New(rand.NewPCG(3, 4)), make([]byte, slices.Max(sizes))
	for _, addr := range load.addrs[:1<<19] {
		if !addr.IsGlobalUnicast() || netip.PrefixFrom(routerAddr(0), 16).Contains(addr) {
			continue
		}
		port, size := 0, sizes[random.IntN(len(sizes))]
		for length := 32; port == 0; length-- {
			port = ports[netip.PrefixFrom(addr, length).Masked()]
		}
		probes = append(probes, encodeProbe(frame[:size], routerAddr(0).Next(), addr, 0, port))
	}
	return probes
}

// A prober plays the hosts around a router. It copies no payload, so as to be faster
// than the router, and it keeps fewer packets in flight than a ring holds, so
// that none need be lost.
type prober struct {
	router string // its name
	cache  *mbuf.Cache
	rx     [routerPorts]*ethdev.RxQueue
	tx     [routerPorts]*ethdev.TxQueue
	traffic
	next          int
	header        [packet.EthernetLen + packet.IPv4Len + packet.UDPLen]byte
	sent, arrived int
	starved       int // arrivals after which the router had less than a burst left
	burst         [64]mbuf.Buf
}

// generateRouted returns the rate at which probes come back. It calls stop, to end the router.
func generateRouted(l *lab, router string, devices []string, load traffic, stop func()) (mpps float64, err error) {
	stop = sync.OnceFunc(stop)
	defer stop()
	rt, err := eal.Init(eal.Config{CPUs: l.cpus[:1], Devices: devices})
	if err != nil {
		return 0, err
	}
	defer func() { stop(); err = errors.Join(err, rt.Close()) }()
	ports, err := ethdev.OpenAll(rt, ethdev.Config{})
	if err != nil {
		return 0, err
	}
	for deadline := time.Now().Add(10 * time.Second); slices.ContainsFunc(ports, func(p *ethdev.Port) bool { return !p.Link().Up }); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return 0, errors.New("the links did not come up")
		}
	}
	err = rt.Run(context.Background(), func(w *eal.Worker) (err error) {
		p := &prober{router: router, cache: w.Cache(ports[0].Pool())}
		for i, port := range ports {
			if p.rx[i], p.tx[i], err = port.Queues(w); err != nil {
				return err
			}
		}
		mpps, err = p.measure(w, load, l.window)
		return err
	})
	return mpps, err
}

// begin sends every probe of some traffic, and checks them all.
func (p *prober) begin(w *eal.Worker, load traffic) (err error) {
	p.traffic, p.next = load, 0
	var frame [64]byte
	encodeProbe(frame[:], routerAddr(0), routerAddr(0), p.from, 0)
	copy(p.header[:], frame[:])
	// One packet at a time shows that the router has started, and has found its gateways.
	for i := 0; i < 32 && err == nil; i++ {
		p.send(1)
		err = p.drain(w)
	}
	for end := p.sent + len(p.probes); p.sent < end && err == nil; {
		_, err = p.run(w, warmUp, 1)
		err = errors.Join(err, p.drain(w))
	}
	return err
}

func (p *prober) measure(w *eal.Worker, load traffic, window time.Duration) (float64, error) {
	if len(load.opening) > 0 {
		if err := p.begin(w, traffic{ports: load.ports, probes: load.opening, hidden: load.hidden}); err != nil {
			return 0, err
		}
	}
	if err := p.begin(w, load); err != nil {
		return 0, err
	}
	mpps, err := p.run(w, window, len(p.burst))
	if share := float64(p.starved) / (mpps * 1e6 * window.Seconds()); share > 0.25 {
		fmt.Fprintf(os.Stderr, "bench: %s was left waiting after %.0f%% of packets, so it can do more than %.3g Mpps\n", p.router, 100*share, mpps)
	}
	return mpps, errors.Join(err, p.drain(w))
}

// run keeps the router busy, and checks one packet in every stride.
func (p *prober) run(w *eal.Worker, length time.Duration, stride int) (mpps float64, err error) {
	const inFlight = 768
	start, before := time.Now(), p.arrived
	p.starved = 0
	for err == nil && w.Running() && time.Since(start) < length {
		for p.sent-p.arrived <= inFlight-len(p.burst) && p.send(len(p.burst)) {
		}
		was := p.arrived
		err = p.receive(stride)
		if p.sent-p.arrived < len(p.burst) {
			p.starved += p.arrived - was
		}
	}
	return float64(p.arrived-before) / time.Since(start).Seconds() / 1e6, err
}

// drain waits for every packet that was sent.
func (p *prober) drain(w *eal.Worker) (err error) {
	for start := time.Now(); err == nil && p.arrived != p.sent; err = p.receive(1) {
		if !w.Running() || time.Since(start) > 10*time.Second {
			return fmt.Errorf("%d packets of %d arrived", p.arrived, p.sent)
		}
	}
	return err
}

// send reports whether the link took all n packets.
func (p *prober) send(n int) bool {
	p.next %= len(p.probes)
	n = min(n, len(p.probes)-p.next)
	bufs := p.burst[:p.cache.AllocPackets(p.burst[:n], 0, 0)]
	for _, b := range bufs {
		barrier.PrefetchWrite(b.Addr()) // the router's CPU had it last
	}
	for i, b := range bufs {
		probe := &p.probes[p.next+i]
		frame := (*[len(p.header)]byte)(b.Append(int(probe.size)))
		*frame = p.header
		ip := frame[packet.EthernetLen:]
		*(*[4]byte)(ip[2:]), *(*[2]byte)(ip[10:]), *(*[8]byte)(ip[12:]) = probe.lengthAndID, probe.checksum, probe.addresses
	}
	sent := p.tx[p.from].SendOrDrop(bufs)
	p.next, p.sent = p.next+sent, p.sent+sent
	return sent == n
}

func (p *prober) receive(stride int) (err error) {
	for port, rx := range p.rx[:p.ports] {
		for n := len(p.burst); n == len(p.burst); {
			n = rx.Receive(p.burst[:])
			p.arrived += n
			for i := 0; i < n && err == nil; i += stride {
				err = p.check(port, p.burst[i].Bytes())
			}
			p.cache.Free(p.burst[:n]...)
		}
	}
	return err
}

// check answers ARP. Any other frame must be a probe that was routed to this port.
func (p *prober) check(port int, frame packet.Ethernet) error {
	if frame.Type() == packet.EtherTypeARP {
		request, _ := packet.ParseNeighbourMessage(frame)
		if b, ok := p.cache.Alloc(); ok && p.cache.Write(b, request.Answer(gatewayMAC(port)).AppendFrame(nil)) {
			p.tx[port].SendOrDrop([]mbuf.Buf{b})
		}
		p.arrived--
		return nil
	}
	ip := packet.IPv4(frame.Payload())
	if int(ip.ID()) != port || frame.Destination() != gatewayMAC(port) || frame.Source() != routerMAC(port) ||
		ip.TTL() != probeTTL-1 || ip.TotalLen() != len(ip) || !ip.ChecksumValid() || ip.Source() == p.hidden {
		return fmt.Errorf("port %d sent a frame that was not routed there: %.34x", port, []byte(frame))
	}
	return nil
}
