package host

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/packet"
)

// The host's own datagram is cut to the path's MTU. Sent back in, its fragments make it again.
func TestFragmentsFollowThePathMTUAndAreReassembled(t *testing.T) {
	for _, c := range []struct{ own, other string }{{"198.51.100.1", "198.51.100.2"}, {"2001:db8:1::1", "2001:db8:1::2"}} {
		r, payload := newRig(t), pooltest.Noise(1, 9000)
		own, other := netip.MustParseAddr(c.own), netip.MustParseAddr(c.other)
		send := func(n, mtu int) []packet.Ethernet {
			t.Helper()
			r.SendPayload(pooltest.Packet(t, r.cache, payload), Header{Source: own, Destination: other, Protocol: packet.ProtocolUDP})
			r.answer(c.other, hostMAC)
			frames := r.expect(1, n, "fragments")
			if longest := len(frames[n-2].Payload()); longest > mtu || longest <= mtu-8 || r.PathMTU(own, other) != mtu {
				t.Errorf("a fragment of %d bytes and a path MTU of %d, want %d", longest, r.PathMTU(own, other), mtu)
			}
			return frames
		}
		r.links[1].mtu = 1500
		first := send(1+7, 1500)[1] // after the request
		report := func(mtu int) {
			r.inject(1, packet.ICMPError{Problem: packet.TooBig, Source: other, MTU: mtu}.AppendFrame(nil, first))
		}
		report(1280)
		report(1400)
		frames := send(8, 1280)

		var kept [][]byte
		r.kept = &kept
		for _, frame := range slices.Backward(frames) {
			frame.SwapAddresses()
			if ip := frame.Payload(); own.Is4() {
				packet.IPv4(ip).SetSource(other)
				packet.IPv4(ip).SetDestination(own)
			} else {
				packet.IPv6(ip).SetSource(other)
				packet.IPv6(ip).SetDestination(own)
			}
			r.inject(1, frame)
		}
		if len(kept) != 1 || !bytes.HasSuffix(kept[0], payload) {
			t.Errorf("%d datagrams came back whole; drops %v", len(kept), r.drops())
		}

		if report(68); r.PathMTU(own, other) < leastMTU4 {
			t.Errorf("a path MTU of %d was believed", r.PathMTU(own, other))
		}
		if r.pass(pathLifetime); r.PathMTU(own, other) != 1500 {
			t.Errorf("a path MTU of %d stays", r.PathMTU(own, other))
		}
	}
}

func TestAHostForwardsNothing(t *testing.T) {
	config := rigConfig
	config.Router = false
	r := newRigOf(t, config)
	if r.inject(0, r.datagram("192.0.2.2", "198.51.100.2")); r.drops() != (drops{dropOtherHost: 1}) {
		t.Errorf("drops %v", r.drops())
	}
	r.expect(1, 0, "forwarded")
}

func TestResolveAsksOnce(t *testing.T) {
	r, far := newRig(t), netip.MustParseAddr("203.0.113.9")
	for range 2 {
		if _, _, ok := r.Resolve(netip.Addr{}, far); ok {
			t.Fatal("it was known")
		}
	}
	r.answer("198.51.100.2", hostMAC)
	r.expect(1, 1, "the request")
	if link, mac, ok := r.Resolve(netip.Addr{}, far); link != 1 || mac != hostMAC || !ok {
		t.Errorf("got %d, %v, %v", link, mac, ok)
	}
}
