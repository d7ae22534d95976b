package host

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Most packets are plain: unicast IPv4 without options, on their way to a known
// neighbour or to the host itself. The loops here take those quickly. They drop nothing, but leave every
// doubt to classify and route, which would do the same with a plain packet.

// plainHeaders are an Ethernet header and an IPv4 one.
type plainHeaders = [packet.EthernetLen + packet.IPv4Len]byte

// classifyBurst is classify for each packet.
func (w *Worker) classifyBurst(port int, burst []mbuf.Buf) {
	const typeAndVersion = uint32(packet.EtherTypeIPv4)<<8 | 0x45
	f := w.fib
	own := f.links[port].mac
	if !w.host.config.Router {
		for _, b := range burst {
			w.classify(port, b)
		}
		return
	}
	var fragmentBits uint16
	if w.host.config.Defragment {
		fragmentBits = 0x3fff
	}
	toUs := uint64(binary.LittleEndian.Uint32(own[:])) | uint64(binary.LittleEndian.Uint16(own[4:]))<<32
	var self uint32 // the own address that a packet last had
	for _, b := range burst {
		frame := b.Bytes()
		if len(frame) >= len(plainHeaders{}) && b.Offloads()&mbuf.OffloadVLAN == 0 && !b.Chained() && b.Writable() {
			h := (*plainHeaders)(frame)
			ip := (*[packet.IPv4Len]byte)(h[packet.EthernetLen:])
			length := int(binary.BigEndian.Uint16(ip[2:]))
			source, destination := binary.LittleEndian.Uint32(ip[12:]), binary.LittleEndian.Uint32(ip[16:])
			sum := uint64(binary.LittleEndian.Uint32(ip[:])) + uint64(binary.LittleEndian.Uint32(ip[4:])) +
				uint64(binary.LittleEndian.Uint32(ip[8:])) + uint64(source) + uint64(destination)
			// The bit after the Ethernet destination would make the source a group.
			if binary.LittleEndian.Uint64(h[:])&(1<<49-1) == toUs && binary.BigEndian.Uint32(h[12:])>>8 == typeAndVersion &&
				sum%0xffff == 0 && length >= packet.IPv4Len && packet.EthernetLen+length <= len(frame) &&
				binary.BigEndian.Uint16(ip[6:])&fragmentBits == 0 && !f.doubtful(source) {
				if !f.doubtful(destination) {
					w.transit.add(b)
				} else if f.plainlyLocal(ip, &self) {
					w.local.add(b)
				} else {
					w.classify(port, b)
					continue
				}
				b.SetPort(uint16(port))
				if packet.EthernetLen+length < len(frame) {
					w.cache.Truncate(b, packet.EthernetLen+length) // padding
				}
				continue
			}
		}
		w.classify(port, b)
	}
}

// plainlyLocal reports whether a packet is whole TCP or UDP for the host. It remembers the address in self.
func (f *fib) plainlyLocal(ip *[packet.IPv4Len]byte, self *uint32) bool {
	destination, protocol := binary.LittleEndian.Uint32(ip[16:]), packet.Protocol(ip[9])
	if protocol != packet.ProtocolTCP && protocol != packet.ProtocolUDP || binary.BigEndian.Uint16(ip[6:])&0x3fff != 0 || specialFirst[ip[16]] {
		return false
	}
	if destination != *self && f.reserved[netip.AddrFrom4([4]byte(ip[16:]))] == hopSelf {
		*self = destination
	}
	return destination == *self
}

// routeIPv4 is route for each packet of the IPv4 batch.
func (w *Worker) routeIPv4() {
	q, gateways, fixChecksums := &w.batch4, w.gateways, w.host.config.FixChecksums
	for i, b := range q.bufs[:q.n] {
		var n *neighbour
		if to := q.hops[i]; uint(to) < uint(len(gateways)) {
			n = gateways[to].Load()
			if port := int(to - hopPorts); n == nil && port < len(w.links) && !w.doubtful(binary.LittleEndian.Uint32(q.addrs[i][:])) {
				n = w.find(peer{port, netip.AddrFrom4(q.addrs[i])})
			}
		}
		if n != nil && n.used.Load() && !fixChecksums && b.SegmentSize() == 0 {
			h, l, mac := (*plainHeaders)(b.Bytes()), &w.links[n.peer.port], n.mac.Load()
			if mac != nil && b.Len() <= packet.EthernetLen+l.mtu && packet.IPv4(h[packet.EthernetLen:]).DecrementTTL() {
				*(*packet.MAC)(h[:]), *(*packet.MAC)(h[len(mac):]) = *mac, l.mac
				w.tx[n.peer.port].Buffer(b)
				continue
			}
		}
		w.route(b, netip.AddrFrom4(q.addrs[i]), q.hops[i])
	}
}
