package packet

import "net/netip"

// ARPOperation tells a request from a reply.
type ARPOperation uint16

// The operations of RFC 826.
const (
	ARPRequest ARPOperation = 1
	ARPReply   ARPOperation = 2
)

// The first six bytes of ARP for IPv4 over Ethernet.
const (
	arpSpaces  = 1<<16 | uint32(EtherTypeIPv4)
	arpLengths = 6<<8 | 4
)

// ARP is a view of an ARP message for IPv4 over Ethernet (RFC 826).
type ARP []byte

// Valid reports whether the message is whole and maps IPv4 to Ethernet.
func (a ARP) Valid() bool {
	return len(a) >= ARPLen && get32(a, 0) == arpSpaces && get16(a, 4) == arpLengths
}

// Operation returns the kind of message.
func (a ARP) Operation() ARPOperation { return ARPOperation(get16(a, 6)) }

// SenderMAC returns the sender's Ethernet address.
func (a ARP) SenderMAC() MAC { return getMAC(a, 8) }

// SenderAddr returns the sender's IPv4 address.
func (a ARP) SenderAddr() netip.Addr { return getAddr4(a, 14) }

// TargetMAC returns the target's Ethernet address, which a request leaves blank.
func (a ARP) TargetMAC() MAC { return getMAC(a, 18) }

// TargetAddr returns the target's IPv4 address.
func (a ARP) TargetAddr() netip.Addr { return getAddr4(a, 24) }

// ARPFields is what [ARP.Encode] writes.
type ARPFields struct {
	Operation              ARPOperation
	SenderMAC, TargetMAC   MAC
	SenderAddr, TargetAddr netip.Addr
}

// Encode writes the message. It reports false, and writes nothing, if a is too
// short or an address is not IPv4.
func (a ARP) Encode(f ARPFields) bool {
	if len(a) < ARPLen || !f.SenderAddr.Is4() || !f.TargetAddr.Is4() {
		return false
	}
	put32(a, 0, arpSpaces)
	put16(a, 4, arpLengths)
	put16(a, 6, uint16(f.Operation))
	putMAC(a, 8, f.SenderMAC)
	putAddr4(a, 14, f.SenderAddr)
	putMAC(a, 18, f.TargetMAC)
	putAddr4(a, 24, f.TargetAddr)
	return true
}
