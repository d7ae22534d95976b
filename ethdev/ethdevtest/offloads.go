package ethdevtest

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/gopmd/gopmd/internal/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	transportAt = packet.EthernetLen + 20
	tcpLen      = 20
	udpLen      = 8
	// Where the checksum is in each header.
	tcpChecksumAt = 16
	udpChecksumAt = 6
)

var sourceIP, destinationIP = netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")

// offloadCase is a packet that is sent with work still to do.
type offloadCase struct {
	name        string
	protocol    packet.Protocol
	payload     int
	unfinished  bool
	segmentSize int
	vlan        mbuf.VLAN // none if zero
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

// frame builds, finished but untagged, the index'th frame of a packet.
func (c offloadCase) frame(p path, index int, payload []byte) []byte {
	headerLen := udpLen
	if c.protocol == packet.ProtocolTCP {
		headerLen = tcpLen
	}
	frame := append(make([]byte, transportAt+headerLen), payload...)
	packet.Ethernet(frame).Encode(p.header(packet.EtherTypeIPv4))
	packet.IPv4(frame[packet.EthernetLen:]).Encode(packet.IPv4Fields{
		Source: sourceIP, Destination: destinationIP, Protocol: c.protocol, TTL: 64, ID: uint16(100 + index), DontFragment: true,
	})
	if c.protocol == packet.ProtocolTCP {
		tcp := packet.TCP(frame[transportAt:])
		tcp.Encode(packet.TCPFields{SourcePort: 9, DestinationPort: 9, Sequence: uint32(index * c.segmentSize), Ack: 1, Flags: packet.TCPAck, Window: 1000})
		tcp.FillChecksum(sourceIP, destinationIP)
	} else {
		udp := packet.UDP(frame[transportAt:])
		udp.Encode(packet.UDPFields{SourcePort: 9, DestinationPort: 9})
		udp.FillChecksum(sourceIP, destinationIP)
	}
	return frame
}

// build returns the packet to send, and the frames that it is on a wire.
func (c offloadCase) build(r *rig, p path) (b mbuf.Buf, want [][]byte) {
	payload := make([]byte, c.payload)
	fill(payload, c.payload)
	size := c.segmentSize
	if size == 0 {
		size = c.payload
	}
	for part := range slices.Chunk(payload, size) {
		frame := c.frame(p, len(want), part)
		if c.vlan.TPID != 0 {
			frame = slices.Insert(frame, 12, byte(c.vlan.TPID>>8), byte(c.vlan.TPID), byte(c.vlan.TCI>>8), byte(c.vlan.TCI))
		}
		want = append(want, frame)
	}
	b = r.packet(c.frame(p, 0, payload))
	if c.unfinished {
		at := udpChecksumAt
		if c.protocol == packet.ProtocolTCP {
			at = tcpChecksumAt
		}
		binary.BigEndian.PutUint16(b.Bytes()[transportAt+at:], packet.PseudoHeaderSum(sourceIP, destinationIP, c.protocol, b.Len()-transportAt))
		b.SetUnfinishedChecksum(transportAt, at)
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
	r.open(1)
	room := make([]mbuf.Buf, 32)
	var current string
	defer func() {
		if r.Failed() {
			r.Logf("the last case was: %s", current)
		}
	}()
	for _, p := range r.paths {
		for _, c := range offloadCases {
			current = c.name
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
