package host

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// mendChecksums lets a changed frame past the router's first checks.
func mendChecksums(frame packet.Ethernet) {
	switch v4, v6 := packet.IPv4(frame.Payload()), packet.IPv6(frame.Payload()); {
	case frame.Type() == packet.EtherTypeIPv4:
		v4.FillChecksum()
	case v6.NextHeader() == packet.ProtocolICMPv6:
		packet.ICMP(v6.Payload()).FillChecksum(v6.Source(), v6.Destination())
	}
}

// checkSent takes what the router has sent, and returns how many frames that is.
func (r *rig) checkSent() (count int) {
	for port, l := range r.links {
		for _, frame := range r.sent(port) {
			sound := frame.Type() == packet.EtherTypeARP
			switch v4, v6 := packet.IPv4(frame.Payload()), packet.IPv6(frame.Payload()); frame.Type() {
			case packet.EtherTypeIPv4:
				sound = v4.Valid() && v4.ChecksumValid() && v4.TTL() > 0 && v4.TotalLen() == len(v4) && !martian(v4.Source()) && !martian(v4.Destination())
			case packet.EtherTypeIPv6:
				sound = v6.Valid() && v6.HopLimit() > 0 && packet.IPv6Len+v6.PayloadLen() == len(v6) && !martian(v6.Source())
			}
			if count++; !sound || frame.Source() != l.mac || len(frame.Payload()) > 1500 {
				r.t.Fatalf("port %d sent %x", port, []byte(frame))
			}
		}
	}
	return count
}

// FuzzPackets sends any frame to each port. Whatever leaves must be sound, no
// packet may vanish uncounted, and no buffer or neighbour may stay for ever.
func FuzzPackets(f *testing.F) {
	r := newRig(f)
	r.links[1].mtu = 576
	for _, c := range [][3]string{{"192.0.2.2", "198.51.100.2", "192.0.2.1"}, {"2001:db8::2", "2001:db8:1::2", "2001:db8::1"}} {
		from, to, own := netip.MustParseAddr(c[0]), netip.MustParseAddr(c[1]), netip.MustParseAddr(c[2])
		answer := packet.NeighbourMessage{SenderAddr: r.source(1, to), SenderMAC: r.links[1].mac, TargetAddr: to}.Answer(hostMAC).AppendFrame(nil)
		long := append(r.datagram(c[0], c[1]), make([]byte, 1024)...)
		if from.Is4() {
			packet.IPv4(long[packet.EthernetLen:]).SetTotalLen(uint16(len(long) - packet.EthernetLen))
		} else {
			packet.IPv6(long[packet.EthernetLen:]).SetPayloadLen(uint16(len(long) - packet.EthernetLen - packet.IPv6Len))
		}
		question := packet.NeighbourMessage{SenderAddr: from, SenderMAC: hostMAC, TargetAddr: own}.AppendFrame(nil)
		for _, frame := range [][]byte{r.datagram(c[0], c[1]), r.datagram(c[0], c[2]), r.datagram(c[0], "203.0.113.2"), long, question} {
			f.Add(frame, answer, true)
		}
	}
	f.Fuzz(func(t *testing.T, first, second []byte, mend bool) {
		r.t = t
		for port, data := range [][]byte{first, second} {
			frame := packet.Ethernet(slices.Clone(data[:min(len(data), 1514)]))
			if mend {
				mendChecksums(frame)
			}
			drops, held, fragments := r.drops(), r.host.neighbours.held, r.host.fragments.Buffers()
			r.serve(r.Input(port, []mbuf.Buf{pooltest.Packet(t, r.cache, frame)}))
			dropped := r.drops() != drops || r.host.fragments.Buffers() != fragments
			r.pass(errorInterval)
			_, discovery := packet.ParseNeighbourMessage(frame)
			if r.checkSent() == 0 && !dropped && r.host.neighbours.held == held && !discovery {
				t.Fatalf("%x vanished on port %d", []byte(frame), port)
			}
		}
		for range maxRequests + 2 {
			r.pass(reachableTime)
			r.checkSent()
		}
		if c, pool := &r.host.neighbours, r.cache.Pool(); len(c.all)+len(r.known) != 0 || c.held != 0 || c.unresolved != 0 || pool.Available() != pool.Size() {
			t.Fatalf("%d neighbours (%d unresolved) and %d buffers (%d held) stay", len(c.all), c.unresolved, pool.Size()-pool.Available(), c.held)
		}
	})
}
