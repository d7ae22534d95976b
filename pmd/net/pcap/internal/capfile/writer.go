package capfile

import (
	"encoding/binary"
	"math"
	"slices"
)

// Encoder lays out a little-endian Ethernet capture with nanosecond times.
type Encoder struct {
	NextGeneration bool   // pcapng instead of pcap
	SnapLen        uint32 // for the header to declare
}

func appendWords(dst []byte, words ...uint32) []byte {
	for _, word := range words {
		dst = binary.LittleEndian.AppendUint32(dst, word)
	}
	return dst
}

// pair is the word that holds two 16-bit fields.
func pair(first, second uint16) uint32 { return uint32(first) | uint32(second)<<16 }

// AppendHeader appends the start of a file.
func (e Encoder) AppendHeader(dst []byte) []byte {
	if !e.NextGeneration {
		return appendWords(dst, magicNano, pair(2, 4), 0, 0, e.SnapLen, uint32(Ethernet))
	}
	const (
		section       = blockOverhead + sectionLen
		unknownLength = math.MaxUint32
		description   = blockOverhead + interfaceLen + 12
		nanoseconds   = 9
	)
	dst = appendWords(dst, blockSection, section, byteOrderMagic, pair(1, 0), unknownLength, unknownLength, section)
	return appendWords(dst, blockInterface, description, uint32(Ethernet), e.SnapLen, pair(optionResolution, 1), nanoseconds, optionEnd, description)
}

// AppendPacket appends a record, and returns the place of its n bytes for the
// caller to fill. A time that the format cannot hold becomes the nearest that it
// can: none before 1970, and in pcap none after 2106.
func (e Encoder) AppendPacket(dst []byte, n int, wireLen uint32, unixNano int64) (extended, data []byte) {
	time := uint64(max(unixNano, 0))
	length := uint32(blockOverhead + enhancedLen + n + padding(n))
	if e.NextGeneration {
		dst = appendWords(dst, blockEnhanced, length, 0, uint32(time>>32), uint32(time), uint32(n), wireLen)
	} else {
		time = min(time, 1<<32*1e9-1)
		dst = appendWords(dst, uint32(time/1e9), uint32(time%1e9), uint32(n), wireLen)
	}
	start := len(dst)
	dst = slices.Grow(dst, n)[:start+n]
	if e.NextGeneration {
		var zeros [3]byte
		dst = appendWords(append(dst, zeros[:padding(n)]...), length)
	}
	return dst, dst[start : start+n]
}
