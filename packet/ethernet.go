package packet

import "encoding/binary"

// Lengths of headers without options.
const (
	EthernetLen = 14
	VLANLen     = 4
	ARPLen      = 28
	IPv4Len     = 20
	IPv6Len     = 40
	ICMPLen     = 8
	UDPLen      = 8
	TCPLen      = 20
)

// EtherType says what follows an Ethernet header or a VLAN tag.
type EtherType uint16

// The EtherTypes that this package has views for.
const (
	EtherTypeIPv4 EtherType = 0x0800
	EtherTypeARP  EtherType = 0x0806
	EtherTypeVLAN EtherType = 0x8100 // 802.1Q
	EtherTypeIPv6 EtherType = 0x86dd
	EtherTypeQinQ EtherType = 0x88a8 // 802.1ad

	EtherTypeOldQinQ EtherType = 0x9100 // an outer tag from before 802.1ad
)

// IsVLAN reports whether t starts a VLAN tag.
func (t EtherType) IsVLAN() bool {
	return t == EtherTypeVLAN || t == EtherTypeQinQ || t == EtherTypeOldQinQ
}

const etherTypeAt = 12

// Ethernet is a view of an Ethernet II frame without its frame check sequence.
type Ethernet []byte

// Valid reports whether the header is whole.
func (e Ethernet) Valid() bool { return len(e) >= EthernetLen }

// Destination returns the receiver's address.
func (e Ethernet) Destination() MAC { return getMAC(e, 0) }

// SetDestination sets the receiver's address.
func (e Ethernet) SetDestination(m MAC) { putMAC(e, 0, m) }

// Source returns the sender's address.
func (e Ethernet) Source() MAC { return getMAC(e, 6) }

// SetSource sets the sender's address.
func (e Ethernet) SetSource(m MAC) { putMAC(e, 6, m) }

// Type returns what Payload holds, which may be a VLAN tag.
func (e Ethernet) Type() EtherType { return EtherType(get16(e, etherTypeAt)) }

// SetType sets what Type returns.
func (e Ethernet) SetType(t EtherType) { put16(e, etherTypeAt, uint16(t)) }

// Payload returns all that follows the header, with any padding.
func (e Ethernet) Payload() []byte { return span(e, EthernetLen, len(e)) }

// Network returns the type and bytes of what follows the header and all VLAN tags.
func (e Ethernet) Network() (EtherType, []byte) {
	t, at := e.skipTags()
	return t, span(e, at, len(e))
}

func (e Ethernet) skipTags() (t EtherType, end int) {
	for at := etherTypeAt; ; at += VLANLen {
		if t = EtherType(get16(e, at)); t < EtherTypeVLAN || !t.IsVLAN() {
			return t, at + 2
		}
	}
}

// SwapAddresses exchanges the source and the destination.
func (e Ethernet) SwapAddresses() {
	if len(e) < etherTypeAt {
		return
	}
	// The stores have the shapes of the loads and do not overlap, so the CPU
	// can forward them to the next swap of the same buffer.
	low, high := binary.LittleEndian.Uint64(e), binary.LittleEndian.Uint32(e[8:12])
	binary.LittleEndian.PutUint64(e, low>>48|low<<48|uint64(high)<<16)
	binary.LittleEndian.PutUint32(e[8:12], uint32(low>>16))
}

// EthernetFields is what [Ethernet.Encode] writes.
type EthernetFields struct {
	Destination, Source MAC
	Type                EtherType
}

// Encode writes the header and returns the payload, or nil if e is too short.
func (e Ethernet) Encode(f EthernetFields) []byte {
	if !e.Valid() {
		return nil
	}
	e.SetDestination(f.Destination)
	e.SetSource(f.Source)
	e.SetType(f.Type)
	return e[EthernetLen:]
}

// VLAN is a view of what follows the EtherType of a VLAN tag: the tag's
// control information, the next EtherType and the payload.
type VLAN []byte

// Valid reports whether the tag is whole.
func (v VLAN) Valid() bool { return len(v) >= VLANLen }

// TCI returns the priority, drop eligibility and id together.
func (v VLAN) TCI() uint16 { return get16(v, 0) }

// SetTCI sets what TCI returns.
func (v VLAN) SetTCI(tci uint16) { put16(v, 0, tci) }

// ID returns the VLAN's number, 0 to 4095.
func (v VLAN) ID() uint16 { return v.TCI() & 0xfff }

// Priority returns the priority code point, 0 to 7.
func (v VLAN) Priority() uint8 { return uint8(v.TCI() >> 13) }

// Type returns what Payload holds, which may be another tag.
func (v VLAN) Type() EtherType { return EtherType(get16(v, 2)) }

// SetType sets what Type returns.
func (v VLAN) SetType(t EtherType) { put16(v, 2, uint16(t)) }

// Payload returns all that follows the tag.
func (v VLAN) Payload() []byte { return span(v, VLANLen, len(v)) }
