package mlx5model

import "github.com/gopmd/gopmd/packet"

const (
	etherTypeAt  = 12
	ethernetSize = 14
	vlanSize     = 4
	fcsSize      = 4
	minFrame     = 60

	typeIPv4, typeIPv6        = 0x0800, 0x86dd
	typeVLAN, typeServiceVLAN = 0x8100, 0x88a8
	protocolTCP, protocolUDP  = 6, 17
)

// frame is a frame as the adapter's parser sees it.
type frame struct {
	bytes     []byte
	etherType uint16 // after any tags

	version             int // of IP, or 0
	networkAt           int
	network             []byte // the whole IP packet, without padding
	source, destination []byte
	protocol            packet.Protocol
	fragment            bool
	payload             []byte // of IP; nil in a fragment
	transport           []byte // a TCP or UDP packet; nil in a fragment

	from        source
	fromPartner bool // it arrived on the other port of a LAG

	// What steering has found.
	tag, hash  uint32
	hashType   uint8
	mergeLimit int
}

// parse takes a frame that has an Ethernet header.
func (f *frame) parse(bytes []byte) {
	*f = frame{bytes: bytes, etherType: be.Uint16(bytes[etherTypeAt:])}
	at := ethernetSize
	for ; (f.etherType == typeVLAN || f.etherType == typeServiceVLAN) && at < ethernetSize+2*vlanSize && at+vlanSize <= len(bytes); at += vlanSize {
		f.etherType = be.Uint16(bytes[at+2:])
	}
	f.parseNetwork(bytes, at)
}

// parseNetwork takes the packet of f's etherType that starts at an offset.
func (f *frame) parseNetwork(bytes []byte, at int) {
	f.networkAt = at
	var payload []byte
	switch v4, v6 := packet.IPv4(bytes[at:]), packet.IPv6(bytes[at:]); {
	case f.etherType == typeIPv4 && v4.Valid() && v4.TotalLen() <= len(v4):
		f.version, f.network, f.source, f.destination = 4, v4[:v4.TotalLen()], v4[12:16], v4[16:20]
		f.protocol, f.fragment, payload = v4.Protocol(), v4.IsFragment(), f.network[v4.HeaderLen():]
	case f.etherType == typeIPv6 && v6.Valid() && 40+v6.PayloadLen() <= len(v6):
		f.version, f.network, f.source, f.destination = 6, v6[:40+v6.PayloadLen()], v6[8:24], v6[24:40]
		payload = f.skipExtensions()
	}
	if f.fragment {
		return
	}
	if f.payload = payload; f.protocol == protocolTCP && len(payload) >= 20 || f.protocol == protocolUDP && len(payload) >= 8 {
		f.transport = payload
	}
}

// skipExtensions finds IPv6's protocol, and returns its packet.
func (f *frame) skipExtensions() []byte {
	const hopByHop, routing, fragment, options = 0, 43, 44, 60
	next, rest := f.network[6], f.network[40:]
	for len(rest) >= 8 && !f.fragment && (next == hopByHop || next == routing || next == fragment || next == options) {
		f.fragment = next == fragment
		next, rest = rest[0], rest[min(len(rest), 8+8*int(rest[1])):]
	}
	f.protocol = packet.Protocol(next)
	return rest
}

// onesSum adds b's 16-bit words to a one's complement sum.
func onesSum(sum uint16, b []byte) uint16 {
	total := uint32(sum) + uint32(^packet.Checksum(b))
	return uint16(total + total>>16)
}

// transportSum is the sum of the transport packet and its pseudo-header.
func (f *frame) transportSum() uint16 {
	rest := uint32(f.protocol) + uint32(len(f.transport))
	return onesSum(onesSum(onesSum(uint16(rest+rest>>16), f.source), f.destination), f.transport)
}

func (f *frame) networkOK() bool {
	return f.version == 6 || f.version == 4 && packet.IPv4(f.network).ChecksumValid()
}

func (f *frame) transportOK() bool {
	if f.transport == nil {
		return false
	}
	omitted := f.version == 4 && f.protocol == protocolUDP && packet.UDP(f.transport).Checksum() == 0
	return omitted || f.transportSum() == 0xffff
}

// fillChecksums computes them afresh, whatever their fields held.
func (f *frame) fillChecksums(network, transport bool) {
	if network && f.version == 4 {
		packet.IPv4(f.network).FillChecksum()
	}
	if !transport || f.transport == nil {
		return
	}
	field := f.transport[6:8]
	if f.protocol == protocolTCP {
		field = f.transport[16:18]
	}
	clear(field)
	sum := ^f.transportSum()
	if sum == 0 && f.protocol == protocolUDP {
		sum = 0xffff
	}
	be.PutUint16(field, sum)
}
