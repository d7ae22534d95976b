package memif

import (
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// In IP mode the rings carry bare IP packets, and the port still deals in frames.

// ipPeer is the made-up source of those frames: a local address that spells "memif".
var ipPeer = packet.MAC{2, 'm', 'e', 'm', 'i', 'f'}

// ipTypes has the Ethernet type for each IP version.
var ipTypes = [16]packet.EtherType{4: packet.EtherTypeIPv4, 6: packet.EtherTypeIPv6}

// makeUpHeader fills in the header for a packet that starts with first, and
// reports whether that is IP.
func makeUpHeader(header *[packet.EthernetLen]byte, to packet.MAC, first byte) bool {
	kind := ipTypes[first>>4]
	packet.Ethernet(header[:]).Encode(packet.EthernetFields{Destination: to, Source: ipPeer, Type: kind})
	return kind != 0
}

// carriesIP reports whether an IP packet directly follows a frame's header.
func carriesIP(b mbuf.Buf) bool {
	var start [packet.EthernetLen + 1]byte
	b.CopyTo(start[:], 0)
	kind := ipTypes[start[packet.EthernetLen]>>4]
	return kind != 0 && kind == packet.Ethernet(start[:]).Type()
}
