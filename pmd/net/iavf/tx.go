package iavf

import (
	"math"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
)

// The second word of a transmit descriptor, from Linux's iavf_type.h.
const (
	txTypeMask, txContext, txDone = 15, 1, 15

	txEnd         = 1 << 4 // EOP
	txReport      = 1 << 5 // RS
	txAddFCS      = 1 << 6 // ICRC
	txTag         = 1 << 7 // IL2TAG1
	txIPv6        = 1 << 9
	txIPv4        = 2 << 9
	txIPv4WithSum = 3 << 9
	txTCP, txUDP  = 1 << 12, 3 << 12

	txL2Shift, txL3Shift, txL4Shift, txLengthShift, txTagShift = 16, 23, 30, 34, 48

	contextCut, contextTag               = 1 << 4, 1 << 6 // TSO and IL2TAG2
	contextPayloadShift, contextMSSShift = 30, 50
	contextTagShift                      = 32 // in the first word
)

// The adapter takes a driver that exceeds these for a malicious one, and stops the queue.
// They are those of DPDK's iavf_prep_pkts and Linux's iavf_chk_linearize.
const (
	maxFrameBuffers = 8
	maxBufferLen    = 1<<14 - 1
	minMSS, maxMSS  = 256, 9668
)

const customerTPID = uint16(packet.EtherTypeVLAN)

func (d *device) txFormat() intel.TxFormat {
	return intel.TxFormat{
		Data: txAddFCS, End: txEnd, Report: txReport, DoneMask: txTypeMask, Done: txDone, LengthShift: txLengthShift, TotalShift: txLengthShift,
		MaxSegments: maxFrameBuffers, MaxCutSegments: intel.MinDepth - 2, MaxBuffer: maxBufferLen, MinMSS: minMSS,
		CanCut: canCut, CanTag: func() bool { return d.tagPlace.Load() != 0 }, Describe: d.describe,
	}
}

// canCut reports whether each frame would come from few enough buffers. The headers, which
// are all in the first, count as one of their own.
func canCut(b mbuf.Buf, o intel.Offloads) bool {
	at, buffers := -(o.L2 + o.L3 + o.L4), 1 // in the payload, and of the frame there
	for segment := range b.Segments() {
		end := at + len(segment)
		if len(segment) > 0 && end > 0 {
			if buffers++; buffers > maxFrameBuffers {
				return false
			} else if end%o.MSS == 0 {
				buffers = 1
			} else if end/o.MSS != max(at, 0)/o.MSS {
				buffers = 2
			}
		}
		at = end
	}
	return o.MSS <= maxMSS && o.Length-o.L2 <= math.MaxUint16
}

func (d *device) describe(o intel.Offloads) (context intel.Descriptor, bits uint64) {
	if o.Tagged && d.tagPlace.Load() == vlanInTag2 {
		context = intel.Descriptor{uint64(o.TCI) << contextTagShift, txContext | contextTag}
	} else if o.Tagged {
		bits = txTag | uint64(o.TCI)<<txTagShift
	}
	if o.Protocol == 0 {
		return context, bits
	}
	network, transport := uint64(txIPv6), uint64(txTCP)
	if o.IPv4 && o.MSS != 0 {
		network = txIPv4WithSum
	} else if o.IPv4 {
		network = txIPv4
	}
	if o.Protocol == packet.ProtocolUDP {
		transport = txUDP
	}
	if o.MSS != 0 {
		context[1] |= txContext | contextCut | uint64(o.Length-o.L2-o.L3-o.L4)<<contextPayloadShift | uint64(o.MSS)<<contextMSSShift
	}
	return context, bits | network | transport | uint64(o.L2/2)<<txL2Shift | uint64(o.L3/4)<<txL3Shift | uint64(o.L4/4)<<txL4Shift
}
