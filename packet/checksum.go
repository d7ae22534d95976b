package packet

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
)

// In this package a sum is a ones' complement sum of big-endian 16-bit words,
// and a checksum is the complement of one.

// Checksum returns the Internet checksum of data (RFC 1071). It is zero over
// data that includes a right checksum.
func Checksum(data []byte) uint16 { return ^sum(data) }

// UpdateChecksum returns checksum after the bytes before, at an even offset in
// what it covers, became after (RFC 1624). For UDP, leave a zero checksum alone
// and store a zero result as 0xffff.
func UpdateChecksum(checksum uint16, before, after []byte) uint16 {
	return ^add(^checksum, add(^sum(before), sum(after)))
}

// PseudoHeaderSum returns what the checksum field holds while it is unfinished.
// The length counts the transport header and its payload.
func PseudoHeaderSum(source, destination netip.Addr, protocol Protocol, length int) uint16 {
	return pseudoSum(add(addrSum(source), addrSum(destination)), protocol, length)
}

func pseudoSum(addresses uint16, protocol Protocol, length int) uint16 {
	return fold(uint64(addresses) + uint64(protocol) + uint64(length))
}

func addrSum(a netip.Addr) uint16 {
	// The 0xffff that As16 puts before an IPv4 address adds nothing.
	b := a.As16()
	total, carry := bits.Add64(binary.BigEndian.Uint64(b[:8]), binary.BigEndian.Uint64(b[8:]), 0)
	return fold(total + carry)
}

func transportChecksum(source, destination netip.Addr, protocol Protocol, data []byte) uint16 {
	return ^add(PseudoHeaderSum(source, destination, protocol, len(data)), sum(data))
}

func add(a, b uint16) uint16 {
	total := uint32(a) + uint32(b)
	return uint16(total + total>>16)
}

// fold adds up the four words of total. Adding a value to its own rotation
// leaves the sum of its halves, with the carry, in the upper half.
func fold(total uint64) uint16 {
	half := uint32((total + bits.RotateLeft64(total, 32)) >> 32)
	return uint16((half + bits.RotateLeft32(half, 16)) >> 16)
}

// sumWords returns the sum of data and of the little-endian words in total.
// Summing in the other byte order only swaps the bytes of the result.
func sumWords(data []byte, total uint64) uint16 {
	le := binary.LittleEndian
	var carry uint64
	for ; len(data) >= 64; data = data[64:] {
		total, carry = bits.Add64(total, le.Uint64(data), 0)
		total, carry = bits.Add64(total, le.Uint64(data[8:]), carry)
		total, carry = bits.Add64(total, le.Uint64(data[16:]), carry)
		total, carry = bits.Add64(total, le.Uint64(data[24:]), carry)
		total, carry = bits.Add64(total, le.Uint64(data[32:]), carry)
		total, carry = bits.Add64(total, le.Uint64(data[40:]), carry)
		total, carry = bits.Add64(total, le.Uint64(data[48:]), carry)
		total, carry = bits.Add64(total, le.Uint64(data[56:64]), carry)
		total, carry = bits.Add64(total, 0, carry)
		total += carry
	}
	total = total>>32 + total&(1<<32-1) // the rest cannot overflow now
	for ; len(data) >= 8; data = data[8:] {
		total += uint64(le.Uint32(data)) + uint64(le.Uint32(data[4:8]))
	}
	if len(data) >= 4 {
		total, data = total+uint64(le.Uint32(data)), data[4:]
	}
	if len(data) >= 2 {
		total, data = total+uint64(le.Uint16(data)), data[2:]
	}
	if len(data) == 1 {
		total += uint64(data[0])
	}
	return bits.ReverseBytes16(fold(total))
}
