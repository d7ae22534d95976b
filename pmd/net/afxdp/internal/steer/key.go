package steer

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/packet"
)

// A key holds the headers of one Ethernet frame at fixed offsets. Rules compare the
// key of the outer frame, and behind it that of the frame inside VXLAN.
const (
	etherTypeAt = 12 // behind the addresses, whatever tags the frame has
	tciAt       = 14 // of the first tag
	flagsAt     = 16
	protocolAt  = 17
	ipAt        = 20
	transportAt = ipAt + packet.IPv6Len
	spareAt     = transportAt + tcpLen // headers that are skipped, and in the end VXLAN's
	keyLen      = spareAt + vxlanLen

	tcpLen, udpLen, vxlanLen = 20, 8, 8
)

// The flags of a key.
const (
	hasEthernet = 1 << iota
	has8021Q
	has8021AD
	hasIP
	isFragment
	hasTransport
	hasVXLAN
)

// pattern is a match on both keys.
type pattern struct{ value, mask [2 * keyLen]byte }

// patternOf takes a canonical match.
func patternOf(m *flow.Match) *pattern {
	p := new(pattern)
	p.headers(0, &m.Outer)
	if m.VXLAN {
		p.flag(0, hasVXLAN, true)
		p.put(spareAt+4, binary.BigEndian.AppendUint32(nil, m.VNI.Value<<8), binary.BigEndian.AppendUint32(nil, m.VNI.Mask<<8))
		p.headers(keyLen, &m.Inner)
	}
	return p
}

func (p *pattern) headers(key int, h *flow.Headers) {
	if *h == (flow.Headers{}) {
		return
	}
	p.flag(key, hasEthernet, true)
	p.put(key, h.DstMAC.Value[:], h.DstMAC.Mask[:])
	p.put(key+len(packet.MAC{}), h.SrcMAC.Value[:], h.SrcMAC.Mask[:])
	if h.Tag != flow.TagAny {
		p.flag(key, has8021Q, h.Tag == flow.Tag8021Q)
		p.flag(key, has8021AD, h.Tag == flow.Tag8021AD)
	}
	put16(p, key+tciAt, h.VLAN)
	put16(p, key+etherTypeAt, h.EtherType)
	if h.UsesIP() {
		p.ip(key, h)
	}
	if h.UsesTransport() {
		p.flag(key, hasTransport, true)
		put16(p, key+transportAt, h.SrcPort)
		put16(p, key+transportAt+2, h.DstPort)
		put8(p, key+transportAt+13, h.TCPFlags)
		put8(p, key+transportAt, h.ICMPType)
		put8(p, key+transportAt+1, h.ICMPCode)
	}
}

func (p *pattern) ip(key int, h *flow.Headers) {
	p.flag(key, hasIP, true)
	if h.Fragment.Used() {
		p.flag(key, isFragment, h.Fragment.Value)
	}
	put8(p, key+protocolAt, h.Protocol)
	if at := key + ipAt; h.EtherType.Value == packet.EtherTypeIPv4 {
		put8(p, at+1, h.TOS)
		put8(p, at+8, h.TTL)
		p.address(at+12, h.Src)
		p.address(at+16, h.Dst)
	} else {
		put16(p, at, flow.Field[uint16]{Value: uint16(h.TOS.Value) << 4, Mask: uint16(h.TOS.Mask) << 4})
		put8(p, at+7, h.TTL)
		p.address(at+8, h.Src)
		p.address(at+24, h.Dst)
	}
}

func (p *pattern) put(at int, value, mask []byte) {
	for i := range mask {
		p.value[at+i] |= value[i]
		p.mask[at+i] |= mask[i]
	}
}

func (p *pattern) flag(key int, flag byte, set bool) {
	if p.mask[key+flagsAt] |= flag; set {
		p.value[key+flagsAt] |= flag
	}
}

func (p *pattern) address(at int, f flow.Field[netip.Addr]) {
	p.put(at, f.Value.AsSlice(), f.Mask.AsSlice())
}

func put8[T ~uint8](p *pattern, at int, f flow.Field[T]) {
	p.put(at, []byte{byte(f.Value)}, []byte{byte(f.Mask)})
}

func put16[T ~uint16](p *pattern, at int, f flow.Field[T]) {
	p.put(at, binary.BigEndian.AppendUint16(nil, uint16(f.Value)), binary.BigEndian.AppendUint16(nil, uint16(f.Mask)))
}
