package intel

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

const addressValid = 1 << 31 // RAH.AV

// ReadAddress returns the address in a pair of registers, RAL and RAH.
func ReadAddress(regs vfio.Registers, at int) packet.MAC {
	return addressOf(regs.Read32(at), regs.Read32(at+4))
}

func addressOf(low, high uint32) (mac packet.MAC) {
	binary.LittleEndian.PutUint32(mac[:], low)
	binary.LittleEndian.PutUint16(mac[4:], uint16(high))
	return mac
}

func wordsOf(mac packet.MAC) (low, high uint32) {
	return binary.LittleEndian.Uint32(mac[:]), uint32(binary.LittleEndian.Uint16(mac[4:]))
}

// WriteAddress sets a pair of registers, RAL and RAH, with further bits for RAH. A zero
// address disables the pair. A half-written address is never valid.
func WriteAddress(regs vfio.Registers, at int, mac packet.MAC, bits uint32) {
	low, high := wordsOf(mac)
	if mac != (packet.MAC{}) {
		high |= bits | addressValid
	}
	if regs.Read32(at) != low || regs.Read32(at+4) != high {
		regs.Write32(at+4, 0)
		regs.Write32(at, low)
		regs.Write32(at+4, high)
	}
}

// MulticastHash returns a group's bit in the multicast table: the address's last 12 bits on the wire.
func MulticastHash(mac packet.MAC) uint16 { return uint16(mac[4])>>4 | uint16(mac[5])<<4 }

// WriteMulticast sets the multicast table (MTA) to pass those groups, and others of the same hash.
func WriteMulticast(regs vfio.Registers, at int, groups []packet.MAC) {
	hashes := make([]uint16, len(groups))
	for i, mac := range groups {
		hashes[i] = MulticastHash(mac)
	}
	WriteBits(regs, at, hashes)
}

// WriteBits sets just those of a table's 4,096 bits, such as the VLAN ids in VFTA.
func WriteBits(regs vfio.Registers, at int, set []uint16) {
	var table [4096 / 32]uint32
	for _, bit := range set {
		table[bit/32] |= 1 << (bit % 32)
	}
	for i, word := range table {
		regs.Write32(at+4*i, word)
	}
}

// WriteRSS sets the key (RSSRK) and the table (RETA), which has a byte an entry. It returns
// the bits of MRQC that choose the fields.
func WriteRSS(regs vfio.Registers, keyAt, tableAt int, rss ethdev.RSS) (fields uint32) {
	for i := 0; i < len(rss.Key); i += 4 {
		regs.Write32(keyAt+i, binary.LittleEndian.Uint32(rss.Key[i:]))
	}
	for i := 0; i < len(rss.Table); i += 4 {
		t := rss.Table[i:]
		regs.Write32(tableAt+i, uint32(t[0])|uint32(t[1])<<8|uint32(t[2])<<16|uint32(t[3])<<24)
	}
	for field, bit := range map[packet.HashFields]int{packet.HashTCPv4: 16, packet.HashIPv4: 17, packet.HashIPv6: 20,
		packet.HashTCPv6: 21, packet.HashUDPv4: 22, packet.HashUDPv6: 23} {
		if rss.Fields&field != 0 {
			fields |= 1 << bit
		}
	}
	return fields
}
