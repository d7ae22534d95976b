package host

import (
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// A plain packet with any one byte of its headers changed must fare as it would
// without the loops of plain.go.
func TestPlainPacketsFareAsOthersDo(t *testing.T) {
	r := newRig(t)
	r.steady("192.0.2.2", "198.51.100.2")()
	outcome := func(frame []byte, change func(mbuf.Buf), plain bool) (sent [2][]packet.Ethernet, _ drops) {
		r.host.fragments.Clear(r.cache)
		r.zeroDrops()
		r.errors, r.tooBigErrors, r.local.n, r.transit.n = budget{}, budget{}, 0, 0
		b := pooltest.Packet(t, r.cache, frame)
		if change(b); plain {
			r.classifyBurst(0, []mbuf.Buf{b})
		} else {
			clear(r.gateways)
			r.classify(0, b)
		}
		r.serveClassified()
		r.turn(r.now)
		for port := range sent {
			sent[port] = r.sent(port)
			for _, frame := range sent[port] {
				if ip := packet.IPv4(frame.Payload()); port == 0 { // errors are numbered
					ip.SetID(0)
					ip.SetChecksum(0)
				}
			}
		}
		return sent, r.drops()
	}
	compare := func(frame []byte, change func(mbuf.Buf)) {
		t.Helper()
		want, wantDrops := outcome(frame, change, false)
		if got, drops := outcome(frame, change, true); !reflect.DeepEqual(got, want) || drops != wantDrops {
			t.Fatalf("%x: sent %x with drops %v, want %x with %v", frame, got, drops, want, wantDrops)
		}
	}
	unchanged := func(mbuf.Buf) {}
	for _, ends := range [][2]string{{"192.0.2.2", "203.0.113.2"}, {"168.254.0.1", "203.0.113.2"}, {"192.0.2.2", "192.0.2.1"}} {
		original := r.datagram(ends[0], ends[1])
		for at := range len(plainHeaders{}) {
			for value := range 256 {
				if ends[1] == "192.0.2.1" && at == len(plainHeaders{})-1 && value != 255 {
					continue // only the first packet for a neighbour has it asked for
				}
				frame := slices.Clone(original)
				frame[at] = byte(value)
				compare(frame, unchanged)
				mendChecksums(frame)
				compare(frame, unchanged)
			}
		}
	}
	frame := r.datagram("192.0.2.2", "203.0.113.2")
	compare(frame, func(b mbuf.Buf) { b.SetVLAN(mbuf.VLAN{}) })
	compare(frame, func(b mbuf.Buf) { b.Chain(pooltest.Packet(t, r.cache, []byte("padding"))) })
	compare(frame[:len(plainHeaders{})-1], unchanged)
	r.links[1].mtu = len(frame) - packet.EthernetLen - 1
	compare(frame, unchanged)
}

func TestPlainPacketsFollowTheirGateway(t *testing.T) {
	r := newRig(t)
	r.steady("192.0.2.2", "198.51.100.2")
	frame := r.datagram("192.0.2.2", "203.0.113.2")
	for _, mac := range []packet.MAC{hostMAC, {2, 0, 0, 0, 0, 10}} {
		r.answer("198.51.100.2", mac)
		for range 3 {
			if r.inject(0, frame); r.expect(1, 1, "the packet")[0].Destination() != mac {
				t.Errorf("a packet did not go to %v", mac)
			}
		}
	}
	r.pass(reachableTime)
	r.expect(1, 1, "a check of the gateway, which is in use")
	for range maxRequests {
		r.pass(retryTime)
	}
	r.sent(1)
	if r.inject(0, frame); r.expect(1, 1, "a request")[0].Type() != packet.EtherTypeARP {
		t.Error("a packet went to a gateway that is gone")
	}
}

func TestPlainPacketsTellNeighboursApart(t *testing.T) {
	r := newRigOf(t, Config{Router: true, Addresses: []Address{rigConfig.Addresses[0], {Link: 1, Prefix: netip.MustParsePrefix("10.0.0.1/8")}}})
	neighbours := []string{"10.1.0.2", "10.2.0.2"} // which share a place in recent
	for i, address := range neighbours {
		r.inject(0, r.datagram("192.0.2.2", address))
		r.answer(address, packet.MAC{2, byte(i)})
	}
	r.sent(1)
	for _, i := range []int{0, 0, 1, 1, 0, 1} {
		if r.inject(0, r.datagram("192.0.2.2", neighbours[i])); r.expect(1, 1, "the packet")[0].Destination() != (packet.MAC{2, byte(i)}) {
			t.Errorf("a packet for %s went to another", neighbours[i])
		}
	}
}
