package packet

import (
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
)

// RewriteSource changes the source address of an IP packet and keeps the
// checksums that cover it right, be they finished, unfinished or absent.
// Apply it to every fragment. It reports false, and changes nothing, if b is
// read-only, is not of the address's IP version, or has headers cut short.
func RewriteSource(b mbuf.Buf, a netip.Addr) bool { return rewriteAddr(b, a, false) }

// RewriteDestination is [RewriteSource] for the destination address. Under a
// source route that is the next hop.
func RewriteDestination(b mbuf.Buf, a netip.Addr) bool { return rewriteAddr(b, a, true) }

// RewriteSourcePort changes the source port of a TCP or UDP packet and keeps its
// checksum right, be it finished, unfinished or absent. A fragment after the
// first has no port and needs nothing. It reports false, and changes nothing, if
// b is read-only, is of another protocol, is authenticated by IPsec, or has
// headers cut short.
func RewriteSourcePort(b mbuf.Buf, port uint16) bool { return rewritePort(b, port, sourcePortAt) }

// RewriteDestinationPort is [RewriteSourcePort] for the destination port.
func RewriteDestinationPort(b mbuf.Buf, port uint16) bool {
	return rewritePort(b, port, destinationPortAt)
}

func rewriteAddr(b mbuf.Buf, a netip.Addr, destination bool) bool {
	frame := b.Bytes()
	if scattered(b) {
		frame = new(headerRoom).gather(b)
	}
	var l layout
	if !l.parseForRewrite(b, frame) || a.BitLen() != 8*l.addrLen {
		return false
	}
	at := l.source
	if destination {
		at = l.destination()
	}
	var change uint16
	if l.isIPv4() {
		address := a.As4()
		change = fold(uint64(^get32(frame, at)) + uint64(get32(address[:], 0)))
		*(*[4]byte)(frame[at:]) = address
		ip := IPv4(frame[l.network:])
		ip.SetChecksum(^add(^ip.Checksum(), change))
	} else {
		change = add(^sum(frame[at:at+16]), addrSum(a))
		putAddr6(frame, at, a)
	}
	if offset := l.addressChecksumOffset(); offset != 0 && (!destination || at == l.final) {
		if field := l.transport + offset; l.unfinished(b) {
			put16(frame, field, add(get16(frame, field), change))
		} else {
			l.updateFinished(frame, change)
		}
	}
	if scattered(b) {
		writeAt(b, 0, frame)
	}
	return true
}

func rewritePort(b mbuf.Buf, port uint16, offset int) bool {
	frame := b.Bytes()
	if scattered(b) {
		frame = new(headerRoom).gather(b)
	}
	var l layout
	if !l.parseForRewrite(b, frame) || !l.isTCPOrUDP() || l.authenticated {
		return false
	}
	if l.laterFragment {
		return true
	}
	at := l.transport + offset
	if !l.unfinished(b) { // else the ports are still to be summed
		l.updateFinished(frame, add(^get16(frame, at), port))
	}
	put16(frame, at, port)
	if scattered(b) {
		writeAt(b, 0, frame)
	}
	return true
}

// The protocols without a view whose checksums cover the addresses.
const (
	protocolDCCP     Protocol = 33  // RFC 4340
	protocolOSPF     Protocol = 89  // over IPv6, RFC 5340
	protocolPIM      Protocol = 103 // over IPv6, RFC 7761
	protocolVRRP     Protocol = 112 // over IPv6, RFC 9568
	protocolMobility Protocol = 135 // RFC 6275
	protocolUDPLite  Protocol = 136 // RFC 3828
	protocolHIP      Protocol = 139 // RFC 7401
)

// addressChecksumOffset is checksumOffset for those protocols too.
func (l *layout) addressChecksumOffset() int {
	if offset := l.checksumOffset(); offset != 0 || l.laterFragment {
		return offset
	}
	switch p, ipv6 := l.protocol, !l.isIPv4(); {
	case p == protocolDCCP, p == protocolUDPLite, p == protocolVRRP && ipv6:
		return 6
	case p == protocolMobility, p == protocolHIP:
		return 4
	case p == protocolPIM && ipv6:
		return 2
	case p == protocolOSPF && ipv6:
		return 12
	}
	return 0
}

// parseForRewrite reports whether b may be changed and frame reaches to its
// transport checksum. Padding after a tiny first fragment is not that field.
func (l *layout) parseForRewrite(b mbuf.Buf, frame []byte) bool {
	if !b.Writable() || !l.parse(frame) {
		return false
	}
	offset := l.addressChecksumOffset()
	end := l.transport + offset + 2
	return offset == 0 || end <= min(len(frame), maxHeaders) && (!l.fragment || end <= l.end)
}

// unfinished reports whether this transport header's checksum is the unfinished
// one. In a tunnel that is the inner one, and the outer is already right.
func (l *layout) unfinished(b mbuf.Buf) bool {
	start, _, ok := b.UnfinishedChecksum()
	return ok && start == l.transport
}

// updateFinished adds change to the sum behind a finished transport checksum.
func (l *layout) updateFinished(frame []byte, change uint16) {
	field := l.transport + l.addressChecksumOffset()
	before := get16(frame, field)
	after := ^add(^before, change)
	if l.protocol == ProtocolUDP || l.protocol == protocolUDPLite {
		if before == 0 {
			return
		}
		after = present(after)
	}
	put16(frame, field, after)
}
