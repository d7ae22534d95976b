package wire

import "structs"

const (
	Cookie = 0x3e31f20
	// MaskInterrupt, in Header.Flags, is the receiver saying that it polls.
	MaskInterrupt = 1
	// Next, in Descriptor.Flags, says that the frame goes on in the next slot.
	Next = 1

	HeaderSize     = 128
	DescriptorSize = 16
)

// Header starts a ring, and its descriptors follow. Indices count slots, and
// wrap at 65536.
//
// The client always writes Head and the server Tail. Towards the server, Head
// publishes frames and Tail returns their slots. Towards the client, Head
// offers empty buffers and Tail publishes the frames put in them.
type Header struct {
	_      structs.HostLayout
	Cookie uint32
	Flags  uint16
	Head   uint16
	_      [56]byte
	Tail   uint16
	_      [62]byte
}

// Descriptor names a buffer. Length is that of its data or, in an offer, its size.
type Descriptor struct {
	Flags  uint16
	Region uint16
	Length uint32
	Offset uint32
}

// Slot is a place in a ring. Its Descriptor has few enough fields for the
// compiler to read it straight into registers, once.
type Slot struct {
	_ structs.HostLayout
	Descriptor
	_ uint32 // metadata, unused
}
