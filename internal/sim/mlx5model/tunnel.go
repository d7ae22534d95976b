package mlx5model

import (
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const innerChecksums = prm.EthInnerL3Checksum | prm.EthInnerL4Checksum

func init() {
	// Only the usual port is parsed.
	addCommands(map[prm.Opcode]command{prm.OpAddVXLANPort: {run: func(*call) {}}, prm.OpDeleteVXLANPort: {run: func(*call) {}}})
}

// places is where a frame that is being sent has its headers. Without a tunnel, and
// without UDP around it, the last two are 0.
type places struct{ ip, udp, inner int }

// skipLink returns the offset after the Ethernet header at an offset, and any tags.
func skipLink(bytes []byte, at int) int {
	for at += ethernetSize; at < len(bytes) && (be.Uint16(bytes[at-2:]) == typeVLAN || be.Uint16(bytes[at-2:]) == typeServiceVLAN); {
		at += vlanSize
	}
	return at
}

// locate finds the headers that a request's offloads concern, without looking at their lengths.
func locate(eth *prm.EthSeg, bytes []byte) (p places, err error) {
	if p.ip = skipLink(bytes, 0); eth.Checksums&innerChecksums == 0 {
		return p, nil
	}
	const shortest = packet.IPv4Len + packet.UDPLen
	if o := eth.Offsets; o != (prm.HeaderOffsets{}) {
		if p.inner = 2 * int(o.InnerL3); eth.HeaderTypes&prm.EthOuterUDP != 0 {
			p.udp = 2 * int(o.OuterL4)
		}
		if 2*int(o.OuterL3) != p.ip || p.inner <= p.ip || p.inner+shortest > len(bytes) || !describes(eth, bytes, p) {
			return p, fail(prm.SyndromeLocalOperation, "the header offsets %v and types %#x do not fit the frame", o, eth.HeaderTypes)
		}
	} else if p.ip+2*shortest <= len(bytes) {
		p.parseTunnel(bytes)
	}
	if p.inner == 0 || p.inner+shortest > len(bytes) {
		return p, fail(prm.SyndromeLocalOperation, "it asks for inner checksums, and the parser finds no tunnel")
	}
	return p, nil
}

// after returns what follows the IP header at an offset, and where.
func after(bytes []byte, at int) (next int, _ packet.Protocol, ipv6 bool) {
	if v6 := packet.IPv6(bytes[at:]); v6.Valid() {
		return at + packet.IPv6Len, v6.NextHeader(), true
	}
	return at + packet.IPv4(bytes[at:]).HeaderLen(), packet.IPv4(bytes[at:]).Protocol(), false
}

// describes holds a request's word against the frame. Hardware would trust it, and send rubbish.
func describes(eth *prm.EthSeg, bytes []byte, p places) bool {
	outerL4, outer, outer6 := after(bytes, p.ip)
	innerL4, inner, inner6 := after(bytes, p.inner)
	says := func(bit uint8) bool { return eth.HeaderTypes&bit != 0 }
	return says(prm.EthOuterIPv6) == outer6 && says(prm.EthInnerIPv6) == inner6 && 2*int(eth.Offsets.InnerL4) == innerL4 &&
		says(prm.EthInnerUDP) == (inner == protocolUDP) && says(prm.EthOuterUDP) == (outer == protocolUDP) && (p.udp == 0 || p.udp == outerL4)
}

func (p *places) parseTunnel(bytes []byte) {
	const vxlanSize, greHasKey, typeEthernet = 8, 0x2000, 0x6558
	switch at, protocol, _ := after(bytes, p.ip); {
	case at+packet.UDPLen > len(bytes):
	case protocol == protocolUDP && packet.UDP(bytes[at:]).DestinationPort() == prm.VXLANPort:
		p.udp, p.inner = at, skipLink(bytes, at+packet.UDPLen+vxlanSize)
	case protocol == packet.ProtocolGRE && be.Uint16(bytes[at:])&^greHasKey == 0:
		if p.inner = at + 4; be.Uint16(bytes[at:]) != 0 {
			p.inner += 4
		}
		if be.Uint16(bytes[at+2:]) == typeEthernet {
			p.inner = skipLink(bytes, p.inner)
		}
	}
}

// innermost parses the packet that TSO and the last checksum concern.
func (p places) innermost(bytes []byte) (f frame) {
	at := max(p.ip, p.inner)
	if f.etherType = typeIPv4; packet.IPv6(bytes[at:]).Valid() {
		f.etherType = typeIPv6
	}
	f.parseNetwork(bytes, at)
	return f
}

// setLengths makes the headers those of a segment, which has so many before it.
func (p places) setLengths(bytes []byte, before int) {
	for _, at := range [...]int{p.ip, p.inner} {
		if v4 := packet.IPv4(bytes[at:]); at != 0 && v4[0]>>4 == 4 {
			v4.SetTotalLen(uint16(len(v4)))
			v4.SetID(v4.ID() + uint16(before))
		} else if at != 0 {
			packet.IPv6(v4).SetPayloadLen(uint16(len(v4) - packet.IPv6Len))
		}
	}
	if p.udp != 0 {
		packet.UDP(bytes[p.udp:]).SetTotalLen(uint16(len(bytes) - p.udp))
	}
}

func (m *Model) fillInnerChecksums(eth *prm.EthSeg, bytes []byte) error {
	p, err := locate(eth, bytes)
	if err != nil {
		return err
	}
	f := p.innermost(bytes)
	f.fillChecksums(eth.Checksums&prm.EthInnerL3Checksum != 0, eth.Checksums&prm.EthInnerL4Checksum != 0)
	if m.usage.Tunnelled++; eth.MSS.Get() != 0 {
		m.usage.TunnelCut++
	}
	if eth.Offsets != (prm.HeaderOffsets{}) {
		m.usage.ByOffsets++
	}
	return nil
}
