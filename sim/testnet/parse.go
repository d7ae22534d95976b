package testnet

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/gopmd/gopmd/packet"
)

// Parse reads a frame, and checks its lengths and checksums. With an error, it returns what it
// could read. It skips options, and takes an IPv6 extension header for the Protocol.
func Parse(frame []byte) (f Frame, err error) {
	e := packet.Ethernet(frame)
	if len(e) < packet.EthernetLen {
		return f, errors.New("it is shorter than an Ethernet header")
	}
	f.SourceMAC, f.DestinationMAC = e.Source(), e.Destination()
	kind, body := e.Type(), e.Payload()
	if tag := packet.VLAN(body); kind == packet.EtherTypeVLAN && tag.Valid() {
		f.VLAN, kind, body = tag.ID(), tag.Type(), tag.Payload()
	}
	if kind != packet.EtherTypeIPv4 && kind != packet.EtherTypeIPv6 {
		f.EtherType, f.Payload = kind, string(body)
		return f, nil
	}
	err = f.parseIP(body, kind == packet.EtherTypeIPv4, false)
	return f, err
}

// parseIP lets a quoted packet be cut short.
func (f *Frame) parseIP(ip []byte, is4, quoted bool) error {
	var source, destination netip.Addr
	var header, length int
	v4, v6 := packet.IPv4(ip), packet.IPv6(ip)
	switch {
	case is4 && v4.Valid():
		source, destination, header, length = v4.Source(), v4.Destination(), v4.HeaderLen(), v4.TotalLen()
		f.Protocol, f.TTL, f.TOS = v4.Protocol(), v4.TTL(), v4.TOS()
		f.DontFragment, f.MoreFragments, f.FragmentOffset, f.FragmentID = v4.DontFragment(), v4.MoreFragments(), v4.FragmentOffset(), v4.ID()
	case !is4 && v6.Valid():
		source, destination, header, length = v6.Source(), v6.Destination(), packet.IPv6Len, packet.IPv6Len+v6.PayloadLen()
		f.Protocol, f.TTL, f.TOS = v6.NextHeader(), v6.HopLimit(), v6.TrafficClass()
	default:
		return errors.New("its IP header is malformed")
	}
	f.From, f.To = source.String(), destination.String()
	switch {
	case length < header || length > len(ip) && !quoted:
		return fmt.Errorf("its IP header states %d bytes, and there are %d", length, len(ip))
	case is4 && !v4.ChecksumValid():
		return errors.New("its IPv4 checksum is wrong")
	}
	intact, err := f.parseTransport(ip[header:min(length, len(ip))], source, destination, quoted)
	if !intact && length <= len(ip) {
		return fmt.Errorf("its %v length or checksum is wrong", f.Protocol)
	}
	return err
}

func (f *Frame) parseTransport(body []byte, source, destination netip.Addr, quoted bool) (intact bool, err error) {
	udp, tcp, m := packet.UDP(body), packet.TCP(body), packet.ICMP(body)
	hasPorts := f.Protocol == packet.ProtocolUDP || f.Protocol == packet.ProtocolTCP
	switch {
	case f.isFragment() || !hasPorts && f.Protocol != icmpOf(source):
		f.Payload = string(body)
		return true, nil
	case len(body) < packet.UDPLen: // which is as much as any error quotes
		return false, nil
	case !hasPorts:
		return m.ChecksumValid(source, destination), f.parseICMP(m, source.Is4(), quoted)
	}
	f.From, f.To = formatEnd(source, udp.SourcePort()), formatEnd(destination, udp.DestinationPort())
	if f.Protocol == packet.ProtocolUDP {
		f.Payload = string(body[packet.UDPLen:])
		return udp.TotalLen() == len(udp) && (udp.Checksum() == 0 && source.Is4() || udp.ChecksumValid(source, destination)), nil
	}
	if f.Seq = be.Uint32(body[4:]); !tcp.Valid() {
		return false, nil
	}
	f.Ack, f.Flags, f.Window, f.Payload = tcp.Ack(), tcp.Flags(), tcp.Window(), string(tcp.Payload())
	return tcp.ChecksumValid(source, destination), nil
}

func (f *Frame) parseICMP(m packet.ICMP, is4, quoted bool) error {
	for message := range messages {
		if number, _ := message.number(is4); number == [2]byte(m) {
			f.ICMP = message
		}
	}
	switch {
	case f.ICMP == "":
		f.ICMP, f.Payload = Message(fmt.Sprintf("type %d code %d", m[0], m[1])), string(m.Payload())
	case f.ICMP == Ping || f.ICMP == Pong:
		f.PingID, f.Seq, f.Payload = m.ID(), uint32(m.Sequence()), string(m.Payload())
	case !quoted:
		if f.Quote = new(Frame); f.ICMP == TooBig {
			f.MTU = int(m.Sequence()) // the low half of the word
		}
		if err := f.Quote.parseIP(m.Payload(), is4, true); err != nil {
			return fmt.Errorf("in the packet that it quotes, %w", err)
		}
	}
	return nil
}
