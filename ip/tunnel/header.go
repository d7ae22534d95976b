package tunnel

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/ip/internal/encap"
	"github.com/gopmd/gopmd/packet"
)

const (
	baseLen = 8 // of VXLAN, Geneve and GTP-U, without options

	vxlanHasID = 0x0800
	// GPE's next protocol and Linux's remote checksum change what the payload means.
	vxlanForeign = 0x0400 | 0x0020

	geneveVersion, geneveOptionWords = 0xc0, 0x3f // in the first byte
	geneveControl, geneveCritical    = 0x80, 0x40 // in the second
	geneveCriticalType               = 0x80

	greLen                                    = 4 // and as much again for each of these flags
	greHasChecksum, greHasKey, greHasSequence = 0x8000, 0x2000, 0x1000
	greForeign                                = 0x4c07 // RFC 1701's routing, and other versions

	gtpVersionMask, gtpVersion1                       = 0xf0, 0x30
	gtpHasExtension, gtpHasSequence, gtpHasNPDU       = 4, 2, 1
	gtpLongLen                                        = 12 // with any of those flags
	gtpEchoRequest, gtpEchoResponse, gtpData          = 1, 2, 255
	gtpMustUnderstand, gtpSessionContainer, gtpNumber = 0x80, 0x85, 0xc0 // types of extension
	gtpRecovery                                       = 14
)

// verdict is what a tunnel's header asks for.
type verdict uint8

const (
	malformed verdict = iota
	unsupported
	data
	echo
)

// header is a parsed tunnel header.
type header struct {
	length   int
	id       uint32
	payload  packet.EtherType
	summed   bool   // GRE has a checksum
	sequence uint16 // of an echo request
}

// parse reads the header of a kind other than IPIP. The packet has size bytes from there on, of which
// p holds the first. A size of zero is not checked.
func parse(kind Kind, p []byte, size int) (h header, v verdict) {
	switch {
	case kind == GRE:
		v = h.parseGRE(p)
	case len(p) < baseLen:
	case kind == VXLAN:
		v = h.parseVXLAN(p)
	case kind == Geneve:
		v = h.parseGeneve(p)
	case size == 0 || size == baseLen+int(binary.BigEndian.Uint16(p[2:])):
		v = h.parseGTP(p)
	}
	if v == data && h.payload != encap.EtherTypeEthernet && h.payload != packet.EtherTypeIPv4 && h.payload != packet.EtherTypeIPv6 {
		v = unsupported
	}
	return h, v
}

func (h *header) parseVXLAN(p []byte) verdict {
	*h = header{length: baseLen, id: binary.BigEndian.Uint32(p[4:]) >> 8, payload: encap.EtherTypeEthernet}
	if binary.BigEndian.Uint16(p)&(vxlanHasID|vxlanForeign) != vxlanHasID {
		return unsupported
	}
	return data
}

func (h *header) parseGeneve(p []byte) verdict {
	*h = header{length: baseLen + 4*int(p[0]&geneveOptionWords), id: binary.BigEndian.Uint32(p[4:]) >> 8, payload: packet.EtherType(binary.BigEndian.Uint16(p[2:]))}
	if p[0]&geneveVersion != 0 || p[1]&(geneveControl|geneveCritical) != 0 {
		return unsupported
	}
	if h.length > len(p) {
		return malformed
	}
	for options := p[baseLen:h.length]; len(options) > 0; {
		n := 4 + 4*int(options[3]&0x1f)
		if n > len(options) {
			return malformed
		}
		if options[2]&geneveCriticalType != 0 {
			return unsupported
		}
		options = options[n:]
	}
	return data
}

func (h *header) parseGRE(p []byte) verdict {
	if len(p) < greLen {
		return malformed
	}
	flags := binary.BigEndian.Uint16(p)
	*h = header{length: greLen, payload: packet.EtherType(binary.BigEndian.Uint16(p[2:])), summed: flags&greHasChecksum != 0}
	if flags&greForeign != 0 {
		return unsupported
	}
	for _, field := range [...]uint16{greHasChecksum, greHasKey, greHasSequence} {
		if flags&field == 0 {
			continue
		}
		if h.length+greLen > len(p) {
			return malformed
		}
		if field == greHasKey {
			h.id = binary.BigEndian.Uint32(p[h.length:])
		}
		h.length += greLen
	}
	return data
}

func (h *header) parseGTP(p []byte) verdict {
	*h = header{length: baseLen, id: binary.BigEndian.Uint32(p[4:])}
	if p[0]&gtpVersionMask != gtpVersion1 {
		return unsupported
	}
	if p[0]&(gtpHasExtension|gtpHasSequence|gtpHasNPDU) != 0 {
		if h.length = gtpLongLen; h.length > len(p) {
			return malformed
		}
		h.sequence = binary.BigEndian.Uint16(p[baseLen:])
	}
	// Each header ends with the type of the next.
	for p[0]&gtpHasExtension != 0 && p[h.length-1] != 0 {
		if next := p[h.length-1]; next&gtpMustUnderstand != 0 && next != gtpSessionContainer && next != gtpNumber {
			return unsupported
		}
		if h.length == len(p) || p[h.length] == 0 || h.length+4*int(p[h.length]) > len(p) {
			return malformed
		}
		h.length += 4 * int(p[h.length])
	}
	switch {
	case p[1] == gtpEchoRequest && p[0]&gtpHasSequence != 0:
		return echo
	case p[1] != gtpData:
		return unsupported
	case h.length == len(p):
		return malformed
	case p[h.length]>>4 == 4:
		h.payload = packet.EtherTypeIPv4
	case p[h.length]>>4 == 6:
		h.payload = packet.EtherTypeIPv6
	}
	return data
}

// headerLen returns how many bytes are sent between the outer IP header and the payload.
func (c *Config) headerLen() int {
	switch {
	case c.Kind == IPIP:
		return 0
	case c.Kind != GRE:
		return packet.UDPLen + baseLen
	case c.RemoteID != 0:
		return 2 * greLen
	}
	return greLen
}

// encode writes the header of a kind other than IPIP, for a payload of that type and size.
func (c *Config) encode(p []byte, payload packet.EtherType, size int) {
	first, second := uint32(payload), c.RemoteID
	switch {
	case c.Kind == VXLAN:
		first, second = vxlanHasID<<16, second<<8
	case c.Kind == Geneve:
		second <<= 8
	case c.Kind == GTPU:
		first = gtpVersion1<<24 | gtpData<<16 | uint32(uint16(size))
	case c.RemoteID != 0:
		first |= greHasKey << 16
	}
	if binary.BigEndian.PutUint32(p, first); len(p) > greLen {
		binary.BigEndian.PutUint32(p[greLen:], second)
	}
}
