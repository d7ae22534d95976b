package packet

import "github.com/gopmd/gopmd/mbuf"

// The headers of VXLAN (RFC 7348) and Geneve (RFC 8926).
const (
	tunnelLen = 8 // without Geneve's options

	vxlanHasID          = 0x08 // in the first byte
	vxlanRemoteChecksum = 0x20 // in the second: Linux's VXLAN_HF_RCO

	geneveVersion  = 0xc0 // in the first byte; the rest counts words of options
	geneveEthernet = 0x6558
)

// Tunnelled reports whether [Segment] would cut b inside a VXLAN or Geneve
// tunnel. Package ethdev cuts those itself, so a driver is never given one; a
// driver asks when its peer hands it a packet that is still to be cut.
func Tunnelled(b mbuf.Buf) bool {
	var plan cut
	return plan.plan(b, leading(b, new(headerRoom))) && plan.tunnelled
}

// enterTunnel makes the parsed headers the outer ones, and parses those that
// lead to the transport header at start. Tunnels run on any UDP port, so the
// proof of one is that its headers end exactly where the sender's checksum begins.
func (c *cut) enterTunnel(frame []byte, start int) bool {
	at := c.transport + UDPLen
	if c.protocol != ProtocolUDP || at+tunnelLen > len(frame) {
		return false
	}
	c.outer, c.outerAddresses, c.tunnelled = c.layout, c.addressSum(frame), true
	header, at := frame[at:], at+tunnelLen
	if header[0]&geneveVersion == 0 && get16(header, 2) == geneveEthernet && c.parseInner(frame, at+4*int(header[0]), start) {
		return true
	}
	// With a remote checksum the receiver finishes the inner one, so we must not.
	return header[0]&vxlanHasID != 0 && header[1]&vxlanRemoteChecksum == 0 && c.parseInner(frame, at, start)
}

// parseInner reports whether the Ethernet frame at an offset can be cut at start.
func (c *cut) parseInner(frame []byte, at, start int) bool {
	var l layout
	if at > len(frame) || !l.parse(frame[at:]) || !l.cuttable(frame[at:]) || at+l.transport != start {
		return false
	}
	l.network, l.transport, l.end, l.source, l.final = at+l.network, start, at+l.end, at+l.source, at+l.final
	c.layout = l
	return true
}

// adjustTunnel follows the adjustment of the inner headers, for a packet of that length.
func (c *cut) adjustTunnel(headers []byte, first, packetLen int) {
	c.outer.adjustNetwork(headers, first, packetLen)
	udp, length := UDP(headers[c.outer.transport:c.transport]), packetLen-c.outer.transport
	udp.SetTotalLen(lengthField(length))
	if udp.Checksum() == 0 {
		return
	}
	// Once finished, the inner transport bytes sum to the complement of what their
	// checksum field holds now, so the outer checksum needs no pass over the payload.
	inner := ^get16(headers, c.transport+c.checksumOffset())
	udp.SetChecksum(pseudoSum(c.outerAddresses, ProtocolUDP, length))
	udp.SetChecksum(present(^add(sum(udp), inner)))
}
