package packet

import "github.com/gopmd/gopmd/mbuf"

// The headers of VXLAN (RFC 7348), VXLAN-GPE, Geneve (RFC 8926), GRE (RFC 2890) and others.
const (
	tunnelLen = 8 // without Geneve's options

	vxlanHasID          = 0x08 // in the first byte
	vxlanHasProtocol    = 0x04 // likewise: GPE, which names it in the fourth
	vxlanRemoteChecksum = 0x20 // in the second: Linux's VXLAN_HF_RCO
	gpeIPv4             = 1
	gpeIPv6             = 2
	gpeEthernet         = 3

	geneveVersion = 0xc0 // in the first byte; the rest counts words of options

	greLen         = 4 // and as much again for each of the three flags
	greChecksumAt  = 4
	greHasChecksum = 0x8000
	greHasKey      = 0x2000
	greHasSequence = 0x1000

	gueLen = 4 // without options; the second byte is the protocol

	labelLen    = 4    // of MPLS (RFC 3032)
	labelBottom = 1    // in the third byte
	portMPLS    = 6635 // RFC 7510

	erspan2Len, erspan3Len = 8, 12

	etherTypeEthernet EtherType = 0x6558
	etherTypeMPLS     EtherType = 0x8847
	etherTypeERSPAN2  EtherType = 0x88be
	etherTypeERSPAN3  EtherType = 0x22eb
)

// Tunnelled reports whether [Segment] would cut b inside a tunnel or MPLS.
// Package ethdev cuts those itself, unless the driver asks for them; a driver asks
// when its peer hands it a packet that is still to be cut.
func Tunnelled(b mbuf.Buf) bool {
	var plan cut
	headers, ok := plan.plan(b, new(headerRoom))
	return ok && (plan.tunnelled || Ethernet(headers).labelled())
}

func (e Ethernet) labelled() bool {
	t, _ := e.skipTags()
	return t == etherTypeMPLS
}

// parseOutermost is parse, but also looks behind MPLS labels. What they carry is a
// guess, so the caller needs other proof, such as an unfinished checksum.
func (l *layout) parseOutermost(frame []byte) bool {
	return l.parse(frame) || l.parseAt(frame[:min(len(frame), maxHeaders)], 0, etherTypeEthernet)
}

// ipType returns the type of the IP packet at an offset, by its version, or zero.
func ipType(frame []byte, at int) EtherType {
	switch get8(frame, at) >> 4 {
	case 4:
		return EtherTypeIPv4
	case 6:
		return EtherTypeIPv6
	}
	return 0
}

// parseInside parses the packet that outer carries, if that is a tunnel. Tunnels
// run on any UDP port, so the proof of one is that the inner transport header is
// at start or, if start is zero, that both packets end together.
func (l *layout) parseInside(outer *layout, frame []byte, start int) bool {
	frame = frame[:min(len(frame), maxHeaders)]
	holds := func(at int, t EtherType) bool {
		return l.parseAt(frame, at, t) && (l.transport == start || start == 0 && l.end == outer.end)
	}
	carries := func(at int, p Protocol) bool { return holds(payloadOf(frame, at, p)) }
	at := outer.transport
	switch {
	case outer.fragment:
		return false
	case outer.protocol != ProtocolUDP:
		return carries(at, outer.protocol)
	case at+UDPLen+IPv4Len > len(frame):
		return false
	case get16(frame, at+2) == portMPLS && holds(at+UDPLen, etherTypeMPLS):
		return true
	}
	at += UDPLen
	header := frame[at:]
	if header[0]&geneveVersion == 0 && holds(at+tunnelLen+4*int(header[0]), EtherType(get16(header, 2))) {
		return true
	}
	// With a remote checksum the receiver finishes the inner one, so we must not.
	if header[0]&vxlanHasID != 0 && header[1]&vxlanRemoteChecksum == 0 && holds(at+tunnelLen, vxlanPayload(header)) {
		return true
	}
	// Inside UDP, nothing here would adjust GRE's checksum or number.
	inUDP := func(at int, p Protocol) bool {
		return (p != ProtocolGRE || get16(frame, at)&^greHasKey == 0) && carries(at, p)
	}
	// GUE without options, and FOU, which has no header.
	return header[0] == 0 && inUDP(at+gueLen, Protocol(header[1])) || holds(at, ipType(frame, at)) || inUDP(at, ProtocolGRE)
}

// payloadOf returns the offset and type of the packet inside a tunnel of protocol p.
// The type is zero if p is no tunnel.
func payloadOf(frame []byte, at int, p Protocol) (int, EtherType) {
	switch p {
	case ProtocolIPv4:
		return at, EtherTypeIPv4
	case ProtocolIPv6:
		return at, EtherTypeIPv6
	case ProtocolGRE:
		flags, n := get16(frame, at), greLen
		for _, field := range [...]uint16{greHasChecksum, greHasKey, greHasSequence} {
			if flags&field != 0 {
				flags, n = flags&^field, n+greLen
			}
		}
		if flags == 0 {
			return at + n, EtherType(get16(frame, at+2))
		}
	}
	return at, 0
}

func vxlanPayload(header []byte) EtherType {
	switch {
	case header[0]&vxlanHasProtocol == 0 || header[3] == gpeEthernet:
		return etherTypeEthernet
	case header[3] == gpeIPv4:
		return EtherTypeIPv4
	case header[3] == gpeIPv6:
		return EtherTypeIPv6
	}
	return 0
}

// parseAt is parse for a packet of type t at an offset in frame.
func (l *layout) parseAt(frame []byte, at int, t EtherType) bool {
	switch t {
	case etherTypeERSPAN2:
		at, t = at+erspan2Len, etherTypeEthernet
	case etherTypeERSPAN3:
		at, t = at+erspan3Len, etherTypeEthernet
	}
	if t == etherTypeEthernet && at < len(frame) {
		var n int
		t, n = Ethernet(frame[at:]).skipTags()
		at += n
	}
	for ; t == etherTypeMPLS && at < len(frame); at += labelLen {
		if get8(frame, at+2)&labelBottom != 0 {
			t = ipType(frame, at+labelLen)
		}
	}
	if at > len(frame) || t != EtherTypeIPv4 && t != EtherTypeIPv6 {
		return false
	}
	*l = layout{network: at}
	if t == EtherTypeIPv4 {
		return l.parseIPv4(frame)
	}
	return l.parseIPv6(frame)
}

// tunnelChecksum returns the offset of the checksum in a tunnel's UDP or GRE
// header, and what it holds while unfinished in a packet that ends at end. The
// offset is zero if the tunnel has no checksum.
func (l *layout) tunnelChecksum(frame []byte, end int) (offset int, seed uint16) {
	switch {
	case l.protocol == ProtocolUDP && get16(frame, l.transport+udpChecksumAt) != 0:
		return udpChecksumAt, pseudoSum(l.addressSum(frame), ProtocolUDP, end-l.transport)
	case l.protocol == ProtocolGRE && get16(frame, l.transport)&greHasChecksum != 0:
		return greChecksumAt, 0
	}
	return 0, 0
}

// sumOnceFinished returns the sum that the bytes from an offset to the packet's
// end will have when the checksum at start is finished. The bytes from start on
// then sum to the complement of what its field holds now, so a tunnel's checksum
// needs no pass over the payload. Linux calls this local checksum offload.
func sumOnceFinished(frame []byte, from, start, offset int) uint16 {
	return add(sum(frame[from:start]), ^get16(frame, start+offset))
}

// enterTunnel makes the parsed headers the outer ones, and parses those that
// lead to the transport header at start.
func (c *cut) enterTunnel(frame []byte, start int) bool {
	c.outer, c.tunnelled = c.layout, true
	// Each frame would need a number of its own, which only the sender can give.
	numbered := c.protocol == ProtocolGRE && get16(frame, c.transport)&greHasSequence != 0
	return start > 0 && !numbered && c.parseInside(&c.outer, frame, start) && c.cuttable(frame)
}

// adjustTunnel follows the adjustment of the inner headers, for a packet of that length.
func (c *cut) adjustTunnel(headers []byte, first, packetLen int) {
	at := c.outer.transport
	c.adjustOuter(headers, first, packetLen)
	if offset, seed := c.outer.tunnelChecksum(headers, packetLen); offset != 0 {
		put16(headers, at+offset, seed)
		put16(headers, at+offset, checksumForm(offset, ^sumOnceFinished(headers, at, c.transport, c.checksumOffset())))
	}
}

func (c *cut) adjustOuter(headers []byte, first, packetLen int) {
	c.outer.adjustNetwork(headers, first, packetLen)
	if at := c.outer.transport; c.outer.protocol == ProtocolUDP {
		UDP(headers[at:]).SetTotalLen(lengthField(packetLen - at))
	}
}
