package testnet

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"testing"

	"github.com/gopmd/gopmd/packet"
)

var be = binary.BigEndian

// Build returns a frame's bytes, with its lengths and checksums right and no padding.
func Build(t testing.TB, f Frame) []byte {
	t.Helper()
	kind, body, err := f.EtherType, []byte(f.Payload), error(nil)
	if kind == 0 {
		if kind, body, err = f.buildIP(); err != nil {
			t.Fatalf("testnet: cannot build %v: %v", f, err)
		}
	}
	frame := append(f.DestinationMAC[:], f.SourceMAC[:]...)
	if f.VLAN != 0 {
		frame = be.AppendUint16(be.AppendUint16(frame, uint16(packet.EtherTypeVLAN)), f.VLAN)
	}
	return append(be.AppendUint16(frame, uint16(kind)), body...)
}

func (f Frame) isFragment() bool { return f.MoreFragments || f.FragmentOffset != 0 }

func icmpOf(a netip.Addr) packet.Protocol {
	if a.Is4() {
		return packet.ProtocolICMP
	}
	return packet.ProtocolICMPv6
}

func (f Frame) buildIP() (packet.EtherType, []byte, error) {
	from, fromErr := parseEnd(f.From)
	to, toErr := parseEnd(f.To)
	source, destination := from.Addr(), to.Addr()
	switch err := cmp.Or(fromErr, toErr); {
	case err != nil:
		return 0, nil, err
	case !source.IsValid() || source.BitLen() != destination.BitLen():
		return 0, nil, errors.New("give From and To an address each, of the same IP version")
	case f.isFragment() && (source.Is6() || f.FragmentOffset&^0xfff8 != 0):
		return 0, nil, errors.New("a fragment must be IPv4, with an offset that is a multiple of 8 below 65,536")
	case f.ICMP != "":
		f.Protocol = cmp.Or(f.Protocol, icmpOf(source))
	case f.Flags != 0:
		f.Protocol = cmp.Or(f.Protocol, packet.ProtocolTCP)
	default:
		f.Protocol = cmp.Or(f.Protocol, packet.ProtocolUDP)
	}
	body, err := f.buildTransport(from, to)
	if err != nil {
		return 0, nil, err
	}
	ttl := cmp.Or(f.TTL, 64)
	if source.Is6() && len(body) <= math.MaxUint16 {
		ip := make(packet.IPv6, packet.IPv6Len+len(body))
		copy(ip.Encode(packet.IPv6Fields{Source: source, Destination: destination, NextHeader: f.Protocol, HopLimit: ttl, TrafficClass: f.TOS}), body)
		return packet.EtherTypeIPv6, ip, nil
	}
	ip := make(packet.IPv4, packet.IPv4Len+len(body))
	if len(ip) > math.MaxUint16 {
		return 0, nil, errors.New("the payload does not fit an IP packet")
	}
	copy(ip.Encode(packet.IPv4Fields{Source: source, Destination: destination, Protocol: f.Protocol, TTL: ttl, TOS: f.TOS, ID: f.FragmentID, DontFragment: f.DontFragment}), body)
	be.PutUint16(ip[6:], be.Uint16(ip[6:])|uint16(f.FragmentOffset/8))
	if f.MoreFragments {
		ip[6] |= 0x20
	}
	ip.FillChecksum()
	return packet.EtherTypeIPv4, ip, nil
}

func (f Frame) buildTransport(from, to netip.AddrPort) ([]byte, error) {
	after := func(header int) []byte { return append(make([]byte, header), f.Payload...) }
	switch {
	case f.isFragment():
	case f.Protocol == packet.ProtocolUDP:
		udp := packet.UDP(after(packet.UDPLen))
		udp.Encode(packet.UDPFields{SourcePort: from.Port(), DestinationPort: to.Port()})
		udp.FillChecksum(from.Addr(), to.Addr())
		return udp, nil
	case f.Protocol == packet.ProtocolTCP:
		tcp := packet.TCP(after(packet.TCPLen))
		tcp.Encode(packet.TCPFields{SourcePort: from.Port(), DestinationPort: to.Port(), Sequence: f.Seq, Ack: f.Ack, Flags: f.Flags, Window: cmp.Or(f.Window, math.MaxUint16)})
		tcp.FillChecksum(from.Addr(), to.Addr())
		return tcp, nil
	case f.ICMP != "":
		return f.buildICMP(after(packet.ICMPLen), from.Addr(), to.Addr())
	}
	return after(0), nil
}

func (f Frame) buildICMP(m packet.ICMP, source, destination netip.Addr) ([]byte, error) {
	number, known := f.ICMP.number(source.Is4())
	if !known {
		return nil, fmt.Errorf("%.40q is none of the package's messages: set Protocol, and give the whole message as Payload", f.ICMP)
	}
	copy(m, number[:])
	be.PutUint32(m[4:], uint32(f.PingID)<<16|f.Seq&0xffff|uint32(f.MTU))
	if f.Quote != nil {
		quoted := *f.Quote
		quoted.Quote = nil // errors are not about errors
		_, quote, err := quoted.buildIP()
		if err != nil {
			return nil, fmt.Errorf("its Quote: %w", err)
		}
		room := 1280 - packet.IPv6Len - packet.ICMPLen // RFC 4443, section 2.4
		if source.Is4() {
			room = 576 - packet.IPv4Len - packet.ICMPLen // RFC 1812, section 4.3.2.3
		}
		m = append(m[:packet.ICMPLen], quote[:min(len(quote), room)]...)
	}
	m.FillChecksum(source, destination)
	return m, nil
}
