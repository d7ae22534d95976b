package packet

import (
	"cmp"
	"fmt"
	"strings"
)

var etherTypeNames = map[EtherType]string{
	EtherTypeIPv4: "IPv4", EtherTypeARP: "ARP", EtherTypeIPv6: "IPv6",
	EtherTypeVLAN: "802.1Q", EtherTypeQinQ: "802.1ad", EtherTypeOldQinQ: "QinQ",
}

// String returns a name such as "IPv4", or else the number in hexadecimal.
func (t EtherType) String() string { return cmp.Or(etherTypeNames[t], fmt.Sprintf("%#04x", uint16(t))) }

var protocolNames = map[Protocol]string{
	ProtocolICMP: "ICMP", ProtocolIPv4: "IPv4", ProtocolTCP: "TCP", ProtocolUDP: "UDP", ProtocolIPv6: "IPv6",
	ProtocolGRE: "GRE", ProtocolAH: "AH", ProtocolICMPv6: "ICMPv6", ProtocolSCTP: "SCTP",
}

// String returns a name such as "TCP", or else the number.
func (p Protocol) String() string { return cmp.Or(protocolNames[p], fmt.Sprint(uint8(p))) }

// String returns the bits that are set, as in "SYN|ACK", or "none".
func (f TCPFlags) String() string {
	var set []string
	for bit, name := range []string{"FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR"} {
		if f>>bit&1 != 0 {
			set = append(set, name)
		}
	}
	return cmp.Or(strings.Join(set, "|"), "none")
}

// Format prints the number for %x, which with String alone would spell the name in hexadecimal.
func (t EtherType) Format(s fmt.State, verb rune) { format(s, verb, t, uint16(t)) }

// Format is as for [EtherType].
func (p Protocol) Format(s fmt.State, verb rune) { format(s, verb, p, uint16(p)) }

// Format is as for [EtherType].
func (f TCPFlags) Format(s fmt.State, verb rune) { format(s, verb, f, uint16(f)) }

func format(s fmt.State, verb rune, name fmt.Stringer, number uint16) {
	if verb == 's' || verb == 'q' || verb == 'v' && !s.Flag('#') {
		fmt.Fprintf(s, fmt.FormatString(s, verb), name.String())
	} else {
		fmt.Fprintf(s, fmt.FormatString(s, verb), number)
	}
}
