package prm

import (
	"encoding/binary"
	"reflect"
)

// Segment pairs a Go struct with the C struct whose bytes it has. Each Go field
// names its C member in a c tag, or in a linux or dpdk tag if only that source
// has it; an untagged one is padding.
type Segment struct {
	Type reflect.Type
	// C is the struct's name in mlx5dv.h, Linux's device.h or mlx5_prm.h.
	C string
}

var segments []Segment

// Segments returns every segment. The caller must not change them.
func Segments() []Segment { return segments }

// segment declares T, and returns its size in bytes.
func segment[T any](c string) int {
	t := reflect.TypeFor[T]()
	segments = append(segments, Segment{t, c})
	return int(t.Size())
}

// Big-endian numbers that need no alignment.
type (
	BE16 [2]byte
	BE32 [4]byte
	BE64 [8]byte
)

// Get returns the number.
func (b *BE16) Get() uint16 { return binary.BigEndian.Uint16(b[:]) }

// Set stores the number.
func (b *BE16) Set(v uint16) { binary.BigEndian.PutUint16(b[:], v) }

// Get returns the number.
func (b *BE32) Get() uint32 { return binary.BigEndian.Uint32(b[:]) }

// Set stores the number.
func (b *BE32) Set(v uint32) { binary.BigEndian.PutUint32(b[:], v) }

// Get returns the number.
func (b *BE64) Get() uint64 { return binary.BigEndian.Uint64(b[:]) }

// Set stores the number.
func (b *BE64) Set(v uint64) { binary.BigEndian.PutUint64(b[:], v) }
