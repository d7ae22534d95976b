package kit

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	addressesLen                 = 12
	ipv4Len, tcpLen, udpLen      = 20, 20, 8
	tcpChecksumAt, udpChecksumAt = 16, 6
	customerTPID, serviceTPID    = 0x8100, 0x88a8
)

// FindTransport is for a device that is not told where a checksum is, but parses the
// frame, and so can do only TCP and UDP straight after IP. It returns the protocol and
// the length of all headers, if b has an unfinished checksum just where such a device
// would put one. Otherwise it returns zeros. It gathers the headers of a chained
// packet in scratch, and finds none that are longer.
func FindTransport(b mbuf.Buf, scratch []byte) (packet.Protocol, int) {
	start, offset, unfinished := b.UnfinishedChecksum()
	if tag, tagged := b.VLAN(); !unfinished || tagged && tag.TPID != customerTPID && tag.TPID != serviceTPID {
		return 0, 0
	}
	frame := b.Bytes()
	if b.Chained() && len(frame) < len(scratch) {
		frame = scratch[:b.CopyTo(scratch, 0)]
	}
	if start < packet.EthernetLen+ipv4Len || start+udpLen > len(frame) {
		return 0, 0
	}
	switch protocol := protocolAfter(frame[:start]); {
	case protocol == packet.ProtocolUDP && offset == udpChecksumAt:
		return protocol, start + udpLen
	case protocol == packet.ProtocolTCP && offset == tcpChecksumAt && start+tcpLen <= len(frame):
		if n := packet.TCP(frame[start:]).HeaderLen(); n >= tcpLen && start+n <= len(frame) {
			return protocol, start + n
		}
	}
	return 0, 0
}

// protocolAfter returns what follows headers, if they are exactly Ethernet with
// at most one tag, and unfragmented IP. Otherwise it returns 0.
func protocolAfter(headers []byte) packet.Protocol {
	rest := headers[addressesLen:]
	if binary.BigEndian.Uint16(rest) == customerTPID {
		rest = rest[packet.VLANLen:]
	}
	switch etherType, ip := packet.EtherType(binary.BigEndian.Uint16(rest)), rest[2:]; {
	case etherType == packet.EtherTypeIPv4 && len(ip) >= ipv4Len:
		if ip := packet.IPv4(ip); ip.HeaderLen() == len(ip) && !ip.IsFragment() {
			return ip.Protocol()
		}
	case etherType == packet.EtherTypeIPv6 && len(ip) == packet.IPv6Len:
		return packet.IPv6(ip).NextHeader()
	}
	return 0
}
