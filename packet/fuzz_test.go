package packet_test

import (
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// callEveryMethod gives each method of each view its own copy of data.
func callEveryMethod(data []byte, a netip.Addr) {
	arguments := map[reflect.Type]reflect.Value{}
	for _, v := range []any{
		a, packet.ARPFields{SenderAddr: a, TargetAddr: a}, packet.TCPFields{Options: data[:len(data)/3]},
		packet.IPv4Fields{Source: a, Destination: a}, packet.IPv6Fields{Source: a, Destination: a},
	} {
		arguments[reflect.TypeOf(v)] = reflect.ValueOf(v)
	}
	own := make([]byte, len(data))
	for _, view := range []any{
		packet.Ethernet(own), packet.VLAN(own), packet.ARP(own), packet.IPv4(own),
		packet.IPv6(own), packet.ICMP(own), packet.UDP(own), packet.TCP(own),
	} {
		for _, method := range reflect.ValueOf(view).Methods() {
			var in []reflect.Value
			for kind := range method.Type().Ins() {
				v, ok := arguments[kind]
				if !ok {
					v = reflect.Zero(kind)
				}
				in = append(in, v)
			}
			copy(own, data)
			method.Call(in)
		}
	}
}

// useViews calls the methods that do more than move a field.
func useViews(data []byte) {
	packet.ParseNeighbourMessage(data)
	var room [1294]byte
	packet.ICMPError{Problem: packet.TooBig, Source: ipv4A}.AppendFrame(room[:0], data)
	packet.ICMPError{Problem: packet.TooBig, Source: ipv6A}.AppendFrame(room[:0], data)
	_, network := packet.Ethernet(data).Network()
	packet.IPv6(network).Encode(packet.IPv6Fields{Source: ipv6A, Destination: ipv6B})
	packet.IPv6(network).Transport()
	transport := packet.IPv4(network).Encode(packet.IPv4Fields{Source: ipv4A, Destination: ipv4B})
	packet.ICMP(transport).FillChecksum(ipv6A, ipv6B)
	packet.UDP(transport).FillChecksum(packet.IPv4(network).Source(), ipv4B)
	packet.TCP(transport).FillChecksum(ipv4A, ipv4B)
}

// useBuffer calls every function that takes a buffer.
func useBuffer(c *mbuf.Cache, b mbuf.Buf, out []mbuf.Buf) {
	packet.ParseHeaders(b)
	packet.LongestFrame(b)
	packet.ReplyToEcho(b, ipv4A)
	packet.ReplyToEcho(b, ipv6A)
	if twin, ok := c.Copy(b); ok {
		packet.Fragment(c, twin, 100, func(piece mbuf.Buf) { c.Free(piece) })
	}
	packet.RewriteSource(b, ipv4A)
	packet.RewriteDestination(b, ipv6A)
	packet.RewriteSourcePort(b, 1)
	packet.InsertVLAN(c, b)
	c.Free(out[:packet.Segment(c, b, out)]...)
	packet.SkipSegments(c, b, packet.SegmentCount(b)/2)
	packet.FinishChecksum(b)
	b.SetChecksum(mbuf.ChecksumUnknown)
	packet.MarkUnfinished(b)
	packet.RepairChecksum(b)
}

// variety returns a frame of every shape.
func variety(payload int) (specs []spec) {
	for shape := range 16 {
		s := plain(shape&1 != 0, payload)
		s.options, s.tags, s.flags = shape&2 != 0, shape%3, packet.TCPAck|packet.TCPPsh|packet.TCPCwr
		if shape&4 != 0 {
			s.source, s.destination = ipv6A, ipv6B
		}
		if shape&8 != 0 {
			s.nextHop = s.source.Next()
		}
		specs = append(specs, s)
	}
	return specs
}

func FuzzViews(f *testing.F) {
	for _, s := range variety(9) {
		frame, start := s.frame(f)
		f.Add(frame)
		f.Add(frame[14+4*s.tags:])
		f.Add(frame[start:])
	}
	f.Fuzz(func(_ *testing.T, data []byte) {
		for n := range min(len(data), 64) {
			callEveryMethod(data[:n], ipv4A)
		}
		for _, a := range []netip.Addr{ipv4A, ipv6A, {}} {
			callEveryMethod(data, a)
		}
	})
}

func FuzzBuffers(f *testing.F) {
	for _, s := range variety(600) {
		frame, start := s.unfinished(f)
		f.Add(frame, uint16(start), uint16(s.checksumOffset()), uint16(100), uint16(start+1))
	}
	c, out := newCache(f, mbuf.PoolConfig{}), make([]mbuf.Buf, 4)
	hasher := newHasher(f, packet.DefaultRSSKey(), packet.HashAll)
	f.Fuzz(func(t *testing.T, data []byte, start, offset, size, split uint16) {
		data = data[:min(len(data), 1<<16)]
		for n := range min(len(data), 160) + 1 {
			frame := slices.Clip(data[:n])
			if n == 160 {
				frame = data
			}
			hasher.Frame(frame)
			b := chain(t, c, frame, int(split))
			b.SetUnfinishedChecksum(int(start), int(offset))
			b.SetSegmentSize(size)
			b.SetVLAN(mbuf.VLAN{TPID: 0x8100})
			useBuffer(c, b, out)
			c.Free(b)
		}
	})
}
