package intel

import (
	"math/bits"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// The advanced descriptors of the 82575, the 82599 and their successors, from Linux's
// ixgbe_type.h and igb/e1000_82575.h.

// A received descriptor has the RSS type and hash in its first word, and the status, errors,
// length and VLAN tag in its second.
const (
	rxHashType    = 0xf
	rxTagged      = 1 << 3 // VP
	rxSummed      = 1 << 5 // L4CS
	rxLengthShift = 32
	rxTagShift    = 48
)

// AdvancedRx describes advanced receive descriptors, and the 82574's extended ones. RXCSUM.PCSD
// must be set, and the device must strip the FCS.
type AdvancedRx struct {
	FrameErrors uint32 // the status bits that mean a bad frame
	SumError    uint32 // the one that means a wrong transport checksum
	Unsummed    uint32 // those that void the verdict on that checksum
	Stripped    bool   // the device strips tags, and the packets are to hold them
	Swapped     uint32 // the status bit that means that the tag's two bytes have changed places
}

// Format returns the format.
func (a AdvancedRx) Format() RxFormat {
	unusual := a.FrameErrors | a.SumError | a.Unsummed
	if a.Stripped {
		unusual |= rxTagged
	}
	return RxFormat{
		Length:   func(status uint64) int { return int(uint16(status >> rxLengthShift)) },
		Annotate: a.annotate,
		Harvest: func(out, posted []mbuf.Buf, ring []Descriptor, longest int) (int, int) {
			return harvest(out, posted, ring, unusual|RxDone|RxEnd, longest)
		},
	}
}

func (a AdvancedRx) annotate(b mbuf.Buf, first, status uint64) bool {
	if first&rxHashType != 0 {
		b.SetRSSHash(uint32(first >> 32))
	}
	if a.Stripped && status&rxTagged != 0 {
		tci := uint16(status >> rxTagShift)
		if uint32(status)&a.Swapped != 0 {
			tci = bits.ReverseBytes16(tci)
		}
		b.SetVLAN(mbuf.VLAN{TPID: customerTPID, TCI: tci})
	}
	switch bits := uint32(status); {
	case bits&rxSummed == 0 || bits&a.Unsummed != 0:
	case bits&a.SumError == 0:
		b.SetChecksum(mbuf.ChecksumGood)
	case !lacksChecksum(b):
		b.SetChecksum(mbuf.ChecksumBad)
	}
	return uint32(status)&a.FrameErrors == 0
}

// lacksChecksum reports whether b is UDP without a checksum, which the 82599 may call
// wrong (Linux's ixgbe_rx_checksum).
func lacksChecksum(b mbuf.Buf) bool {
	lengths, ok := packet.ParseHeaders(b)
	var sum [2]byte
	return ok && packet.TypeOf(b).Transport() == mbuf.TypeUDP &&
		b.CopyTo(sum[:], int(lengths.L2)+int(lengths.L3)+6) == len(sum) && sum == [2]byte{}
}

// harvestGo is an RxFormat's Harvest. Of the status bits in mask, it wants RxDone and RxEnd alone.
func harvestGo(out, posted []mbuf.Buf, ring []Descriptor, mask uint32, longest int) (n, bytes int) {
	posted, ring = posted[:len(out)], ring[:len(out)]
	for i, b := range posted {
		status := ring[i].Status()
		length := int(uint16(status >> rxLengthShift))
		if uint32(status)&mask != RxDone|RxEnd || length < packet.EthernetLen || length > longest {
			return i, bytes
		}
		kit.AfterCompletion()
		b.SetLen(length)
		if first := LittleEndian(ring[i][0]); first&rxHashType != 0 {
			b.SetRSSHash(uint32(first >> 32))
		}
		if status&rxSummed != 0 {
			b.SetChecksum(mbuf.ChecksumGood)
		}
		out[i], bytes = b, bytes+length
	}
	return len(out), bytes
}

// The second word of a transmit descriptor.
const (
	txContext      = 2<<20 | 1<<29 // DTYP and DEXT
	txData         = 3<<20 | 1<<29
	txEnd          = 1 << 24 // EOP
	txAddFCS       = 1 << 25 // IFCS
	txReport       = 1 << 27 // RS
	txTag          = 1 << 30 // VLE
	txCut          = 1 << 31 // TSE
	txDone         = 1 << 32 // DD
	txCheckContext = 1 << 39 // CC
	txSumIP        = 1 << 40 // IXSM
	txSum          = 1 << 41 // TXSM
	txTotalShift   = 46      // PAYLEN

	contextIPv4 = 1 << 10
	contextTCP  = 1 << 11
)

// AdvancedTx returns the format of advanced transmit descriptors. The 82599 needs
// checkContext while its switch is on, as it is for a virtual function.
func AdvancedTx(checkContext bool) TxFormat {
	f := TxFormat{
		Data: txData | txAddFCS, End: txEnd, Report: txReport, DoneMask: txDone, Done: txDone, TotalShift: txTotalShift,
		// The 82599 allows a packet 40 descriptors less WTHRESH (DPDK's ixgbe_prep_pkts).
		MaxSegments: 38, MaxCutSegments: 38, MaxBuffer: 1 << 14, MinMSS: 64,
		KeepsContext: true, NeedsContext: checkContext,
		Describe: func(o Offloads) (Descriptor, uint64) { return describeAdvanced(o, checkContext) },
	}
	if checkContext {
		f.Data |= txCheckContext
	}
	return f
}

func describeAdvanced(o Offloads, needsContext bool) (context Descriptor, bits uint64) {
	total := o.Length
	context = Descriptor{uint64(o.L3) | uint64(max(o.L2, packet.EthernetLen))<<9 | uint64(o.TCI)<<16, txContext}
	if o.Tagged {
		bits |= txTag
	}
	if o.Protocol != 0 {
		bits |= txSum
	}
	if o.Protocol == packet.ProtocolTCP {
		context[1] |= contextTCP
	}
	if o.IPv4 {
		context[1] |= contextIPv4
	}
	if o.MSS != 0 {
		context[1] |= uint64(o.L4)<<40 | uint64(o.MSS)<<48
		if bits, total = bits|txCut, total-o.L2-o.L3-o.L4; o.IPv4 {
			bits |= txSumIP
		}
	}
	if bits == 0 && !needsContext {
		context = Descriptor{}
	}
	return context, bits | uint64(total)<<txTotalShift
}
