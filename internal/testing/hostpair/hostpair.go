// Package hostpair joins two hosts of package ip/host by a wire that a test turns by hand.
package hostpair

import (
	"context"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

// The hosts' addresses, in IPv4 and then IPv6.
var (
	A = [2]netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}
	B = [2]netip.Addr{netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8::2")}
)

// Pair is two routers with one link each, in one runtime.
type Pair struct {
	Runtime *eal.Runtime
	A, B    *host.Host
	Elapsed atomic.Int64 // the time, which only the test moves
	t       testing.TB
	seen    map[string]uint64
}

// New returns a pair that is closed when the test ends, which fails if a buffer has leaked.
func New(t testing.TB) *Pair {
	p := &Pair{t: t, seen: map[string]uint64{}}
	clock := func() time.Duration { return time.Hour + time.Duration(p.Elapsed.Load()) }
	p.Runtime = porttest.RuntimeWith(t, eal.Config{Clock: clock, Memory: hugepage.Config{Policy: hugepage.Never}})
	pool, err := mbuf.NewPool(p.Runtime.Memory(), mbuf.PoolConfig{})
	testenv.Must(t, err)
	a, b, err := ringnet.OpenPair(p.Runtime, ringnet.Options{}, ringnet.Options{}, ethdev.Config{Pool: pool, MTU: 1500})
	testenv.Must(t, err)
	open := func(port *ethdev.Port, own [2]netip.Addr) *host.Host {
		addresses := []host.Address{{Prefix: netip.PrefixFrom(own[0], 24)}, {Prefix: netip.PrefixFrom(own[1], 64)}}
		h, err := host.New(p.Runtime, []*ethdev.Port{port}, host.Config{Addresses: addresses, Router: true, Poll: true})
		testenv.Must(t, err)
		t.Cleanup(func() { testenv.Must(t, h.Close()) })
		return h
	}
	p.A, p.B = open(a, A), open(b, B)
	return p
}

// Run calls f on a worker, where it must not call Fatal, once the hosts know each other.
func (p *Pair) Run(f func(a, b *host.Worker)) {
	err := p.A.Run(context.Background(), func(a *host.Worker) error {
		b, err := p.B.Attach(a.EAL())
		if err != nil {
			return err
		}
		for range 3 {
			for i := range A {
				a.Resolve(A[i], B[i])
				b.Resolve(B[i], A[i])
			}
			b.Refuse(Cross(a, b))
			a.Refuse(Cross(b, a))
		}
		f(a, b)
		return nil
	})
	if err != nil {
		panic(err) // a fuzz target may not use p.t
	}
}

// Cross returns a burst of what one host has sent, as the other's local packets.
func Cross(from, to *host.Worker) []mbuf.Buf {
	from.Running()
	local, transit := to.Receive(0)
	to.Cache().Free(transit...)
	return local
}

// Take frees packets, and returns their bytes as a wire would have them.
func Take(w *host.Worker, bufs []mbuf.Buf) (frames [][]byte) {
	for _, b := range bufs {
		packet.FinishChecksum(b)
		frames = append(frames, pooltest.Bytes(b))
	}
	w.Cache().Free(bufs...)
	return frames
}

// Burst returns packets that seem to have come on the link.
func Burst(w *host.Worker, frames ...[]byte) (bufs []mbuf.Buf) {
	for _, frame := range frames {
		b, _ := w.Cache().Alloc()
		w.Cache().Write(b, frame)
		b.SetPort(0)
		bufs = append(bufs, b)
	}
	return bufs
}

// WantDrops requires that the drops since the last call be n of one reason, and no others.
func (p *Pair) WantDrops(what, reason string, n int) {
	p.t.Helper()
	for _, c := range p.Runtime.Counters() {
		got, want := c.Total()-p.seen[c.Name()], uint64(0)
		if c.Name() == reason {
			want, n = uint64(n), 0
		}
		if p.seen[c.Name()] = c.Total(); got != want {
			p.t.Errorf("%s: %d dropped as %s, want %d", what, got, c.Name(), want)
		}
	}
	if n != 0 {
		p.t.Errorf("%s: there is no reason %s", what, reason)
	}
}

// Datagram returns a frame with a UDP packet of so many bytes, whose TTL is 9.
func Datagram(from, to string, size int, tos uint8, dontFragment bool) []byte {
	source, destination := netip.MustParseAddr(from), netip.MustParseAddr(to)
	frame := packet.Ethernet(pooltest.Noise(size, packet.EthernetLen+size))
	ip := frame.Encode(packet.EthernetFields{Destination: packet.MAC{2, 0, 0, 0, 0, 1}, Source: packet.MAC{2, 0, 0, 0, 0, 2}, Type: packet.EtherTypeIPv4})
	udp := packet.IPv4(ip).Encode(packet.IPv4Fields{Source: source, Destination: destination, Protocol: packet.ProtocolUDP, TTL: 9, TOS: tos, DontFragment: dontFragment})
	if udp == nil {
		udp = packet.IPv6(ip).Encode(packet.IPv6Fields{Source: source, Destination: destination, NextHeader: packet.ProtocolUDP, HopLimit: 9, TrafficClass: tos})
		frame.SetType(packet.EtherTypeIPv6)
	}
	packet.UDP(udp).Encode(packet.UDPFields{SourcePort: 1000, DestinationPort: 2000})
	packet.UDP(udp).FillChecksum(source, destination)
	return frame
}
