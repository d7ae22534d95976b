package mlx5net

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// tunnels is what the adapter can do inside them. Its parser may know VXLAN and GRE. For
// any other, the request must say where the headers are.
type tunnels struct {
	vxlan, gre, byOffsets bool
	cut, cutByOffsets     bool
}

func findTunnels(caps []byte) tunnels {
	t := tunnels{vxlan: prm.EthCapVXLAN.Get(caps), gre: prm.EthCapGRE.Get(caps)}
	t.byOffsets = prm.EthCapOffsets.Get(caps) && prm.EthCapOffsetChecksum.Get(caps)
	t.cutByOffsets = t.byOffsets && prm.EthCapOffsetTSO.Get(caps)
	t.cut = (t.vxlan || t.gre || t.cutByOffsets) && !prm.EthCapTunnelFixedID.Get(caps)
	return t
}

// findTunnel is kit.FindTransport for a tunnelled packet. It also returns the work of
// finishing the inner checksum.
func (s *sender) findTunnel(b mbuf.Buf) (_ packet.Protocol, headers int, w work) {
	t, ok := packet.FindTunnel(b)
	tag, tagged := b.VLAN()
	cut := b.SegmentSize() != 0
	// The adapter would not give each frame a tunnel checksum of its own.
	if !ok || t.HeaderLen > maxTSOHeader || cut && (t.Checksummed || !s.tunnels.cut) ||
		t.Outer.Network > l2Inline || tagged && (tag.TPID != customerTPID || t.Outer.Network != packet.EthernetLen) {
		return 0, 0, w
	}
	w.checksums = prm.EthInnerL4Checksum
	b.CopyTo(s.header[:t.HeaderLen], 0)
	if s.tunnels.parsed(t.Outer.Protocol, s.header[t.Outer.Transport:t.Inner.Network]) {
		return t.Inner.Protocol, t.HeaderLen, w
	}
	if !s.tunnels.byOffsets || cut && !s.tunnels.cutByOffsets {
		return 0, 0, w
	}
	onWire := func(offset int) uint8 { return uint8(offset/2) + bitIf(tagged, packet.VLANLen/2) }
	overUDP := t.Outer.Protocol == packet.ProtocolUDP
	w.offsets = prm.HeaderOffsets{
		OuterL3: onWire(t.Outer.Network), OuterL4: bitIf(overUDP, onWire(t.Outer.Transport)),
		InnerL3: onWire(t.Inner.Network), InnerL4: onWire(t.Inner.Transport),
	}
	w.headerTypes = bitIf(t.Outer.IPv6, prm.EthOuterIPv6) | bitIf(overUDP, prm.EthOuterUDP) |
		bitIf(t.Inner.IPv6, prm.EthInnerIPv6) | bitIf(t.Inner.Protocol == packet.ProtocolUDP, prm.EthInnerUDP)
	return t.Inner.Protocol, t.HeaderLen, w
}

func bitIf(set bool, bits uint8) uint8 {
	if set {
		return bits
	}
	return 0
}

// parsed reports whether the parser knows what lies between the two IP headers: plain
// VXLAN on its usual port, or GRE with at most a key, around IP or untagged Ethernet.
func (t tunnels) parsed(protocol packet.Protocol, between []byte) bool {
	const vxlanLen, vxlanFlags, greLen, greHasKey, ethernet = 8, 0x0800, 4, 0x2000, 0x6558
	word := func(at int) uint16 { return binary.BigEndian.Uint16(between[at:]) }
	switch protocol {
	case packet.ProtocolUDP:
		return t.vxlan && len(between) == packet.UDPLen+vxlanLen+packet.EthernetLen && word(2) == prm.VXLANPort && word(packet.UDPLen) == vxlanFlags
	case packet.ProtocolGRE:
		rest := len(between) - greLen - int(bitIf(word(0) == greHasKey, greLen))
		return t.gre && word(0)&^greHasKey == 0 && (rest == 0 || rest == packet.EthernetLen && word(2) == ethernet)
	}
	return false
}
