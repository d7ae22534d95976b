package packet_test

import (
	"strconv"
	"testing"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// One buffer shows the latency from a swap's stores to the next one's loads.
func BenchmarkSwapAddresses(b *testing.B) {
	for _, n := range []int{1, 32} {
		c, burst := newCache(b, mbuf.PoolConfig{}), make([]mbuf.Buf, n)
		c.AllocPackets(burst, 0, 64)
		b.Run(strconv.Itoa(n)+"/words", func(b *testing.B) {
			for i := 0; i < b.N; i += n {
				for _, buf := range burst {
					packet.Ethernet(buf.Bytes()).SwapAddresses()
				}
			}
		})
		b.Run(strconv.Itoa(n)+"/arrays", func(b *testing.B) {
			for i := 0; i < b.N; i += n {
				for _, buf := range burst {
					frame := buf.Bytes()
					to, from := (*packet.MAC)(frame), (*packet.MAC)(frame[6:])
					*to, *from = *from, *to
				}
			}
		})
		c.Free(burst...)
	}
}

func BenchmarkFrame(b *testing.B) {
	c, hasher := newCache(b, mbuf.PoolConfig{}), newHasher(b, packet.DefaultRSSKey(), packet.HashAll)
	v4, v6 := plain(false, 1400), plain(false, 1400)
	v6.source, v6.destination = ipv6A, ipv6B
	for version, s := range map[string]spec{"IPv4": v4, "IPv6": v6} {
		buf := s.large(b, c, 0)
		packet.FinishChecksum(buf)
		start := buf.Len() - 1420
		run := func(name string, step func()) {
			b.Run(name+"/"+version, func(b *testing.B) {
				for b.Loop() {
					step()
				}
			})
		}
		run("Hash", func() { hasher.Frame(buf.Bytes()) })
		run("ParseHeaders", func() { packet.ParseHeaders(buf) })
		run("RewriteSource", func() { packet.RewriteSource(buf, s.source) })
		run("RewriteSourcePort", func() { packet.RewriteSourcePort(buf, 9) })
		run("FinishChecksum", func() { buf.SetUnfinishedChecksum(start, 16); packet.FinishChecksum(buf) })
		run("MarkUnfinished", func() { buf.SetChecksum(mbuf.ChecksumUnknown); packet.MarkUnfinished(buf) })
		run("RepairChecksum", func() { buf.SetChecksum(mbuf.ChecksumUnknown); packet.RepairChecksum(buf) })
		c.Free(buf)
	}
}

func BenchmarkSegment(b *testing.B) {
	c, out := newCache(b, mbuf.PoolConfig{}), make([]mbuf.Buf, 64)
	large := plain(false, 45*1448).large(b, c, 1448)
	defer c.Free(large)
	b.SetBytes(int64(large.Len()))
	for b.Loop() {
		c.Free(out[:packet.Segment(c, large, out)]...)
	}
}
