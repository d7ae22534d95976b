// Package lacp is the Link Aggregation Control Protocol of IEEE 802.1AX, version 1,
// and the responder of its Marker protocol. It has no clock and moves no packets:
// the caller supplies the time and carries the frames.
package lacp

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/packet"
)

// Group is the address of the slow protocols, which switches do not forward.
var Group = packet.MAC{0x01, 0x80, 0xc2, 0, 0, 0x02}

const (
	// FrameLen is the length of the frames of both protocols.
	FrameLen = 124

	slowProtocols packet.EtherType = 0x8809

	subtypeAt     = packet.EthernetLen
	subtypeLACP   = 1
	subtypeMarker = 2

	actorAt, partnerAt, collectorAt = subtypeAt + 2, actorAt + infoLen, partnerAt + infoLen
	infoLen, collectorLen           = 20, 16

	markerAt, markerLen           = subtypeAt + 2, 16
	markerRequest, markerResponse = 1, 2
)

// State is the state octet of one end of a link.
type State uint8

// The bits of a State.
const (
	Active State = 1 << iota
	ShortTimeout
	Aggregatable
	InSync
	Collecting
	Distributing
	Defaulted
	Expired
)

// Has reports whether all of bits are set.
func (s State) Has(bits State) bool { return s&bits == bits }

func (s *State) set(bits State, on bool) {
	if *s &^= bits; on {
		*s |= bits
	}
}

// End describes one end of a link.
type End struct {
	SystemPriority          uint16
	System                  packet.MAC
	Key, PortPriority, Port uint16
	State                   State
}

// matches reports whether two descriptions are of one port, and agree on some bits.
func (e End) matches(other End, bits State) bool {
	e.State, other.State = e.State&bits, other.State&bits
	return e == other
}

type pdu struct{ actor, partner End }

// Claims reports whether a frame, of which the first 15 bytes are enough, is of either protocol.
func Claims(frame []byte) bool {
	return len(frame) > subtypeAt && packet.Ethernet(frame).Type() == slowProtocols &&
		(frame[subtypeAt] == subtypeLACP || frame[subtypeAt] == subtypeMarker)
}

// parse checks neither the version nor the TLVs' types, so that later versions
// are understood, as the standard asks.
func parse(frame []byte) (p pdu, ok bool) {
	if len(frame) < collectorAt+collectorLen || !Claims(frame) || frame[subtypeAt] != subtypeLACP ||
		frame[actorAt+1] != infoLen || frame[partnerAt+1] != infoLen {
		return p, false
	}
	return pdu{parseEnd(frame[actorAt:]), parseEnd(frame[partnerAt:])}, true
}

func parseEnd(tlv []byte) End {
	word := binary.BigEndian.Uint16
	return End{word(tlv[2:]), packet.MAC(tlv[4:]), word(tlv[10:]), word(tlv[12:]), word(tlv[14:]), State(tlv[16])}
}

func (e End) encode(tlv []byte, kind byte) {
	put := binary.BigEndian.PutUint16
	tlv[0], tlv[1], tlv[16] = kind, infoLen, byte(e.State)
	put(tlv[2:], e.SystemPriority)
	copy(tlv[4:], e.System[:])
	put(tlv[10:], e.Key)
	put(tlv[12:], e.PortPriority)
	put(tlv[14:], e.Port)
}

func newFrame(source packet.MAC, subtype byte) []byte {
	frame := make([]byte, FrameLen)
	packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: Group, Source: source, Type: slowProtocols})
	frame[subtypeAt], frame[subtypeAt+1] = subtype, 1
	return frame
}

func (p pdu) frame(source packet.MAC) []byte {
	frame := newFrame(source, subtypeLACP)
	p.actor.encode(frame[actorAt:], 1)
	p.partner.encode(frame[partnerAt:], 2)
	frame[collectorAt], frame[collectorAt+1] = 3, collectorLen
	return frame
}

func isMarker(frame []byte) bool {
	return len(frame) >= markerAt+markerLen && Claims(frame) && frame[subtypeAt] == subtypeMarker && frame[markerAt+1] == markerLen
}

// answerMarker returns the requester's port, system and transaction to it.
func answerMarker(request []byte, source packet.MAC) []byte {
	const padding = 2
	frame := newFrame(source, subtypeMarker)
	copy(frame[markerAt:], request[markerAt:][:markerLen-padding])
	frame[markerAt] = markerResponse
	return frame
}
