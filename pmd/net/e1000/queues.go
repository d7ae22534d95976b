package e1000

import (
	"errors"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
)

// The thresholds of RXDCTL and TXDCTL: when to fetch descriptors, how many must be waiting, and
// how many to write back at once. The last is 1, as more would wait for an interrupt's timer,
// and 0 meets an erratum of the 82576's virtual function (DPDK's eth_igbvf_rx_init).
const (
	rxThresholds = 8 | 8<<8 | 1<<16
	txThresholds = 8 | 1<<8 | 1<<16
	// The 82574 is told that they count descriptors. Bit 22 must be set, and both transmit queues be alike.
	rxThresholds82574 = 32 | 4<<8 | 1<<16 | 1<<24
	txThresholds82574 = 31 | 1<<8 | 1<<16 | 1<<24 | 1<<22
)

var errQueueStuck = errors.New("a queue of the adapter does not respond")

// rxFormat has the status bits of Linux's igb_rx_checksum and E1000_RXDEXT_ERR_FRAME_ERR_MASK.
func (d *device) rxFormat(stripped bool) intel.RxFormat {
	const ignoreSums, fromSibling, badTransport, badIP = 1 << 2, 1 << 18, 1 << 29, 1 << 30
	format := intel.AdvancedRx{FrameErrors: 0x97 << 24, SumError: badTransport, Unsummed: badIP | ignoreSums, Stripped: stripped}
	if d.function.Info().ID.Device == virtualI350 { // igbvf_receive_skb
		format.Swapped = fromSibling
	}
	return format.Format()
}

// startRx places and enables a receive queue of any chip but the 82574, and reports whether it runs yet.
func (d *device) startRx(queue int) bool {
	block, mode := rxBlock(queue), uint32(srrctlAdvanced|d.BufferLen>>10)
	if len(d.Rx) > 1 || d.family == familyVirtual {
		mode |= srrctlDrop // or a full ring would hold up the others
	}
	d.Write32(block+queueSRRCTL, mode)
	return d.enable(&d.Rx[queue].Ring, block, rxThresholds)
}

func (d *device) startTx(queue int) bool {
	return d.enable(&d.Tx[queue].Ring, txBlock(queue), txThresholds)
}

func (d *device) enable(ring *intel.Ring, block int, thresholds uint32) bool {
	if !d.enabled(block) {
		ring.Place(d.Registers, block)
		d.Write32(block+intel.RingControl, thresholds|intel.RingEnabled)
	}
	return d.enabled(block)
}

func (d *device) enabled(block int) bool {
	return d.Read32(block+intel.RingControl)&intel.RingEnabled != 0
}

// disableFirstQueues is needed after a reset too, which leaves them enabled.
func (d *device) disableFirstQueues() error {
	d.Write32(rxBlock(0)+intel.RingControl, 0)
	d.Write32(txBlock(0)+intel.RingControl, 0)
	if !d.until(func() bool { return !d.enabled(rxBlock(0)) && !d.enabled(txBlock(0)) }) {
		return errQueueStuck
	}
	return nil
}

func (d *device) startQueues() error {
	for i := range d.Tx {
		if !d.until(func() bool { return d.startTx(i) }) {
			return errQueueStuck
		}
	}
	for i, r := range d.Rx {
		if !d.until(func() bool { return d.startRx(i) }) {
			return errQueueStuck
		}
		r.Start()
	}
	return nil
}

// layout82574 describes extended receive descriptors, and transmit descriptors that are of the
// legacy kind unless they need an offload.
func (d *device) layout82574() intel.Layout {
	const end, addFCS, report, done = 1 << 24, 1 << 25, 1 << 27, 1 << 32
	layout := intel.Layout{Rx: d.rxFormat(false), BufferLen: 2048, Tx: intel.TxFormat{
		Data: addFCS, End: end, Report: report, DoneMask: done, Done: done, Describe: describe82574,
		// One buffer must fit the transmit FIFO.
		MaxSegments: 38, MaxCutSegments: 38, MaxBuffer: 1 << 14, MinMSS: 64,
		// Linux's e1000e cuts only at 1 Gb/s, and only if some payload follows the headers in their buffer.
		CanCut: func(b mbuf.Buf, o intel.Offloads) bool {
			return len(b.Bytes()) >= o.L2+o.L3+o.L4+4 && d.gigabit.Load()
		},
	}}
	if d.setup.Pool.DataRoom() < layout.BufferLen {
		layout.BufferLen = 1024
	}
	// It inserts tags only while it also strips them, and its two queues share one context.
	if d.info.Offloads &^= mbuf.OffloadVLAN; d.setup.TxQueues > 1 {
		d.info.Offloads = 0
	}
	return layout
}

// describe82574 gives the offsets of the checksums, as Linux's e1000_tso and e1000_tx_csum do.
func describe82574(o intel.Offloads) (context intel.Descriptor, bits uint64) {
	const data, isTCP, isIPv4, cut, extended, sumIP, sum = 1 << 20, 1 << 24, 1 << 25, 1 << 26, 1 << 29, 1 << 40, 1 << 41
	const ipSumAt, udpSumAt, tcpSumAt = 10, 6, 16
	if o.Protocol == 0 {
		return context, 0
	}
	ip, transport, field := uint64(o.L2), uint64(o.L2+o.L3), uint64(udpSumAt)
	if context[1], bits = extended, extended|data|sum; o.Protocol == packet.ProtocolTCP {
		context[1], field = extended|isTCP, tcpSumAt
	}
	context[0] = transport<<32 | (transport+field)<<40
	if o.MSS == 0 {
		return context, bits
	}
	headers := transport + uint64(o.L4)
	context[0] |= ip | (ip+ipSumAt)<<8
	context[1] |= cut | (uint64(o.Length) - headers) | headers<<40 | uint64(o.MSS)<<48
	if o.IPv4 {
		context[0], context[1], bits = context[0]|(transport-1)<<16, context[1]|isIPv4, bits|sumIP
	}
	return context, bits | cut
}
