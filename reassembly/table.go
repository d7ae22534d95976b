// Package reassembly joins the fragments of IPv4 and IPv6 datagrams (RFC 791 and RFC 8200),
// in bounded memory and without copying. Nothing allocates after [New].
package reassembly

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"math/bits"
	"slices"
	"time"

	"github.com/gopmd/gopmd/mbuf"
)

// MaxFragments is the most that one datagram may have: enough for 64 KiB at an MTU of 576.
const MaxFragments = 128

// Config describes a Table. The zero value works.
type Config struct {
	// Datagrams is how many may be incomplete at once, 1,024 by default and at most 65,536.
	Datagrams int
	// Buffers is how many their fragments may hold, 2,048 by default. Add them to the pool.
	// To stay within both limits, the oldest datagrams are given up.
	Buffers int
	// Timeout is how long a datagram may take, 30 seconds by default.
	Timeout time.Duration
	// Dropped, if set, is told of the fragments that the table frees.
	Dropped func(why Reason, fragments int)
}

// DefaultBuffers is the default of Config.Buffers.
const DefaultBuffers = 2048

// Reason says why fragments were dropped.
type Reason uint8

// The reasons.
const (
	Malformed Reason = iota // lengths or ECN marks that cannot be right, or too many fragments
	Overlap                 // the whole datagram is dropped (RFC 5722)
	Duplicate               // only the copy is dropped
	TimedOut
	NoRoom // in the table, or in the pool to copy a clone
)

// String returns a name such as "timed_out".
func (r Reason) String() string {
	return [...]string{"malformed", "overlap", "duplicate", "timed_out", "no_room"}[min(r, NoRoom)]
}

type piece struct {
	buf        mbuf.Buf // the first keeps its headers
	start, end uint16
}

type datagram struct {
	key
	sameHash     *datagram // or the next that is free
	older, newer *datagram
	deadline     time.Duration
	first        fragment
	have, total  int // bytes; total is 0 until the last fragment comes
	buffers      int
	marks        uint8   // a bit for each value of the ECN field
	pieces       []piece // in order
}

// Table holds the fragments of incomplete datagrams. Those that came on different ports or
// VLANs are never joined. One goroutine at a time may use it. Times are those of any monotonic
// clock, such as eal.Worker.Now.
type Table struct {
	config  Config
	seed    maphash.Seed
	buckets []*datagram
	ages    datagram // closes the ring of datagrams: its newer is the oldest
	free    *datagram
	buffers int
}

// New returns an empty table.
func New(config Config) (*Table, error) {
	config.Datagrams, config.Buffers = cmp.Or(config.Datagrams, 1024), cmp.Or(config.Buffers, DefaultBuffers)
	if config.Timeout = cmp.Or(config.Timeout, 30*time.Second); config.Datagrams < 0 || config.Datagrams > 1<<16 || config.Buffers < 2 || config.Timeout < 0 {
		return nil, fmt.Errorf("reassembly: %d datagrams in %d buffers for %v: choose 1 to 65536, at least 2, and a time above zero", config.Datagrams, config.Buffers, config.Timeout)
	}
	if config.Dropped == nil {
		config.Dropped = func(Reason, int) {}
	}
	t := &Table{config: config, seed: maphash.MakeSeed(), buckets: make([]*datagram, 1<<bits.Len(uint(config.Datagrams)))}
	t.ages.older, t.ages.newer = &t.ages, &t.ages
	datagrams, pieces := make([]datagram, config.Datagrams), make([]piece, config.Datagrams*MaxFragments)
	for i := range datagrams {
		datagrams[i] = datagram{sameHash: t.free, pieces: pieces[i*MaxFragments:][:0:MaxFragments]}
		t.free = &datagrams[i]
	}
	return t, nil
}

// Buffers returns how many the table holds.
func (t *Table) Buffers() int { return t.buffers }

// Burst is Add for each packet. It moves those that result to the front, and returns their number.
func (t *Table) Burst(c *mbuf.Cache, bufs []mbuf.Buf, now time.Duration) (n int) {
	for _, b := range bufs {
		if whole, ok := t.Add(c, b, now); ok {
			bufs[n] = whole
			n++
		}
	}
	return n
}

// Add takes a frame whose IP headers are in its first segment. It returns the frame itself if that
// is no fragment, and the datagram, as a chain, if it was the last that was missing. Otherwise it
// keeps or drops the frame, and reports false. It does not check IPv4's header checksum.
func (t *Table) Add(c *mbuf.Cache, b mbuf.Buf, now time.Duration) (mbuf.Buf, bool) {
	var f fragment
	if !f.parse(b.Bytes()) {
		return b, true
	}
	t.Expire(c, now)
	b, writable := c.MakeWritable(b)
	if !writable {
		return t.refuse(c, b, NoRoom)
	}
	if !f.sound(b) || len(b.Bytes()) < f.data {
		return t.refuse(c, b, Malformed)
	}
	c.Truncate(b, f.data+f.length) // padding
	b.SetChecksum(mbuf.ChecksumUnknown)
	if f.offset == 0 && !f.more { // it has nothing to do with others of its id (RFC 6946)
		if !f.makeWhole(b, f.ecn) {
			return t.refuse(c, b, Malformed)
		}
		return b, true
	}
	if tag, held := b.VLAN(); held {
		f.vlan = tag.TCI & 0xfff
	}
	f.port = b.Port()
	d := t.find(c, &f.key, now)
	if why, ok := d.insert(&f, b); !ok {
		if why != Duplicate {
			t.giveUp(c, d, why)
		}
		return t.refuse(c, b, why)
	}
	for range b.Segments() {
		d.buffers++
		t.buffers++
	}
	if d.have == d.total {
		return t.join(c, d)
	}
	for t.buffers > t.config.Buffers {
		t.giveUp(c, t.ages.newer, NoRoom)
	}
	return mbuf.Buf{}, false
}

func (t *Table) refuse(c *mbuf.Cache, b mbuf.Buf, why Reason) (mbuf.Buf, bool) {
	c.Free(b)
	t.config.Dropped(why, 1)
	return mbuf.Buf{}, false
}

// Expire drops the datagrams whose time is up. Call it now and then, as fragments may stop coming.
func (t *Table) Expire(c *mbuf.Cache, now time.Duration) {
	for d := t.ages.newer; d != &t.ages && d.deadline <= now; d = t.ages.newer {
		t.giveUp(c, d, TimedOut)
	}
}

// Clear drops every fragment, as timed out.
func (t *Table) Clear(c *mbuf.Cache) { t.Expire(c, 1<<63-1) }

func (t *Table) bucket(k *key) **datagram {
	return &t.buckets[maphash.Comparable(t.seed, *k)&uint64(len(t.buckets)-1)]
}

// find returns the datagram of a key, which it starts if need be.
func (t *Table) find(c *mbuf.Cache, k *key, now time.Duration) *datagram {
	bucket := t.bucket(k)
	for d := *bucket; d != nil; d = d.sameHash {
		if d.key == *k {
			return d
		}
	}
	if t.free == nil {
		t.giveUp(c, t.ages.newer, NoRoom)
	}
	d := t.free
	t.free = d.sameHash
	*d = datagram{key: *k, sameHash: *bucket, older: t.ages.older, newer: &t.ages, deadline: now + t.config.Timeout, pieces: d.pieces[:0]}
	*bucket, d.older.newer, t.ages.older = d, d, d
	return d
}

func (d *datagram) insert(f *fragment, b mbuf.Buf) (why Reason, ok bool) {
	p, n := piece{b, uint16(f.offset), uint16(f.offset + f.length)}, len(d.pieces)
	i := n
	for i > 0 && d.pieces[i-1].start >= p.start {
		i--
	}
	switch end := int(p.end); {
	case d.total != 0 && (end > d.total || !f.more && end != d.total), !f.more && n > 0 && d.pieces[n-1].end > p.end:
		return Malformed, false
	case i < n && d.pieces[i].start == p.start && d.pieces[i].end == p.end:
		return Duplicate, false
	case i < n && d.pieces[i].start < p.end, i > 0 && d.pieces[i-1].end > p.start:
		return Overlap, false
	case n == MaxFragments:
		return Malformed, false
	case !f.more:
		d.total = end
	}
	if f.offset == 0 {
		d.first = *f
	} else {
		b.TrimFront(f.data)
	}
	d.pieces, d.have, d.marks = slices.Insert(d.pieces, i, p), d.have+f.length, d.marks|1<<f.ecn
	return 0, true
}

func (t *Table) join(c *mbuf.Cache, d *datagram) (mbuf.Buf, bool) {
	for i := len(d.pieces) - 1; i > 0; i-- { // backwards, as chaining walks its receiver
		d.pieces[i-1].buf.Chain(d.pieces[i].buf)
	}
	whole, ecn := d.pieces[0].buf, d.first.ecn
	if d.marks&(1<<congested) != 0 { // RFC 3168, section 5.3
		ecn = congested
	}
	mixed := d.marks&(1<<notECT) != 0 && d.marks != 1<<notECT
	if t.remove(d); mixed || !d.first.makeWhole(whole, ecn) {
		c.Free(whole)
		t.config.Dropped(Malformed, len(d.pieces))
		return mbuf.Buf{}, false
	}
	return whole, true
}

func (t *Table) giveUp(c *mbuf.Cache, d *datagram, why Reason) {
	for _, p := range d.pieces {
		c.Free(p.buf)
	}
	t.remove(d)
	t.config.Dropped(why, len(d.pieces))
}

func (t *Table) remove(d *datagram) {
	link := t.bucket(&d.key)
	for *link != d {
		link = &(*link).sameHash
	}
	*link, d.older.newer, d.newer.older = d.sameHash, d.newer, d.older
	d.sameHash, t.free = t.free, d
	t.buffers -= d.buffers
}
