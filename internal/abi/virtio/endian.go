package virtio

import (
	"math/bits"

	"golang.org/x/sys/cpu"
)

// LE16 converts between a little-endian field and its value, either way.
func LE16(v uint16) uint16 {
	if cpu.IsBigEndian {
		return bits.ReverseBytes16(v)
	}
	return v
}

// LE32 is LE16 for 32 bits.
func LE32(v uint32) uint32 {
	if cpu.IsBigEndian {
		return bits.ReverseBytes32(v)
	}
	return v
}

// LE64 is LE16 for 64 bits.
func LE64(v uint64) uint64 {
	if cpu.IsBigEndian {
		return bits.ReverseBytes64(v)
	}
	return v
}
