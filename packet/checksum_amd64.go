package packet

import "golang.org/x/sys/cpu"

const (
	vectorBlock = 64
	// Below vectorMin bytes, adding up the lanes costs more than vectors save.
	vectorMin = 256
)

func sum(data []byte) uint16 {
	var total uint64
	if len(data) >= vectorMin && cpu.X86.HasAVX2 {
		n := len(data) &^ (vectorBlock - 1)
		total, data = addBlocksAVX2(data[:n]), data[n:]
	}
	return sumWords(data, total)
}

// addBlocksAVX2 adds up the little-endian 32-bit words of one or more blocks.
//
//go:noescape
func addBlocksAVX2(blocks []byte) uint64
