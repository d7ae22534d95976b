package ethdevtest

import (
	"cmp"
	"slices"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// offloadCase is a packet that is sent with work still to do.
type offloadCase struct {
	name        string
	protocol    packet.Protocol
	ipv6        bool
	routed      bool // by an IPv6 routing header
	payload     int
	unfinished  bool
	segmentSize int
	jumbo       bool // a length that does not fit IPv6's header goes in an option
	tunnel      tunnel
	tags        []packet.EtherType // in the bytes
	vlan        mbuf.VLAN          // held; none if zero
}

var offloadCases = []offloadCase{
	{name: "UDP checksum", protocol: packet.ProtocolUDP, payload: 101, unfinished: true},
	{name: "TCP checksum", protocol: packet.ProtocolTCP, payload: 1000, unfinished: true},
	{name: "segmentation", protocol: packet.ProtocolTCP, payload: 9501, unfinished: true, segmentSize: 1000},
	{name: "802.1Q tag", protocol: packet.ProtocolUDP, payload: 80, vlan: mbuf.VLAN{TPID: 0x8100, TCI: 0xa00b}},
	{name: "tag of VLAN 0", protocol: packet.ProtocolUDP, payload: 80, vlan: mbuf.VLAN{TPID: 0x8100}},
	{name: "802.1ad tag", protocol: packet.ProtocolUDP, payload: 80, vlan: mbuf.VLAN{TPID: 0x88a8, TCI: 7}},
	{name: "all offloads", protocol: packet.ProtocolTCP, payload: 2500, unfinished: true, segmentSize: 1000, vlan: mbuf.VLAN{TPID: 0x8100, TCI: 5}},
}

// linuxTraffic returns every kind of packet that Linux leaves unfinished, in
// every wrapping. Those of over 64 KiB have that segment size.
func linuxTraffic(bigSegmentSize int) (cases []offloadCase) {
	wrappings := []offloadCase{
		{name: "plain"},
		{name: "802.1Q", tags: []packet.EtherType{packet.EtherTypeVLAN}},
		{name: "802.1ad", tags: []packet.EtherType{packet.EtherTypeQinQ, packet.EtherTypeVLAN}},
		{name: "0x9100", tags: []packet.EtherType{packet.EtherTypeOldQinQ, packet.EtherTypeVLAN}},
		{name: "held 0x9100", vlan: mbuf.VLAN{TPID: 0x9100, TCI: 3}},
		{name: "routing header", routed: true},
	}
	for _, u := range tunnels {
		wrappings = append(wrappings, offloadCase{name: u.name, tunnel: u})
	}
	for _, c := range wrappings {
		add := func(name string, protocol packet.Protocol, payload, segmentSize int) {
			c := c
			c.name += ", " + name + map[bool]string{false: " over IPv4", true: " over IPv6"}[c.ipv6]
			c.protocol, c.payload, c.segmentSize, c.unfinished = protocol, payload, segmentSize, true
			cases = append(cases, c)
		}
		for _, c.ipv6 = range []bool{false, true} {
			if c.routed && !c.ipv6 {
				continue
			}
			add("TCP", packet.ProtocolTCP, 333, 0)
			add("UDP", packet.ProtocolUDP, 333, 0)
			add("large TCP", packet.ProtocolTCP, 2501, 1000)
			if c.tunnel.name != "" {
				continue
			}
			add("SCTP", packet.ProtocolSCTP, 332, 0)
			add("BIG TCP", packet.ProtocolTCP, bigPayload, bigSegmentSize)
			if c.jumbo = c.ipv6 && !c.routed; c.jumbo {
				add("jumbo BIG TCP", packet.ProtocolTCP, bigPayload, bigSegmentSize)
			}
		}
	}
	return cases
}

const bigPayload = 66001

// build returns the packet to send, and the frames that it is on a wire.
func (c offloadCase) build(r *rig, p path) (b mbuf.Buf, want [][]byte) {
	payload := make([]byte, c.payload)
	fill(payload, c.payload)
	for part := range slices.Chunk(payload, cmp.Or(c.segmentSize, c.payload)) {
		frame, _ := c.frame(p, len(want), part)
		if c.vlan.TPID != 0 {
			frame = slices.Insert(frame, 12, words(int(c.vlan.TPID), int(c.vlan.TCI))...)
		}
		want = append(want, frame)
	}
	frame, start := c.frame(p, 0, payload)
	offset := checksumOffsets[c.protocol]
	if c.unfinished { // a tunnel's checksum stays as it will be right
		copy(frame[start+offset:], c.seed(len(frame)-start))
	}
	if b = r.packet(frame); c.unfinished {
		b.SetUnfinishedChecksum(start, offset)
	}
	b.SetSegmentSize(uint16(c.segmentSize))
	if c.vlan.TPID != 0 {
		b.SetVLAN(c.vlan)
	}
	return b, want
}

// onWire does whatever a received packet still needs, and frees it.
func (r *rig) onWire(b mbuf.Buf) (frames [][]byte) {
	b, ok := r.cache.MakeWritable(b)
	parts := []mbuf.Buf{b}
	if b.SegmentSize() != 0 {
		parts = make([]mbuf.Buf, packet.SegmentCount(b))
		ok = ok && len(parts) > 0 && packet.Segment(r.cache, b, parts) == len(parts)
		r.cache.Free(b)
	}
	for _, part := range parts {
		if ok = ok && packet.FinishChecksum(part); ok {
			part, ok = packet.InsertVLAN(r.cache, part)
			frames = append(frames, pooltest.Bytes(part))
		}
		r.cache.Free(part)
	}
	if !ok {
		r.Fatal("a packet arrived with pending offloads that do not fit it")
	}
	return frames
}

// checkOffloads accepts finished frames, or pending work that leads to the same.
func checkOffloads(r *rig) {
	const headers, jumboMTU = 200, 9000
	r.open(1)
	for _, e := range r.ends { // so that BIG TCP is few enough frames for a lossy link
		if info := e.Info(); r.Window != 0 && info.MTU < jumboMTU && info.MaxMTU >= jumboMTU {
			defer r.setMTU(e, info.MTU)
			r.setMTU(e, jumboMTU)
		}
	}
	r.waitLinks()
	room := make([]mbuf.Buf, 32)
	var current string
	defer func() {
		if r.Failed() {
			r.Logf("the last case was: %s", current)
		}
	}()
	for _, p := range r.paths {
		bigSegmentSize := min(p.from.Info().MTU, p.to.Info().MTU, jumboMTU) - headers
		for _, c := range slices.Concat(offloadCases, linuxTraffic(bigSegmentSize)) {
			if current = c.name; c.segmentSize != 0 && c.payload > c.segmentSize*r.window() {
				r.Logf("%s: skipped, as the link's Window is too small for its frames", c.name)
				continue
			}
			b, want := c.build(r, p)
			waiting := []mbuf.Buf{b}
			var got [][]byte
			r.eventually(func() bool {
				waiting = waiting[p.from.tx[0].Send(waiting):]
				for _, b := range r.poll(p.to, 0, room) {
					got = append(got, r.onWire(b)...)
				}
				return len(got) >= len(want)
			})
			if len(got) != len(want) {
				r.Fatalf("%v: %d frames arrived, want %d\n%s", p, len(got), len(want), r.state())
			}
			for i := range want {
				r.compare(p, got[i], want[i])
			}
		}
	}
}
