// Package roce is the RoCEv2 transport of the device models: reliable
// connections and datagrams over IPv4, as whole Ethernet frames.
//
// A model decodes its own queues and checks its own keys, through [Queues].
// Nothing here locks: the model calls an engine from one goroutine at a time.
package roce

import (
	"net/netip"
	"slices"
	"time"

	"github.com/gopmd/gopmd/packet"
)

const (
	// backlog is how many frames may wait for the wire before queue pairs pause.
	backlog = 64
	// maxNeighbours bounds what ARP may teach an engine.
	maxNeighbours = 4096
	arpInterval   = 100 * time.Millisecond
)

// Address is where an engine is.
type Address struct {
	MAC packet.MAC
	IP  netip.Addr
}

// Engine is one device's transport.
type Engine struct {
	// Address is the engine's own. A model may change it between calls.
	Address Address
	// Invalid counts RoCE packets to this address that were corrupt or for no queue pair.
	Invalid uint64

	now        time.Time
	qps        []*QP
	outgoing   [][]byte
	internal   [][]byte // frames to ourselves
	neighbours map[netip.Addr]neighbour
}

type neighbour struct {
	mac   packet.MAC // zero until it answers
	asked time.Time
}

// Input takes a frame from the wire, which it does not keep. It reports whether
// the frame was RoCE for this engine; it answers ARP too, but reports false for that.
func (e *Engine) Input(frame []byte) bool {
	switch ethernet := packet.Ethernet(frame); ethernet.Type() {
	case packet.EtherTypeARP:
		e.learn(packet.ARP(ethernet.Payload()))
	case packet.EtherTypeIPv4:
		if ip := packet.IPv4(ethernet.Payload()); ethernet.Destination() == e.Address.MAC && ip.Destination() == e.Address.IP {
			return e.deliver(ethernet)
		}
	}
	return false
}

func (e *Engine) deliver(ethernet packet.Ethernet) bool {
	ip := packet.IPv4(ethernet.Payload())
	if !ip.Valid() || ip.HeaderLen() != packet.IPv4Len || ip.Protocol() != packet.ProtocolUDP || packet.UDP(ip.Payload()).DestinationPort() != Port {
		return false
	}
	ip = ip[:packet.IPv4Len+len(ip.Payload())]
	p, ok := parse(ip)
	i := slices.IndexFunc(e.qps, func(qp *QP) bool { return qp.number == p.qp })
	if !ok || i < 0 || !e.qps[i].input(&p, Address{ethernet.Source(), ip.Source()}, ip[:packet.IPv4Len]) {
		e.Invalid++
	}
	return true
}

// Poll lets every queue pair work and check its timers, and then offers frames
// to send until it refuses one. Call it after Input, so that waiting
// acknowledgements count. It reports whether anything happened.
func (e *Engine) Poll(now time.Time, send func(frame []byte) bool) (worked bool) {
	e.now = now
	arrived := e.internal
	e.internal = nil
	for _, frame := range arrived {
		e.deliver(frame)
	}
	for _, qp := range e.qps {
		worked = qp.poll() || worked
	}
	if len(e.qps) > 1 { // so that a busy one cannot take every place in the backlog
		e.qps = append(e.qps[1:], e.qps[0])
	}
	for len(e.outgoing) > 0 && send(e.outgoing[0]) {
		e.outgoing, worked = e.outgoing[1:], true
	}
	return worked || len(arrived) > 0
}

func (e *Engine) congested() bool { return len(e.outgoing)+len(e.internal) >= backlog }

// Resolve returns a neighbour's MAC address. Until it is known, call it again
// between polls: it asks by ARP.
func (e *Engine) Resolve(ip netip.Addr) (packet.MAC, bool) {
	if ip == e.Address.IP {
		return e.Address.MAC, true
	}
	n := e.neighbours[ip]
	if n.mac == (packet.MAC{}) && e.now.Sub(n.asked) >= arpInterval {
		e.remember(ip, neighbour{asked: e.now})
		e.sendARP(packet.ARPRequest, Address{IP: ip}, packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff})
	}
	return n.mac, n.mac != packet.MAC{}
}

func (e *Engine) remember(ip netip.Addr, n neighbour) {
	if e.neighbours == nil || len(e.neighbours) >= maxNeighbours {
		e.neighbours = map[netip.Addr]neighbour{}
	}
	e.neighbours[ip] = n
}

func (e *Engine) learn(arp packet.ARP) {
	if !arp.Valid() || arp.TargetAddr() != e.Address.IP {
		return
	}
	sender := Address{arp.SenderMAC(), arp.SenderAddr()}
	e.remember(sender.IP, neighbour{mac: sender.MAC})
	if arp.Operation() == packet.ARPRequest {
		e.sendARP(packet.ARPReply, sender, sender.MAC)
	}
}

func (e *Engine) sendARP(operation packet.ARPOperation, target Address, to packet.MAC) {
	const shortestFrame = 60
	if len(e.outgoing) > 2*backlog {
		return
	}
	frame := make([]byte, shortestFrame)
	arp := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Source: e.Address.MAC, Type: packet.EtherTypeARP})
	packet.ARP(arp).Encode(packet.ARPFields{Operation: operation,
		SenderMAC: e.Address.MAC, SenderAddr: e.Address.IP, TargetMAC: target.MAC, TargetAddr: target.IP})
	e.outgoing = append(e.outgoing, frame)
}
