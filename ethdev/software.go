package ethdev

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// InSoftware is the work that a port is doing in place of its device. The result is
// the same, but each costs time for every received packet.
type InSoftware struct {
	Filter      bool // the device passes more than the Filter does
	LinkDown    bool // the link is set down, but the peer still sees it up
	Timestamps  bool // they tell when a burst was polled, not when a packet arrived
	PacketTypes bool
}

// InSoftware returns what the port is now doing in software.
func (p *Port) InSoftware() InSoftware {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.inSoftware()
}

func (p *Port) inSoftware() InSoftware {
	return InSoftware{
		Filter:      p.filterInexact,
		LinkDown:    p.setDown && !p.deviceDown,
		Timestamps:  p.config.Timestamps && !p.info.Timestamps,
		PacketTypes: p.config.PacketTypes && !p.info.PacketTypes,
	}
}

// finisher does a port's InSoftware to received packets. It never changes once it is published.
type finisher struct {
	InSoftware
	own                       uint64
	promiscuous, allMulticast bool
	addresses                 []uint64 // sorted
	vlans                     *[maxVLAN + 1]bool
}

const broadcastKey = 1<<48 - 1

func addressKey(mac []byte) uint64 {
	return uint64(binary.BigEndian.Uint16(mac))<<32 | uint64(binary.BigEndian.Uint32(mac[2:]))
}

// softwareHook returns nil if there is nothing to do.
func (p *Port) softwareHook() rxHook {
	f := &finisher{InSoftware: p.inSoftware(), own: addressKey(p.info.MAC[:]), promiscuous: p.filter.Promiscuous, allMulticast: p.filter.AllMulticast}
	if f.LinkDown = p.setDown && !p.info.Recorded; f.InSoftware == (InSoftware{}) { // even a device that is down may hold packets
		return nil
	}
	for _, mac := range slices.Concat(p.filter.Unicast, p.filter.Multicast) {
		f.addresses = append(f.addresses, addressKey(mac[:]))
	}
	slices.Sort(f.addresses)
	if len(p.filter.VLANs) > 0 {
		f.vlans = &[maxVLAN + 1]bool{0: true}
		for _, id := range p.filter.VLANs {
			f.vlans[id] = true
		}
	}
	return f.finish
}

func (f *finisher) finish(q *Queue, bufs []mbuf.Buf) int {
	if f.LinkDown {
		q.drop(RxLinkDown, bufs...)
		return 0
	}
	var now int64
	if f.Timestamps {
		now = time.Now().UnixNano()
	}
	n := 0
	for _, b := range bufs {
		if f.Filter && !f.passes(b) {
			q.drop(RxFilterDrop, b)
			continue
		}
		if f.Timestamps {
			b.SetTimestamp(now)
		}
		if f.PacketTypes {
			b.SetPacketType(packet.TypeOf(b))
		}
		bufs[n] = b
		n++
	}
	return n
}

func (f *finisher) passes(b mbuf.Buf) bool {
	const tagAt, tagEnd = 12, 16
	head := b.Bytes()
	if len(head) < tagEnd {
		var whole [tagEnd]byte
		head = whole[:]
		b.CopyTo(head, 0)
	}
	if f.vlans != nil {
		tag, held := b.VLAN()
		if !held {
			tag = mbuf.VLAN{TPID: binary.BigEndian.Uint16(head[tagAt:]), TCI: binary.BigEndian.Uint16(head[tagAt+2:])}
		}
		if packet.EtherType(tag.TPID) == packet.EtherTypeVLAN && !f.vlans[tag.TCI&maxVLAN] {
			return false
		}
	}
	to := addressKey(head)
	if f.promiscuous || to == f.own || to == broadcastKey || f.allMulticast && head[0]&1 != 0 {
		return true
	}
	_, listed := slices.BinarySearch(f.addresses, to)
	return listed
}
