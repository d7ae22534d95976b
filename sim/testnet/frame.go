package testnet

import (
	"fmt"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/packet"
)

// Frame describes an Ethernet frame. A zero field gets a default when a frame is built, and
// matches anything when one is checked.
type Frame struct {
	SourceMAC, DestinationMAC packet.MAC
	VLAN                      uint16
	// EtherType is for a frame that is not IP, and has only a Payload.
	EtherType packet.EtherType

	// From and To are an address, a port or both: "192.0.2.1", ":53" or "[2001:db8::1]:53".
	From, To string
	// Protocol is by default ICMP or ICMPv6 if ICMP is set, TCP if Flags is, and otherwise UDP.
	// The Payload of any other follows the IP header.
	Protocol packet.Protocol
	TTL, TOS uint8 // the default TTL is 64

	// These are IPv4's. The Payload of a fragment follows the IP header.
	DontFragment, MoreFragments bool
	FragmentOffset              int // in bytes
	FragmentID                  uint16

	Flags    packet.TCPFlags
	Seq, Ack uint32 // Seq is also a ping's
	Window   uint16

	ICMP   Message
	PingID uint16
	MTU    int    // of TooBig
	Quote  *Frame // the packet that an ICMP error is about

	Payload string
}

// Message is the kind of an ICMP message, in either IP version.
type Message string

// The messages. Any other is read as "type T code C".
const (
	Ping            Message = "echo request"
	Pong            Message = "echo reply"
	NetUnreachable  Message = "network unreachable"
	HostUnreachable Message = "host unreachable"
	PortUnreachable Message = "port unreachable"
	TimeExceeded    Message = "time exceeded"
	TooBig          Message = "too big"
)

// messages has the type and code in ICMP (RFC 792), and then in ICMPv6 (RFC 4443).
var messages = map[Message]struct{ v4, v6 [2]byte }{
	Ping: {[2]byte{8, 0}, [2]byte{128, 0}}, Pong: {[2]byte{0, 0}, [2]byte{129, 0}},
	NetUnreachable: {[2]byte{3, 0}, [2]byte{1, 0}}, HostUnreachable: {[2]byte{3, 1}, [2]byte{1, 3}},
	PortUnreachable: {[2]byte{3, 3}, [2]byte{1, 4}}, TimeExceeded: {[2]byte{11, 0}, [2]byte{3, 0}},
	TooBig: {[2]byte{3, 4}, [2]byte{2, 0}},
}

func (m Message) number(is4 bool) (typeAndCode [2]byte, known bool) {
	numbers, known := messages[m]
	if is4 {
		return numbers.v4, known
	}
	return numbers.v6, known
}

// Reply returns a frame that goes the other way. It answers a ping, and acknowledges TCP.
func (f Frame) Reply(payload string) Frame {
	r := Frame{VLAN: f.VLAN, From: f.To, To: f.From, Protocol: f.Protocol, Payload: payload}
	switch {
	case f.ICMP == Ping:
		r.ICMP, r.PingID, r.Seq = Pong, f.PingID, f.Seq
	case f.Flags != 0:
		r.Flags, r.Seq, r.Ack = packet.TCPAck, f.Ack, f.Seq+uint32(len(f.Payload))
		if f.Flags&(packet.TCPSyn|packet.TCPFin) != 0 {
			r.Ack++
		}
		if f.Flags&(packet.TCPSyn|packet.TCPAck) == packet.TCPSyn {
			r.Flags |= packet.TCPSyn
		}
	}
	return r
}

// String lists the fields that are not zero.
func (f Frame) String() string {
	var parts []string
	for field, value := range reflect.ValueOf(f).Fields() {
		if !value.IsZero() {
			parts = append(parts, field.Name+": "+show(value))
		}
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func show(value reflect.Value) string {
	const longest = 48
	switch {
	case value.Kind() != reflect.String:
		return fmt.Sprint(value)
	case value.Len() > longest:
		return fmt.Sprintf("%q... (%d bytes)", value.String()[:longest], value.Len())
	}
	return strconv.Quote(value.String())
}

func describe(frame []byte) string {
	if m, ok := packet.ParseNeighbourMessage(frame); ok && !m.Reply {
		return fmt.Sprintf("a question from %v for the MAC of %v", m.SenderAddr, m.TargetAddr)
	}
	f, _ := Parse(frame) // as far as it goes
	return f.String()
}

// Check reads a frame. It fails the test, and says what differs, if a length or checksum is wrong
// or a field is not as want has it. To require a zero, look at the result.
func Check(t testing.TB, frame []byte, want Frame) Frame {
	t.Helper()
	return check(t, "the frame", frame, want)
}

func check(t testing.TB, subject string, frame []byte, want Frame) Frame {
	t.Helper()
	got, err := Parse(frame)
	if err != nil {
		t.Fatalf("%s is unsound: %v\ngot  %v\nfrom % .128x", subject, err, got, frame)
	}
	if differences := got.differences("", want); differences != "" {
		t.Fatalf("%s differs:\n%sgot  %v\nwant %v", subject, differences, got, want)
	}
	return got
}

func (f Frame) differences(prefix string, want Frame) (lines string) {
	for field, wanted := range reflect.ValueOf(want).Fields() {
		got, note := reflect.ValueOf(f).FieldByIndex(field.Index), ""
		switch {
		case wanted.IsZero() || got.Equal(wanted):
			continue
		case field.Name == "Quote" && f.Quote != nil:
			lines += f.Quote.differences(prefix+"Quote.", *want.Quote)
			continue
		case field.Name == "From" || field.Name == "To":
			is, _ := parseEnd(got.String())
			end, err := parseEnd(wanted.String())
			if err != nil {
				note = fmt.Sprint(", but ", err)
			} else if (!end.Addr().IsValid() || end.Addr() == is.Addr()) && (end.Port() == 0 || end.Port() == is.Port()) {
				continue
			}
		case field.Name == "Payload":
			same := 0
			for same < min(len(f.Payload), len(want.Payload)) && f.Payload[same] == want.Payload[same] {
				same++
			}
			note = fmt.Sprint(", from byte ", same)
		}
		lines += fmt.Sprintf("  %s%s is %s, want %s%s\n", prefix, field.Name, show(got), show(wanted), note)
	}
	return lines
}

// parseEnd reads From or To, and leaves zero what is absent.
func parseEnd(text string) (netip.AddrPort, error) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil || text == "" {
		return netip.AddrPortFrom(addr, 0), nil
	}
	if port, err := strconv.ParseUint(text[1:], 10, 16); err == nil && text[0] == ':' {
		return netip.AddrPortFrom(netip.Addr{}, uint16(port)), nil
	}
	end, err := netip.ParseAddrPort(text)
	if err != nil {
		return end, fmt.Errorf(`%.80q is not like "192.0.2.1", ":53" or "[2001:db8::1]:53"`, text)
	}
	return end, nil
}

func formatEnd(addr netip.Addr, port uint16) string {
	if port == 0 {
		return addr.String()
	}
	return netip.AddrPortFrom(addr, port).String()
}
