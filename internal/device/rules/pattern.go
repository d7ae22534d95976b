package rules

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/flow"
)

// pattern is a match, as the bits that it asks of a key.
type pattern struct{ value, mask bits }

type bits [keyLen]byte

func (b *bits) word(i int) uint64 { return binary.NativeEndian.Uint64(b[8*i:]) }

func (b *bits) and(mask *bits) (masked bits) {
	for i := range keyLen / 8 {
		binary.NativeEndian.PutUint64(masked[8*i:], b.word(i)&mask.word(i))
	}
	return masked
}

// compile takes a canonical match.
func compile(m *flow.Match) (p pattern) {
	p.putHeaders(0, &m.Outer)
	if m.VXLAN {
		p.putFlags(0, hasVXLAN, hasVXLAN)
		putNumber(&p, vniAt, 3, m.VNI)
		p.putHeaders(headersLen, &m.Inner)
	}
	return p
}

func (p *pattern) putHeaders(at int, h *flow.Headers) {
	if *h != (flow.Headers{}) {
		p.putFlags(at, hasEthernet, hasEthernet)
	}
	if h.Tag != flow.TagAny {
		p.putFlags(at, byte(h.Tag), tagBits)
	}
	if h.UsesIP() {
		p.putFlags(at, hasIP, hasIP)
	}
	if h.Fragment.Value {
		p.putFlags(at, isFragment, isFragment)
	} else if h.Fragment.Used() {
		p.putFlags(at, 0, isFragment)
	}
	if h.UsesTransport() {
		p.putFlags(at, hasTransport, hasTransport)
	}
	p.put(at+dstMACAt, h.DstMAC.Value[:], h.DstMAC.Mask[:])
	p.put(at+srcMACAt, h.SrcMAC.Value[:], h.SrcMAC.Mask[:])
	p.put(at+srcAt, h.Src.Value.AsSlice(), h.Src.Mask.AsSlice())
	p.put(at+dstAt, h.Dst.Value.AsSlice(), h.Dst.Mask.AsSlice())
	putNumber(p, at+vlanAt, 2, h.VLAN)
	putNumber(p, at+etherTypeAt, 2, h.EtherType)
	putNumber(p, at+tosAt, 1, h.TOS)
	putNumber(p, at+ttlAt, 1, h.TTL)
	putNumber(p, at+protocolAt, 1, h.Protocol)
	putNumber(p, at+portsAt, 2, h.SrcPort)
	putNumber(p, at+portsAt+2, 2, h.DstPort)
	putNumber(p, at+portsAt, 1, h.ICMPType)
	putNumber(p, at+portsAt+1, 1, h.ICMPCode)
	putNumber(p, at+tcpFlagsAt, 1, h.TCPFlags)
}

func (p *pattern) put(at int, value, mask []byte) {
	for i := range mask {
		p.value[at+i] |= value[i]
		p.mask[at+i] |= mask[i]
	}
}

func (p *pattern) putFlags(at int, value, mask byte) { p.put(at+flagsAt, []byte{value}, []byte{mask}) }

func putNumber[T ~uint8 | ~uint16 | ~uint32](p *pattern, at, width int, f flow.Field[T]) {
	p.put(at, binary.BigEndian.AppendUint32(nil, uint32(f.Value))[4-width:], binary.BigEndian.AppendUint32(nil, uint32(f.Mask))[4-width:])
}

func (p *pattern) matches(key *bits) bool {
	for i := range keyLen / 8 {
		if key.word(i)&p.mask.word(i) != p.value.word(i) {
			return false
		}
	}
	return true
}

// overlaps is true of any two patterns that one frame can match, and of a few others.
func (p *pattern) overlaps(other *pattern) bool {
	for i := range keyLen / 8 {
		if (p.value.word(i)^other.value.word(i))&p.mask.word(i)&other.mask.word(i) != 0 {
			return false
		}
	}
	return true
}
