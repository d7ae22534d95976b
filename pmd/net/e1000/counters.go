package e1000

import (
	"math"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/common/intel"
)

// The counters have the names that ethtool gives them, where it does. Bytes include the FCS.
var (
	physicalCounters = []intel.Counter{
		{Name: "rx_crc_errors", At: 0x4000}, {Name: "rx_align_errors", At: 0x4004}, {Name: "rx_phy_errors", At: 0x400c},
		{Name: "rx_missed_errors", At: 0x4010}, {Name: "tx_aborted_errors", At: 0x4018}, {Name: "tx_window_errors", At: 0x4020},
		{Name: "collisions", At: 0x4028}, {Name: "rx_packets", At: 0x4074}, {Name: "rx_broadcast", At: 0x4078},
		{Name: "rx_multicast", At: 0x407c}, {Name: "tx_packets", At: 0x4080}, {Name: "rx_bytes", At: 0x4088, Bits: 64},
		{Name: "tx_bytes", At: 0x4090, Bits: 64}, {Name: "rx_no_buffer_count", At: 0x40a0}, {Name: "rx_short_length_errors", At: 0x40a4},
		{Name: "rx_long_length_errors", At: 0x40ac}, {Name: "tx_multicast", At: 0x40f0}, {Name: "tx_broadcast", At: 0x40f4},
		{Name: "tx_tcp_seg_good", At: 0x40f8},
	}
	virtualCounters = []intel.Counter{
		{Name: "rx_packets", At: 0xf10}, {Name: "tx_packets", At: 0xf14}, {Name: "rx_bytes", At: 0xf18}, {Name: "tx_bytes", At: 0xf34},
		{Name: "rx_multicast", At: 0xf3c}, {Name: "rx_loopback_packets", At: 0xf40}, {Name: "tx_loopback_packets", At: 0xf44},
	}
)

// count follows Linux's igb_update_stats.
func (p *physical) count() {
	p.counters.Update(p.Registers)
	for i := 0; i < len(p.Rx) && p.family != family82574; i++ {
		if drops := p.Read32(regRQDPC + queueStride*i); drops != 0 && drops != math.MaxUint32 {
			if p.queueDrops += uint64(drops); p.family == familyI210 { // the others clear it when it is read
				p.Write32(regRQDPC+queueStride*i, 0)
			}
		}
	}
}

func (p *physical) Counters() map[string]uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count()
	totals := p.counters.Totals()
	totals["rx_queue_drops"] = p.queueDrops
	return totals
}

func (p *physical) Drops() map[ethdev.DropReason]uint64 {
	c := p.Counters()
	return map[ethdev.DropReason]uint64{
		ethdev.RxMissed:  c["rx_missed_errors"] + c["rx_queue_drops"],
		ethdev.RxError:   c["rx_crc_errors"] + c["rx_align_errors"] + c["rx_phy_errors"] + c["rx_short_length_errors"],
		ethdev.RxTooLong: c["rx_long_length_errors"],
	}
}

func (v *virtual) Counters() map[string]uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.counters.Update(v.Registers)
	return v.counters.Totals()
}
