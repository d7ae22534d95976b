package iavf

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/pmd/kit"
)

// The legacy receive descriptor of 32 bytes, from Linux's iavf_type.h. Its first word has
// a stripped tag and the hash, and its second all these.
const (
	rxTagged      = 1 << 2  // L2TAG1P
	rxSummed      = 1 << 3  // L3L4P
	rxHashed      = 3 << 12 // FLTSTAT, if both are set
	rxRouted      = 1 << 15 // IPV6EXADD
	rxBadFrame    = 1 << 19 // RXE
	rxBadIP       = 1 << 22 // IPE
	rxBadSum      = 1 << 23 // L4E
	rxBadOuterIP  = 1 << 24 // EIPE
	rxOversize    = 1 << 25
	rxUnparsed    = 1 << 26 // PPRS
	rxTypeShift   = 30
	rxLengthShift = 38
	rxLengthMask  = 1<<14 - 1

	// rxUnsummed void the verdict on the transport checksum (Linux's iavf_rx_checksum).
	rxUnsummed = rxRouted | rxBadIP | rxBadOuterIP | rxUnparsed
	// Of rxTested, an ordinary frame has only rxPlain.
	rxPlain  = intel.RxDone | intel.RxEnd
	rxTested = rxPlain | rxTagged | rxBadFrame | rxBadSum | rxOversize | rxUnsummed

	// The types of packet whose verdict is about the outermost transport header.
	typeUDP4, typeTCP4, typeUDP6, typeTCP6 = 24, 26, 90, 92
)

func (d *device) rxFormat() intel.RxFormat {
	f := intel.RxFormat{Wide: true, Length: lengthOf, Annotate: annotate, Harvest: harvest}
	if d.stripVLAN {
		f.Annotate = func(b mbuf.Buf, first, status uint64) bool {
			if status&rxTagged == 0 {
				strip(b)
			}
			return annotate(b, first, status)
		}
		f.Harvest = func(out, posted []mbuf.Buf, ring []intel.Descriptor, longest int) (n, bytes int) {
			if d.stripByHand.Load() {
				return 0, 0
			}
			return harvest(out, posted, ring, longest)
		}
	}
	return f
}

// strip does what the device would.
func strip(b mbuf.Buf) {
	const addressesLen = 12
	if frame := b.Bytes(); len(frame) >= packet.EthernetLen+packet.VLANLen && binary.BigEndian.Uint16(frame[addressesLen:]) == customerTPID {
		b.SetVLAN(mbuf.VLAN{TPID: customerTPID, TCI: packet.VLAN(frame[packet.EthernetLen:]).TCI()})
		copy(frame[packet.VLANLen:], frame[:addressesLen])
		b.TrimFront(packet.VLANLen)
	}
}

func lengthOf(status uint64) int { return int(status >> rxLengthShift & rxLengthMask) }

func annotate(b mbuf.Buf, first, status uint64) bool {
	if status&rxHashed == rxHashed {
		b.SetRSSHash(uint32(first >> 32))
	}
	if status&rxTagged != 0 {
		b.SetVLAN(mbuf.VLAN{TPID: customerTPID, TCI: uint16(first >> 16)})
	}
	switch uint8(status >> rxTypeShift) {
	case typeUDP4, typeTCP4, typeUDP6, typeTCP6:
		if verdict := status & (rxSummed | rxUnsummed | rxBadSum); verdict == rxSummed {
			b.SetChecksum(mbuf.ChecksumGood)
		} else if verdict == rxSummed|rxBadSum {
			b.SetChecksum(mbuf.ChecksumBad)
		}
	}
	return status&(rxBadFrame|rxOversize) == 0
}

// harvestGo is an [intel.RxFormat]'s Harvest.
func harvestGo(out, posted []mbuf.Buf, ring []intel.Descriptor, longest int) (n, bytes int) {
	for i, b := range posted[:len(out)] {
		status := ring[2*i].Status()
		length := lengthOf(status)
		if status&rxTested != rxPlain || length < packet.EthernetLen || length > longest {
			return i, bytes
		}
		kit.AfterCompletion()
		b.SetLen(length)
		annotate(b, intel.LittleEndian(ring[2*i][0]), status)
		out[i], bytes = b, bytes+length
	}
	return len(out), bytes
}
