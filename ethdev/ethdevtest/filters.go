package ethdevtest

import (
	"bytes"
	"slices"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// This file checks which frames a port receives, and what it says about them.

var broadcast = packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// addressed returns a frame for an address, with a tag for each pair of a type and an id.
func (p path) addressed(to packet.MAC, tags ...int) []byte {
	frame := p.frame(0, minFrame)
	return slices.Concat(to[:], frame[6:12], words(tags...), frame[12:])
}

// addressList returns n addresses that start with that byte.
func addressList(first byte, n int) (list []packet.MAC) {
	for i := range n {
		list = append(list, packet.MAC{first, 0x67, 0x70, 1, byte(i >> 8), byte(i)})
	}
	return list
}

func checkFilters(r *rig) {
	const tag, serviceTag, many = 0x8100, 0x88a8, 300 // more than a NIC's table holds
	hosts, groups := addressList(2, many+1), addressList(3, many+1)
	r.open(1)
	for _, p := range r.paths {
		own := p.to.MAC()
		frames := map[byte][]byte{
			'o': p.addressed(own), 'b': p.addressed(broadcast),
			'u': p.addressed(hosts[0]), 'U': p.addressed(hosts[many]), 'm': p.addressed(groups[0]), 'M': p.addressed(groups[many]),
			'0': p.addressed(own, tag, 0xa000), '5': p.addressed(own, tag, 0xa005), '6': p.addressed(own, tag, 6), 's': p.addressed(own, serviceTag, 6),
		}
		const all = "obuUmM056s"
		for _, c := range []struct {
			filter ethdev.Filter
			passes string
		}{
			{ethdev.Filter{AllMulticast: true}, "obmM056s"},
			{ethdev.Filter{}, "ob056s"},
			{ethdev.Filter{Unicast: hosts[:2], Multicast: groups[:2]}, "obum056s"},
			{ethdev.Filter{Unicast: hosts[:many], Multicast: groups[:many]}, "obum056s"},
			{ethdev.Filter{Unicast: hosts[many:], VLANs: []uint16{5}}, "obU05s"},
			{ethdev.Filter{Promiscuous: true, VLANs: []uint16{6}}, "obuUmM06s"},
			{ethdev.Filter{Promiscuous: true}, all},
		} {
			r.must(p.to.SetFilter(c.filter))
			r.waitLinks()
			var burst []mbuf.Buf
			for _, name := range []byte(all) {
				burst = append(burst, r.packet(frames[name]))
			}
			var got []byte
			r.through(p, burst, len(c.passes), func(b mbuf.Buf) {
				frame := pooltest.Bytes(b)
				if tag, stripped := b.VLAN(); stripped {
					frame = slices.Insert(frame, 12, words(int(tag.TPID), int(tag.TCI))...)
				}
				got = append(got, '?')
				for name, sent := range frames {
					if bytes.Equal(frame, sent) {
						got[len(got)-1] = name
					}
				}
			})
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values([]byte(c.passes)))) {
				r.Fatalf("%v: a filter that should pass the frames %q passed %q, with %+v in software", p, c.passes, got, p.to.InSoftware())
			}
		}
	}
}

// through sends a burst with a broadcast behind it, and calls each for what arrives, until the broadcast
// and so many others have. On a bond, frames for different addresses may overtake each other.
func (r *rig) through(p path, burst []mbuf.Buf, want int, each func(mbuf.Buf)) {
	r.Helper()
	marker, marked := append(p.addressed(broadcast), 1), false
	burst = append(burst, r.packet(marker))
	if !r.eventually(func() bool {
		burst = burst[p.from.tx[0].Send(burst):]
		for _, b := range r.poll(p.to, 0, make([]mbuf.Buf, 1)) {
			if bytes.Equal(pooltest.Bytes(b), marker) {
				marked = true
			} else {
				each(b)
				want--
			}
			p.to.rxCache[0].Free(b)
		}
		return marked && want <= 0
	}) && !marked {
		r.Fatalf("%v: a broadcast does not arrive\n%s", p, r.state())
	}
}

func checkMetadata(r *rig) {
	const moreFragments, clockError = 0x20, time.Second
	r.config = ethdev.Config{Timestamps: true, PacketTypes: true}
	r.open(1)
	for _, p := range r.paths {
		build := func(c offloadCase) []byte {
			frame, _ := c.frame(p, 0, make([]byte, minFrame))
			return frame
		}
		tcp, udp := packet.ProtocolTCP, packet.ProtocolUDP
		fragment := build(offloadCase{protocol: udp})
		fragment[packet.EthernetLen+6] = moreFragments
		packet.IPv4(fragment[packet.EthernetLen:]).FillChecksum()
		for _, c := range []struct {
			frame []byte
			want  mbuf.PacketType
		}{
			{p.numbered(0), mbuf.TypeNotIP},
			{build(offloadCase{protocol: tcp}), mbuf.TypeIPv4 | mbuf.TypeTCP},
			{build(offloadCase{protocol: udp, ipv6: true}), mbuf.TypeIPv6 | mbuf.TypeUDP},
			{build(offloadCase{protocol: packet.ProtocolSCTP}), mbuf.TypeIPv4},
			{build(offloadCase{protocol: udp, tags: []packet.EtherType{packet.EtherTypeVLAN}}), mbuf.TypeIPv4 | mbuf.TypeUDP},
			{build(offloadCase{protocol: tcp, ipv6: true, routed: true}), mbuf.TypeIPv6 | mbuf.TypeTCP},
			{build(offloadCase{protocol: tcp, ipv6: true, tunnel: tunnels[0]}), mbuf.TypeIPv4 | mbuf.TypeUDP},
			{fragment, mbuf.TypeIPv4 | mbuf.TypeFragment},
		} {
			sent, arrivals := time.Now(), 0
			r.through(p, []mbuf.Buf{r.packet(c.frame)}, 1, func(b mbuf.Buf) {
				if arrivals++; b.PacketType() != c.want {
					r.Errorf("%v: a packet of type %v has type %v: %.64x", p, c.want, b.PacketType(), c.frame)
				}
				if at, ok := b.Timestamp(); !ok || at < sent.Add(-clockError).UnixNano() || at > time.Now().Add(clockError).UnixNano() {
					r.Errorf("%v: a packet sent at %d has the timestamp %d", p, sent.UnixNano(), at)
				}
			})
			if arrivals != 1 {
				r.Fatalf("%v: a packet of type %v arrived %d times", p, c.want, arrivals)
			}
		}
	}
}
