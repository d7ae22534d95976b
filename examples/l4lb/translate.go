package main

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// translate puts the back end in the service's place, or the service in the back end's.
// It reports false if the packet is malformed.
func translate(b mbuf.Buf, p *tracked, to int) bool {
	end, rewrite, rewritePort := p.Value.key.Destination(), packet.RewriteDestination, packet.RewriteDestinationPort
	if to == front {
		end, rewrite, rewritePort = p.Value.key.Source(), packet.RewriteSource, packet.RewriteSourcePort
	}
	if p.Related {
		return translateError(b, p.Transport, end, to)
	}
	return rewrite(b, end.Addr()) && rewritePort(b, end.Port())
}

// translateError changes an ICMP error and the packet that it quotes, which went the other way.
func translateError(b mbuf.Buf, transport int, end netip.AddrPort, to int) bool {
	if b.Chained() || !packet.FinishChecksum(b) {
		return false
	}
	be, addr := binary.BigEndian, end.Addr().AsSlice()
	ip, message := b.Bytes()[packet.EthernetLen:], packet.ICMP(b.Bytes()[transport:])
	quoted := message.Payload()
	sourceAt := 8
	protocol, ports := packet.IPv6(quoted).Transport()
	if end.Addr().Is4() {
		sourceAt = 12
		protocol, ports = packet.IPv4(quoted).Transport()
	}
	address := func(ip []byte, which int) []byte { return ip[sourceAt+which*len(addr):][:len(addr)] } // 0 is the source
	ends := func() (source, destination netip.Addr) {
		source, _ = netip.AddrFromSlice(address(ip, 0))
		destination, _ = netip.AddrFromSlice(address(ip, 1))
		return source, destination
	}
	if len(ports) < packet.UDPLen || !message.ChecksumValid(ends()) {
		return false
	}

	// On the way to the back, the error's destination and the quote's source change. To the front, the other two do.
	outer, inner := 1, 0
	if to == front {
		outer, inner = 0, 1
	}
	checksum := ports[6:]
	if protocol == packet.ProtocolTCP {
		checksum = ports[min(16, len(ports)):]
	}
	port := be.AppendUint16(make([]byte, 0, 2), end.Port())
	if len(checksum) >= 2 && be.Uint16(checksum) != 0 {
		be.PutUint16(checksum, packet.UpdateChecksum(packet.UpdateChecksum(be.Uint16(checksum), address(quoted, inner), addr), ports[2*inner:][:2], port))
	}
	copy(ports[2*inner:], port)
	copy(address(quoted, inner), addr)
	copy(address(ip, outer), addr)
	if end.Addr().Is4() {
		packet.IPv4(quoted).FillChecksum()
		packet.IPv4(ip).FillChecksum()
	}
	message.FillChecksum(ends())
	return true
}
