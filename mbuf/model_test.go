package mbuf_test

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// optional is a value that a packet may lack.
type optional[T comparable] struct {
	value T
	set   bool
}

func maybe[T comparable](value T, set bool) optional[T] { return optional[T]{value, set} }

type metadata struct {
	port               uint16
	checksum           mbuf.Checksum
	start, offset      int // of an unfinished checksum
	segmentSize, uncut int
	headers            optional[mbuf.Headers]
	vlan               optional[mbuf.VLAN]
	hash, mark         optional[uint32]
	timestamp          optional[int64]
}

func metadataOf(b mbuf.Buf) metadata {
	start, offset, _ := b.UnfinishedChecksum()
	return metadata{b.Port(), b.Checksum(), start, offset, b.SegmentSize(), b.WireLen() - b.Len(),
		maybe(b.Headers()), maybe(b.VLAN()), maybe(b.RSSHash()), maybe(b.Mark()), maybe(b.Timestamp())}
}

// shift follows the packet's front moving by n bytes.
func (m *metadata) shift(n int) {
	if m.checksum == mbuf.ChecksumUnfinished {
		m.start += n
		m.forgetWorkIf(m.start < 0)
	}
}

// shorten follows the packet's end moving to length n.
func (m *metadata) shorten(n int) {
	m.forgetWorkIf(m.checksum == mbuf.ChecksumUnfinished && m.start+m.offset+2 > n)
}

func (m *metadata) forgetWorkIf(gone bool) {
	if gone {
		m.checksum, m.start, m.offset, m.segmentSize = mbuf.ChecksumUnknown, 0, 0, 0
	}
}

// tracked is a packet beside what it should hold.
type tracked struct {
	mbuf.Buf
	data []byte
	meta metadata
}

// machine applies random operations to packets of two small pools, which often run out.
type machine struct {
	caches  []*mbuf.Cache
	packets []*tracked
	users   map[uintptr]int // of each room
	stamp   byte
}

func (m *machine) cache(t *rapid.T) *mbuf.Cache {
	return m.caches[rapid.IntRange(0, len(m.caches)-1).Draw(t, "cache")]
}

func (m *machine) pick(t *rapid.T) *tracked {
	if len(m.packets) == 0 {
		t.Skip("no packet")
	}
	return m.packets[rapid.IntRange(0, len(m.packets)-1).Draw(t, "packet")]
}

func (m *machine) forget(p *tracked) {
	m.packets = slices.DeleteFunc(m.packets, func(other *tracked) bool { return other == p })
}

// fill writes bytes that differ from those written lately.
func (m *machine) fill(data []byte) []byte {
	for i := range data {
		m.stamp = m.stamp*5 + 1
		data[i] = m.stamp
	}
	return data
}

func size(t *rapid.T) int { return rapid.IntRange(-1, 70).Draw(t, "size") }

func segments(b mbuf.Buf) (all []mbuf.Buf) {
	for ; !b.IsZero(); b = b.Next() {
		all = append(all, b)
	}
	return all
}

// roomOf identifies the memory that a segment uses.
func roomOf(segment mbuf.Buf) uintptr { return segment.Addr() - uintptr(segment.Headroom()) }

// shared reports whether, after the last step, another live segment uses the same room.
func (m *machine) shared(segment mbuf.Buf) bool { return m.users[roomOf(segment)] > 1 }

func last(b mbuf.Buf) mbuf.Buf { all := segments(b); return all[len(all)-1] }

func agree(t *rapid.T, got, want bool) bool {
	if got != want {
		t.Fatalf("the operation's success is %t, want %t", got, want)
	}
	return got
}

func (m *machine) Alloc(t *rapid.T) {
	c, port := m.cache(t), rapid.Uint16().Draw(t, "port")
	bufs := make([]mbuf.Buf, rapid.IntRange(1, 3).Draw(t, "count"))
	length := rapid.IntRange(0, c.Pool().DataRoom()).Draw(t, "length")
	for _, b := range bufs[:c.AllocPackets(bufs, port, length)] {
		if b.Headroom() != c.Pool().Headroom() || b.Tailroom() != c.Pool().DataRoom()-length {
			t.Fatalf("a new buffer has headroom %d and tailroom %d", b.Headroom(), b.Tailroom())
		}
		m.packets = append(m.packets, &tracked{b, slices.Clone(m.fill(b.Bytes())), metadata{port: port}})
	}
}

func (m *machine) Free(t *rapid.T) {
	bufs := []mbuf.Buf{}
	for range min(len(m.packets), rapid.IntRange(1, 3).Draw(t, "count")) {
		p := m.pick(t)
		m.forget(p)
		if bufs = append(bufs, p.Buf); rapid.Bool().Draw(t, "gap") {
			bufs = append(bufs, mbuf.Buf{})
		}
	}
	if rapid.Bool().Draw(t, "cached") {
		m.cache(t).Free(bufs...)
	} else {
		mbuf.Free(bufs...)
	}
}

func (m *machine) Prepend(t *rapid.T) {
	p, n := m.pick(t), size(t)
	fits := n >= 0 && n <= p.Headroom() && !m.shared(p.Buf)
	if added := p.Prepend(n); agree(t, added != nil, fits) {
		p.data = slices.Concat(m.fill(added), p.data)
		p.meta.shift(n)
	}
}

func (m *machine) Append(t *rapid.T) {
	p, n := m.pick(t), size(t)
	fits := n >= 0 && n <= p.Tailroom() && !m.shared(last(p.Buf))
	if added := p.Append(n); agree(t, added != nil, fits) {
		p.data = slices.Concat(p.data, m.fill(added))
	}
}

func (m *machine) TrimFront(t *rapid.T) {
	p, n := m.pick(t), size(t)
	if fits := n >= 0 && n <= len(p.Bytes()); agree(t, p.TrimFront(n), fits) {
		p.data = p.data[n:]
		p.meta.shift(-n)
	}
}

func (m *machine) TrimBack(t *rapid.T) {
	p, n := m.pick(t), size(t)
	if fits := n >= 0 && n <= len(last(p.Buf).Bytes()); agree(t, p.TrimBack(n), fits) {
		p.data = p.data[:len(p.data)-n]
		p.meta.shorten(len(p.data))
	}
}

func (m *machine) Chain(t *rapid.T) {
	if p, tail := m.pick(t), m.pick(t); p != tail {
		p.Chain(tail.Buf)
		if to, from := &p.meta, tail.meta; from.checksum == mbuf.ChecksumUnfinished && to.checksum != from.checksum {
			to.checksum, to.start, to.offset, to.segmentSize = from.checksum, len(p.data)+from.start, from.offset, from.segmentSize
		}
		p.data = slices.Concat(p.data, tail.data)
		m.forget(tail)
	}
}

func (m *machine) Write(t *rapid.T) {
	p, data := m.pick(t), m.fill(make([]byte, rapid.IntRange(0, 300).Draw(t, "size")))
	if m.cache(t).Write(p.Buf, data) {
		p.data = slices.Concat(p.data, data)
	} else {
		p.meta.shorten(len(p.data))
	}
}

func (m *machine) Truncate(t *rapid.T) {
	p := m.pick(t)
	n := rapid.IntRange(-1, len(p.data)+1).Draw(t, "length")
	m.cache(t).Truncate(p.Buf, n)
	p.data = p.data[:min(max(n, 0), len(p.data))]
	p.meta.shorten(len(p.data))
}

func (m *machine) Clone(t *rapid.T) {
	p := m.pick(t)
	if clone, ok := m.cache(t).Clone(p.Buf); ok {
		m.packets = append(m.packets, &tracked{clone, p.data, p.meta})
		agree(t, clone.Addr() == p.Addr() && clone.IOVA() == p.IOVA(), true)
	}
}

func (m *machine) Copy(t *rapid.T) {
	p, c := m.pick(t), m.cache(t)
	if duplicate, ok := c.Copy(p.Buf); ok {
		m.packets = append(m.packets, &tracked{duplicate, p.data, p.meta})
		room := c.Pool().DataRoom()
		agree(t, duplicate.Writable() && len(segments(duplicate)) == max(1, (len(p.data)+room-1)/room), true)
	}
}

func (m *machine) Overwrite(t *rapid.T) {
	p := m.pick(t)
	var ok bool
	if p.Buf, ok = m.cache(t).MakeWritable(p.Buf); ok {
		p.data = nil
		for segment := range p.Segments() {
			p.data = append(p.data, m.fill(segment)...)
		}
	}
}

func (m *machine) SetMetadata(t *rapid.T) {
	p, v := m.pick(t), rapid.Uint32().Draw(t, "value")
	switch meta := &p.meta; rapid.IntRange(0, 11).Draw(t, "field") {
	case 0:
		meta.port = uint16(v)
		p.SetPort(meta.port)
	case 1:
		meta.checksum, meta.start, meta.offset = []mbuf.Checksum{mbuf.ChecksumUnknown, mbuf.ChecksumGood, mbuf.ChecksumBad}[v%3], 0, 0
		p.SetChecksum(meta.checksum)
	case 2:
		meta.checksum, meta.start, meta.offset = mbuf.ChecksumUnfinished, int(v%200), int(v%17)
		p.SetUnfinishedChecksum(meta.start, meta.offset)
	case 3:
		meta.segmentSize = int(uint16(v))
		p.SetSegmentSize(uint16(v))
	case 4:
		meta.uncut = int(v % 1000)
		p.SetWireLen(p.Len() + meta.uncut)
	case 5:
		meta.headers = maybe(mbuf.Headers{OuterL2: 1, L4: uint8(v), OuterL3: 2, L2: 3, L3: uint16(v >> 8)}, true)
		p.SetHeaders(meta.headers.value)
	case 6:
		meta.vlan = maybe(mbuf.VLAN{TPID: 0x8100, TCI: uint16(v)}, true)
		p.SetVLAN(meta.vlan.value)
	case 7:
		meta.vlan = optional[mbuf.VLAN]{}
		p.ClearVLAN()
	case 8:
		meta.hash = maybe(v, true)
		p.SetRSSHash(v)
	case 9:
		meta.mark = maybe(v, true)
		p.SetMark(v)
	case 10:
		meta.timestamp = maybe(int64(v)<<20, true)
		p.SetTimestamp(meta.timestamp.value)
	case 11:
		from := m.pick(t)
		*meta = from.meta
		p.CopyMetadata(from.Buf)
	}
}

func (m *machine) CopyTo(t *rapid.T) {
	p := m.pick(t)
	offset, dst := rapid.IntRange(0, len(p.data)+1).Draw(t, "offset"), make([]byte, size(t)+1)
	want := p.data[min(offset, len(p.data)):min(offset+len(dst), len(p.data))]
	if got := dst[:p.CopyTo(dst, offset)]; !bytes.Equal(got, want) {
		t.Fatalf("copied %x, want %x", got, want)
	}
}

func (m *machine) Check(t *rapid.T) {
	clear(m.users)
	for _, p := range m.packets {
		for segment := p.Buf; !segment.IsZero(); segment = segment.Next() {
			m.users[roomOf(segment)]++
		}
	}
	for i, p := range m.packets {
		if got := bytes.Join(slices.Collect(p.Segments()), nil); !bytes.Equal(got, p.data) || p.Len() != len(got) || cap(p.Bytes()) != len(p.Bytes()) {
			t.Fatalf("packet %d, of length %d:\n got %x\nwant %x", i, p.Len(), got, p.data)
		}
		if got := metadataOf(p.Buf); got != p.meta {
			t.Fatalf("packet %d:\n got %+v\nwant %+v", i, got, p.meta)
		}
		agree(t, p.Offloads()&mbuf.OffloadChecksum != 0, p.meta.checksum == mbuf.ChecksumUnfinished)
		agree(t, p.Offloads()&mbuf.OffloadSegmentation != 0, p.meta.segmentSize != 0)
		agree(t, p.Offloads()&mbuf.OffloadCRC != 0, p.meta.offset == 8)
		agree(t, p.Offloads()&mbuf.OffloadVLAN != 0, p.meta.vlan.set)
		agree(t, p.Writable(), !slices.ContainsFunc(segments(p.Buf), m.shared))
	}
}

func TestOperationsMatchModel(t *testing.T) {
	testenv.Seeded(t)
	a := pooltest.New(t, mbuf.PoolConfig{Size: 24, DataRoom: 100, Headroom: 32, CacheSize: 2})
	b := pooltest.New(t, mbuf.PoolConfig{Size: 12, DataRoom: 48, Headroom: -1})
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{users: map[uintptr]int{}, caches: []*mbuf.Cache{a.NewCache(), a.NewCache(), b.NewCache()}}
		defer func() {
			for _, p := range m.packets {
				mbuf.Free(p.Buf)
			}
			for _, c := range m.caches {
				c.Close()
			}
			if a.Available() != a.Size() || b.Available() != b.Size() {
				t.Errorf("%d and %d buffers are free", a.Available(), b.Available())
			}
		}()
		rounds := 4
		if testing.Short() {
			rounds = 1
		}
		for range rounds {
			t.Repeat(rapid.StateMachineActions(m))
		}
	})
}
