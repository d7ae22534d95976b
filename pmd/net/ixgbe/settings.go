package ixgbe

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
)

const (
	regMaxFrs    = 0x04268
	regFCtrl     = 0x05080
	allMulticast = 1 << 8
	allUnicast   = 1 << 9
	broadcast    = 1 << 10
	regVLNCtrl   = 0x05088
	vlanFilter   = 1 << 30
	regMCSTCtrl  = 0x05090
	groupFilter  = 1 << 2
	regMTA       = 0x05200
	regVFTA      = 0x0a000
	regMRQC      = 0x05818
	regRETA      = 0x05c00
	regRSSKey    = 0x05c80

	addresses = 128
)

// addressAt returns the place of an entry of the address table, as Linux has it.
func addressAt(entry int) int {
	if entry < 16 {
		return 0x05400 + 8*entry
	}
	return 0x0a200 + 8*entry
}

func (d *device) SetMTU(mtu int) error {
	return d.configure(func() error { d.writeMTU(mtu); return nil })
}

func (d *device) writeMTU(mtu int) {
	d.info.MTU = mtu
	d.regs.Write32(regMaxFrs, uint32(max(mtu, defaultMTU)+ethdev.FrameOverhead+fcsLen)<<16)
}

func (d *device) SetMAC(mac packet.MAC) error {
	return d.configure(func() error {
		d.info.MAC = mac
		intel.WriteAddress(d.regs, addressAt(0), mac, 0)
		return nil
	})
}

func (d *device) SetFilter(f ethdev.Filter) (exact bool, err error) {
	err = d.configure(func() error { d.writeFilter(f); return nil })
	// Groups are told apart only by a hash.
	return f.Promiscuous || len(f.Unicast) < addresses && (f.AllMulticast || len(f.Multicast) == 0), err
}

func (d *device) writeFilter(f ethdev.Filter) {
	passes, unicast := uint32(broadcast), f.Unicast
	if f.Promiscuous || f.AllMulticast {
		passes |= allMulticast
	}
	if f.Promiscuous || len(unicast) >= addresses {
		passes, unicast = passes|allUnicast, nil
	}
	// Let everything in while the tables change, so that no wanted frame is lost.
	d.update(regFCtrl, 0, allMulticast|allUnicast|broadcast)
	for i := range max(len(unicast), d.unicast) {
		var mac packet.MAC
		if i < len(unicast) {
			mac = unicast[i]
		}
		intel.WriteAddress(d.regs, addressAt(1+i), mac, 0)
	}
	d.unicast = len(unicast)
	if passes&allMulticast == 0 {
		intel.WriteMulticast(d.regs, regMTA, f.Multicast)
		d.regs.Write32(regMCSTCtrl, groupFilter)
	}
	if len(f.VLANs) > 0 {
		intel.WriteBits(d.regs, regVFTA, f.VLANs)
		d.update(regVLNCtrl, 0, vlanFilter)
	} else {
		d.update(regVLNCtrl, vlanFilter, 0)
	}
	d.update(regFCtrl, allMulticast|allUnicast, passes)
}

func (d *device) RSS() ethdev.RSS { return d.rss }

func (d *device) SetRSS(rss ethdev.RSS) error {
	return d.configure(func() error { d.writeRSS(rss); return nil })
}

func (d *device) writeRSS(rss ethdev.RSS) {
	const rssOnly = 1
	d.rss = rss
	d.regs.Write32(regMRQC, intel.WriteRSS(d.regs, regRSSKey, regRETA, rss)|rssOnly)
}

// The byte counters include the FCS.
var counters = []intel.Counter{
	{Name: "rx_good_packets", At: 0x4074}, {Name: "rx_good_bytes", At: 0x4088, Bits: 36},
	{Name: "tx_good_packets", At: 0x4080}, {Name: "tx_good_bytes", At: 0x4090, Bits: 36},
	{Name: "rx_broadcast_packets", At: 0x4078}, {Name: "rx_multicast_packets", At: 0x407c},
	{Name: "tx_broadcast_packets", At: 0x40f4}, {Name: "tx_multicast_packets", At: 0x40f0},
	{Name: "rx_missed_packets", At: 0x3fa0},
	{Name: "rx_no_descriptor_packets", At: 0x1430}, // every queue counts in the first set, unless it is mapped to another
	{Name: "rx_crc_errors", At: 0x4000}, {Name: "rx_illegal_byte_errors", At: 0x4004}, {Name: "rx_length_errors", At: 0x4040},
	{Name: "rx_undersize_errors", At: 0x40a4}, {Name: "rx_fragment_errors", At: 0x40a8},
	{Name: "rx_oversize_errors", At: 0x40ac}, {Name: "rx_jabber_errors", At: 0x40b0},
	{Name: "mac_local_faults", At: 0x4034}, {Name: "mac_remote_faults", At: 0x4038},
}

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	c := d.Counters()
	return map[ethdev.DropReason]uint64{
		ethdev.RxMissed:  c["rx_missed_packets"] + c["rx_no_descriptor_packets"],
		ethdev.RxError:   c["rx_crc_errors"] + c["rx_length_errors"] + c["rx_undersize_errors"] + c["rx_fragment_errors"],
		ethdev.RxTooLong: c["rx_oversize_errors"] + c["rx_jabber_errors"],
	}
}
