// Package wire is version 2.0 of the memif protocol, as DPDK's and VPP's
// memif.h define it. Numbers are in host byte order.
package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

const (
	// MessageSize is that of every control message, padding included.
	MessageSize = 128
	Version     = 2 << 8

	ModeEthernet = 0
	ModeIP       = 1
	// RingToServer is set in AddRing.Flags for a client-to-server ring.
	RingToServer = 1
)

// Message is a pointer to one of the structs below, whose fields are packed
// after a 16-bit type.
type Message interface{ messageType() uint16 }

type (
	// Ack answers Init, AddRegion and AddRing.
	Ack struct{}
	// Hello is the server's greeting. Its maxima are indices, not counts.
	Hello struct {
		Name                     [32]byte
		MinVersion, MaxVersion   uint16
		MaxRegion                uint16
		MaxToClient, MaxToServer uint16
		MaxLog2RingSize          uint8
	}
	// Init chooses one of the server's interfaces.
	Init struct {
		Version uint16
		ID      uint32
		Mode    uint8
		Secret  [24]byte
		Name    [32]byte
	}
	// AddRegion comes with the descriptor of a memory file.
	AddRegion struct {
		Index uint16
		Size  uint64
	}
	// AddRing comes with the eventfd that the ring's sender signals.
	AddRing struct {
		Flags, Index, Region uint16
		Offset               uint32
		Log2Size             uint8
		PrivateHeaderSize    uint16
	}
	// Connect ends the client's part of the handshake, and Connected the server's.
	Connect   struct{ Name [32]byte }
	Connected struct{ Name [32]byte }
	// Disconnect may come from either side at any time.
	Disconnect struct {
		Code   uint32
		Reason [96]byte
	}
)

func (*Ack) messageType() uint16        { return 1 }
func (*Hello) messageType() uint16      { return 2 }
func (*Init) messageType() uint16       { return 3 }
func (*AddRegion) messageType() uint16  { return 4 }
func (*AddRing) messageType() uint16    { return 5 }
func (*Connect) messageType() uint16    { return 6 }
func (*Connected) messageType() uint16  { return 7 }
func (*Disconnect) messageType() uint16 { return 8 }

// Encode returns the bytes of m.
func Encode(m Message) []byte {
	data := make([]byte, MessageSize)
	binary.NativeEndian.PutUint16(data, m.messageType())
	if _, err := binary.Encode(data[2:], binary.NativeEndian, m); err != nil {
		panic(err) // every message is of fixed size, and fits
	}
	return data
}

// Decode reads one message.
func Decode(data []byte) (Message, error) {
	if len(data) != MessageSize {
		return nil, fmt.Errorf("a control message is not %d bytes long: is the peer a memif?", MessageSize)
	}
	kind := binary.NativeEndian.Uint16(data)
	for _, m := range []Message{&Ack{}, &Hello{}, &Init{}, &AddRegion{}, &AddRing{}, &Connect{}, &Connected{}, &Disconnect{}} {
		if m.messageType() == kind {
			_, err := binary.Decode(data[2:], binary.NativeEndian, m)
			return m, err
		}
	}
	return nil, fmt.Errorf("a control message has unknown type %d", kind)
}

// Text reads a string field.
func Text(field []byte) string {
	text, _, _ := bytes.Cut(field, []byte{0})
	return string(text)
}

// SetText fills a zeroed string field, cutting text to leave the final NUL.
func SetText(field []byte, text string) { copy(field[:len(field)-1], text) }
