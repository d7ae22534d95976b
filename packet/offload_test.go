package packet_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

func TestFinishChecksum(t *testing.T) {
	check(t, func(t *rapid.T, c *mbuf.Cache) {
		s := drawSpec(t)
		frame, start := s.unfinished(t)
		b := drawChain(t, c, frame)
		defer c.Free(b)
		b.SetUnfinishedChecksum(start, len(frame)-start-1)
		equal(t, "a field past the end", packet.FinishChecksum(b), false)
		b.SetUnfinishedChecksum(start, s.checksumOffset())
		equal(t, "FinishChecksum", packet.FinishChecksum(b), true)
		equal(t, "FinishChecksum again", packet.FinishChecksum(b), true)
		equal(t, "state", b.Checksum(), mbuf.ChecksumGood)
		want, _ := s.frame(t)
		wantBytes(t, "frame", pooltest.Bytes(b), want)
	})
}

func TestFinishSCTP(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	s := plain(false, 0)
	want := s.link(s.network(t, serialize(t, &layers.SCTP{SrcPort: 1, DstPort: 2}, gopacket.Payload(noise(1, 100)))))
	want[23] = byte(layers.IPProtocolSCTP)
	b := chain(t, c, slices.Concat(want[:42], []byte{0, 0, 0, 0}, want[46:]), 43, 9)
	defer c.Free(b)
	b.SetUnfinishedChecksum(34, 8)
	equal(t, "FinishChecksum", packet.FinishChecksum(b), true)
	wantBytes(t, "frame", pooltest.Bytes(b), want)
}

func TestZeroChecksum(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	for udp, want := range map[bool]uint16{true: 0xffff, false: 0} {
		s := plain(udp, 0)
		s.payload = make([]byte, 2)
		copy(s.payload, s.transport(t)[s.checksumOffset():]) // which brings the checksum to zero
		b := s.large(t, c, 0)
		field := func() uint16 { return binary.BigEndian.Uint16(b.Bytes()[34+s.checksumOffset():]) }
		packet.FinishChecksum(b)
		equal(t, "finished", field(), want)
		b.SetChecksum(mbuf.ChecksumUnknown)
		equal(t, "RepairChecksum", packet.RepairChecksum(b), true)
		equal(t, "repaired", field(), want)
		packet.RewriteSourcePort(b, 1)
		packet.RewriteSourcePort(b, s.from)
		equal(t, "rewritten", field(), want)
		c.Free(b)
	}
}

func TestRepairChecksum(t *testing.T) {
	check(t, func(t *rapid.T, c *mbuf.Cache) {
		s := drawSpec(t)
		frame, _ := s.unfinished(t)
		padding := noise(3, rapid.IntRange(0, 18).Draw(t, "padding"))
		b := drawChain(t, c, slices.Concat(frame, padding))
		defer c.Free(b)
		equal(t, "RepairChecksum", packet.RepairChecksum(b), true)
		equal(t, "state", b.Checksum(), mbuf.ChecksumGood)
		want, _ := s.frame(t)
		wantBytes(t, "frame", pooltest.Bytes(b), append(want, padding...))
	})
}

func TestRepairLeavesAlone(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	frame, _ := plain(true, 100).unfinished(t)
	for name, spoil := range map[string]func(mbuf.Buf){
		"known bad":      func(b mbuf.Buf) { b.SetChecksum(mbuf.ChecksumBad) },
		"first fragment": func(b mbuf.Buf) { b.Bytes()[20] = 0x20 },
		"last fragment":  func(b mbuf.Buf) { b.Bytes()[21] = 1 },
		"no checksum":    func(b mbuf.Buf) { packet.UDP(b.Bytes()[34:]).SetChecksum(0) },
		"long UDP":       func(b mbuf.Buf) { packet.UDP(b.Bytes()[34:]).SetTotalLen(109) },
		"short IP":       func(b mbuf.Buf) { packet.IPv4(b.Bytes()[14:]).SetTotalLen(27) },
		"cut short":      func(b mbuf.Buf) { b.TrimBack(1) },
		"ICMP":           func(b mbuf.Buf) { b.Bytes()[23] = 1 },
	} {
		b := chain(t, c, frame)
		spoil(b)
		before := pooltest.Bytes(b)
		equal(t, name, packet.RepairChecksum(b), false)
		wantBytes(t, name, b.Bytes(), before)
		c.Free(b)
	}
}

func TestInsertVLAN(t *testing.T) {
	cramped := newCache(t, mbuf.PoolConfig{Headroom: -1, DataRoom: 17})
	check(t, func(t *rapid.T, c *mbuf.Cache) {
		c = rapid.SampledFrom([]*mbuf.Cache{c, cramped}).Draw(t, "pool")
		s := drawSpec(t)
		s.tags = 1
		frame, start := s.unfinished(t)
		b := drawChain(t, c, frame)
		defer func() { c.Free(b) }()
		b.SetUnfinishedChecksum(start, s.checksumOffset())
		b.SetWireLen(len(frame) + 10)
		b.SetVLAN(mbuf.VLAN{TPID: 0x88a8, TCI: 5})
		lengths, _ := packet.ParseHeaders(b)
		equal(t, "headers", lengths, mbuf.Headers{L2: 18, L3: uint16(start - 18), L4: uint8(len(frame) - start - len(s.payload))})

		b, ok := packet.InsertVLAN(c, b)
		equal(t, "InsertVLAN", ok, true)
		equal(t, "offloads", b.Offloads(), mbuf.OffloadChecksum)
		equal(t, "WireLen", b.WireLen(), len(frame)+14)
		lengths, _ = b.Headers()
		equal(t, "L2", lengths.L2, 22)
		packet.FinishChecksum(b)
		s.tags = 2
		want, _ := s.frame(t)
		wantBytes(t, "frame", pooltest.Bytes(b), want)
	})
}

func TestInsertVLANWithoutRoom(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{Headroom: -1, DataRoom: 64})
	packets := []mbuf.Buf{chain(t, c, noise(1, 11)), chain(t, c, noise(1, 61))}
	defer c.Free(packets...)
	drain(t, c, 0)
	for _, b := range packets {
		before := pooltest.Bytes(b)
		b.SetVLAN(mbuf.VLAN{TPID: 0x8100})
		same, ok := packet.InsertVLAN(c, b)
		equal(t, "refused", !ok && same == b && b.Offloads() == mbuf.OffloadVLAN, true)
		wantBytes(t, "packet", pooltest.Bytes(b), before)
	}
}

func TestClonesAreNotWritten(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	b := plain(false, 300).large(t, c, 100)
	b.SetVLAN(mbuf.VLAN{TPID: 0x8100})
	clone, _ := c.Clone(b)
	defer c.Free(b, clone)
	before := pooltest.Bytes(b)
	equal(t, "frames of a clone", len(wireFrames(t, c, clone)), 3)
	_, inserted := packet.InsertVLAN(c, clone)
	_, skipped := packet.SkipSegments(c, clone, 1)
	finished := packet.FinishChecksum(clone)
	clone.SetChecksum(mbuf.ChecksumUnknown)
	done := []bool{
		inserted, skipped, finished, packet.RepairChecksum(clone),
		packet.RewriteSource(clone, ipv4B), packet.RewriteDestinationPort(clone, 1),
	}
	equal(t, "first call that accepted a clone", slices.Index(done, true), -1)
	wantBytes(t, "original", b.Bytes(), before)
}

func TestNoAllocations(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	s := plain(false, 4000)
	frame, start := s.unfinished(t)
	hasher, out := newHasher(t, packet.DefaultRSSKey(), packet.HashAll), make([]mbuf.Buf, 4)
	scratch := slices.Clone(frame)
	allocations := testing.AllocsPerRun(10, func() {
		b, _ := c.Alloc()
		tail, _ := c.Alloc()
		c.Write(b, frame[:41])
		c.Write(tail, frame[41:])
		b.Chain(tail)
		b.SetUnfinishedChecksum(start, 16)
		b.SetSegmentSize(1000)
		b.SetVLAN(mbuf.VLAN{TPID: 0x8100})
		useBuffer(c, b, out)
		c.Free(b)
		hasher.Frame(frame)
		useViews(scratch)
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
