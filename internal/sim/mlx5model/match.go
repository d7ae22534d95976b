package mlx5model

import (
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	// matchSize is the bytes of a prm.Match that can be matched, which end with prm.MatchMisc3.
	matchSize = 5 * 64
	// vxlanPort is the one UDP port on which the parser knows VXLAN until it is told more.
	vxlanPort, vxlanSize = 4789, 8
)

func (e *flowEntry) matches(key *[matchSize]byte) bool {
	for _, i := range e.group.words {
		if be.Uint64(key[i:])&be.Uint64(e.group.mask[i:]) != be.Uint64(e.value[i:]) {
			return false
		}
	}
	return true
}

// describe lays a frame out as a prm.Match. A field that the frame lacks is zero.
func (f *frame) describe(match *[matchSize]byte) {
	key := match[:]
	clear(key)
	f.describeHeaders(key)
	innermost := f
	if udp := f.transport; f.protocol == protocolUDP && len(udp) >= packet.UDPLen+vxlanSize && packet.UDP(udp).DestinationPort() == vxlanPort {
		vxlan := udp[packet.UDPLen:]
		prm.MiscVNI.Set(prm.MatchMisc.In(key), be.Uint32(vxlan[4:])>>8)
		if inner := vxlan[vxlanSize:]; len(inner) >= ethernetSize {
			innermost = new(frame)
			innermost.parse(inner)
			innermost.describeHeaders(prm.MatchInner.In(key))
		}
	}
	// There is one set of ICMP fields, for whichever header has the message.
	if icmp, misc := innermost.payload, prm.MatchMisc3.In(key); len(icmp) >= 8 {
		switch {
		case innermost.version == 4 && innermost.protocol == packet.ProtocolICMP:
			copy(misc[prm.Misc3ICMPType.Offset():], icmp[:2])
		case innermost.version == 6 && innermost.protocol == packet.ProtocolICMPv6:
			copy(misc[prm.Misc3ICMPv6Type.Offset()+2:], icmp[:2])
		}
	}
}

// describeHeaders lays a frame's headers out as a prm.MatchHeaders.
func (f *frame) describeHeaders(key []byte) {
	copy(key[prm.MatchDestHigh.Offset():], f.bytes[:6])
	copy(key[prm.MatchSourceHigh.Offset():], f.bytes[6:12])
	prm.MatchEtherType.Set(key, uint32(f.etherType))
	if outer := be.Uint16(f.bytes[etherTypeAt:]); (outer == typeVLAN || outer == typeServiceVLAN) && len(f.bytes) >= ethernetSize+vlanSize {
		copy(key[prm.MatchVLANID.Offset()+2:], f.bytes[ethernetSize:][:2])
		prm.MatchHasVLAN.Set(key, outer == typeVLAN)
		prm.MatchHasServiceVLAN.Set(key, outer == typeServiceVLAN)
	}
	if f.version == 0 {
		return
	}
	trafficClass, ttl := uint32(f.network[1]), f.network[8]
	if f.version == 6 {
		trafficClass, ttl = uint32(be.Uint16(f.network))>>4, f.network[7]
	}
	prm.MatchTTL.Set(key, uint32(ttl))
	prm.MatchDSCP.Set(key, trafficClass>>2)
	prm.MatchECN.Set(key, trafficClass)
	prm.MatchIPVersion.Set(key, uint32(f.version))
	prm.MatchIPProtocol.Set(key, uint32(f.protocol))
	prm.MatchFragment.Set(key, f.fragment)
	copy(prm.MatchSourceIP.In(key)[16-len(f.source):], f.source)
	copy(prm.MatchDestIP.In(key)[16-len(f.destination):], f.destination)
	switch {
	case f.transport == nil:
	case f.protocol == protocolTCP:
		copy(key[prm.MatchTCPSport.Offset():], f.transport[:4])
		prm.MatchTCPFlags.Set(key, uint32(be.Uint16(f.transport[12:])))
	default:
		copy(key[prm.MatchUDPSport.Offset():], f.transport[:4])
	}
}
