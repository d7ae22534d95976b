package mlx5net

import (
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// pattern is a mask and a value with one layout.
type pattern struct{ mask, value []byte }

func (p pattern) in(part prm.Part) pattern { return pattern{part.In(p.mask), part.In(p.value)} }

func put[T ~uint8 | ~uint16 | ~uint32](p pattern, to prm.Field, f flow.Field[T]) {
	to.Set(p.mask, uint32(f.Mask))
	to.Set(p.value, uint32(f.Value))
}

func (p pattern) putFlag(to prm.Flag, on bool) {
	to.Set(p.mask, true)
	to.Set(p.value, on)
}

// putBytes places a field so that it ends at an offset.
func (p pattern) putBytes(end int, mask, value []byte) {
	copy(p.mask[end-len(mask):], mask)
	copy(p.value[end-len(value):], value)
}

// matching returns a rule, as yet without actions, for a canonical match.
func matching(m flow.Match) mlx5.Rule {
	p := pattern{prm.Match.New(), prm.Match.New()}
	p.putHeaders(prm.MatchOuter, &m.Outer)
	put(p.in(prm.MatchMisc), prm.MiscVNI, m.VNI)
	p.putHeaders(prm.MatchInner, &m.Inner)
	return mlx5.Rule{Mask: p.mask, Value: p.value}
}

func (p pattern) putHeaders(part prm.Part, h *flow.Headers) {
	icmp, p := p.in(prm.MatchMisc3), p.in(part)
	p.putBytes(prm.MatchDestLow.Offset()+2, h.DstMAC.Mask[:], h.DstMAC.Value[:])
	p.putBytes(prm.MatchSourceLow.Offset()+2, h.SrcMAC.Mask[:], h.SrcMAC.Value[:])
	if h.Tag == flow.Tag8021Q || h.Tag == flow.TagNone {
		p.putFlag(prm.MatchHasVLAN, h.Tag != flow.TagNone)
	}
	if h.Tag == flow.Tag8021AD || h.Tag == flow.TagNone {
		p.putFlag(prm.MatchHasServiceVLAN, h.Tag != flow.TagNone)
	}
	put(p, prm.MatchVLANPriority, shifted(h.VLAN, 13))
	put(p, prm.MatchVLANDEI.Field(), shifted(h.VLAN, 12))
	put(p, prm.MatchVLANID, h.VLAN)
	if !h.UsesIP() {
		put(p, prm.MatchEtherType, h.EtherType)
		return
	}

	// As in Linux and DPDK, the IP version stands for the EtherType.
	version, icmpType, icmpCode := uint8(4), prm.Misc3ICMPType, prm.Misc3ICMPCode
	if h.EtherType.Value == packet.EtherTypeIPv6 {
		version, icmpType, icmpCode = 6, prm.Misc3ICMPv6Type, prm.Misc3ICMPv6Code
	}
	put(p, prm.MatchIPVersion, flow.Is(version))
	p.putBytes(prm.MatchSourceIP.Offset+prm.MatchSourceIP.Size, h.Src.Mask.AsSlice(), h.Src.Value.AsSlice())
	p.putBytes(prm.MatchDestIP.Offset+prm.MatchDestIP.Size, h.Dst.Mask.AsSlice(), h.Dst.Value.AsSlice())
	put(p, prm.MatchDSCP, shifted(h.TOS, 2))
	put(p, prm.MatchECN, h.TOS)
	put(p, prm.MatchTTL, h.TTL)
	put(p, prm.MatchIPProtocol, h.Protocol)
	if h.Fragment.Used() {
		p.putFlag(prm.MatchFragment, h.Fragment.Value)
	}
	switch h.Protocol.Value {
	case packet.ProtocolTCP:
		put(p, prm.MatchTCPSport, h.SrcPort)
		put(p, prm.MatchTCPDport, h.DstPort)
		put(p, prm.MatchTCPFlags, h.TCPFlags)
	case packet.ProtocolUDP:
		put(p, prm.MatchUDPSport, h.SrcPort)
		put(p, prm.MatchUDPDport, h.DstPort)
	default:
		put(icmp, icmpType, h.ICMPType)
		put(icmp, icmpCode, h.ICMPCode)
	}
}

func shifted[T uint8 | uint16](f flow.Field[T], bits int) flow.Field[T] {
	return flow.Field[T]{Value: f.Value >> bits, Mask: f.Mask >> bits}
}
