package host

import (
	"testing"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

func TestBigTCP(t *testing.T) {
	const payload, size = 100_000, 1000
	for from, to := range map[string]string{"192.0.2.2": "198.51.100.2", "2001:db8::2": "2001:db8:1::2"} {
		r := newRig(t)
		r.steady(from, to)
		frame := packet.Ethernet(r.datagram(from, to))
		ip, start := frame.Payload(), packet.EthernetLen+packet.IPv6Len
		if frame.Type() == packet.EtherTypeIPv4 {
			ip[2], ip[3], ip[6], ip[9], start = 0, 0, 0x40, byte(packet.ProtocolTCP), packet.EthernetLen+packet.IPv4Len
			packet.IPv4(ip).FillChecksum()
		} else {
			ip[4], ip[5], ip[6] = 0, 0, byte(packet.ProtocolTCP)
		}
		frame = append(frame[:start], make([]byte, packet.TCPLen+payload)...)
		packet.TCP(frame[start:]).Encode(packet.TCPFields{})
		send := func() {
			b, _ := r.cache.Alloc()
			r.cache.Write(b, frame)
			b.SetUnfinishedChecksum(start, 16)
			b.SetSegmentSize(size)
			r.serve(r.Input(0, []mbuf.Buf{b})) // a port would split it on the way
			r.turn(r.now)
		}

		send()
		pieces, arrived := make([]mbuf.Buf, 2*payload/size), 0
		for _, b := range pieces[:r.hostRx[1].Receive(pieces)] {
			arrived += b.Len() - start - packet.TCPLen
			r.cache.Free(b)
		}
		if arrived != payload {
			t.Errorf("%d bytes reached %s; drops %v", arrived, to, r.drops())
		}

		r.links[1].mtu = size
		send()
		r.expect(0, 1, "too big")

		if r.inject(0, frame[:size]); r.drops()[dropBadHeader] != 1 {
			t.Errorf("a single frame without a length: drops %v", r.drops())
		}
	}
}
