// Package conntrack tracks TCP, UDP and ping connections, over IPv4 and IPv6, for all workers at
// once. Either direction of a connection may arrive on any worker. Packets of known connections
// take no lock, and nothing allocates after [NewTable].
package conntrack

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/table"
)

// ErrExists is the error of [Table.Open] for a key that is another connection's.
var ErrExists = errors.New("the connection exists")

const (
	burst = 64
	// Every entry is looked at once in sweepPeriod, but only so many places in one call.
	sweepPeriod, sweepPlaces = 10 * time.Second, 256
	// A very large table takes longer, as each entry costs the sweep a cache miss.
	leastPerPlace = 10 * time.Microsecond
)

// Config describes a Table. The zero value works.
type Config struct {
	// Connections is how many fit: 262,144 by default, and at most 1<<27.
	Connections int
	// These say how long a connection may be idle, to the second. The defaults are those of RFC 5382,
	// RFC 4787 and RFC 5508: 2 hours and 4 minutes for established TCP, 4 minutes for TCP that
	// is opening (Transitory) or Closed, 5 minutes for UDP, and 1 minute for pings.
	Established, Transitory, Closed, UDP, ICMP time.Duration
}

// Table holds connections, with a V for each direction, which holds no pointers. Its methods are
// safe for concurrent use. Times are those of eal.Worker.Now.
type Table[V any] struct {
	entries *table.Shared[table.FlowKey, entry[V]]
	states  []atomic.Uint64 // by connection
	life    lifetimes
	ended   func(table.FlowKey, V)

	_        [128]byte
	mu       sync.Mutex
	halfGone []bool // by connection: one of its entries has been removed
	// free is a ring of connections' numbers. The oldest is used first, in case a slow worker still holds a newer.
	free        []uint32
	first, open int
	place       int
	sweptUntil  time.Duration
}

type entry[V any] struct {
	id    uint32 // twice the connection's number, and 1 more for its replies
	value V
}

// NewTable returns an empty table. If ended is not nil, Open and Expire call it, one at a time, for
// each direction of a connection that has timed out. It must not call the table.
func NewTable[V any](config Config, ended func(key table.FlowKey, value V)) (*Table[V], error) {
	n := cmp.Or(config.Connections, 1<<18)
	if n < 0 || n > 1<<27 || min(config.Established, config.Transitory, config.Closed, config.UDP, config.ICMP) < 0 {
		return nil, fmt.Errorf("conntrack: %+v: choose 1 to %d connections, and no negative timeout", config, 1<<27)
	}
	entries, err := table.NewShared[table.FlowKey, entry[V]](2 * n)
	if err != nil {
		return nil, fmt.Errorf("conntrack: %d connections: %w", n, err)
	}
	seconds := func(given, usual time.Duration) state { return secondOf(cmp.Or(given, usual)-1) + 2 }
	t := &Table[V]{entries: entries, ended: ended, states: make([]atomic.Uint64, n), halfGone: make([]bool, n), free: make([]uint32, n), life: lifetimes{
		seconds(config.Established, 124*time.Minute), seconds(config.Transitory, 4*time.Minute), seconds(config.Closed, 4*time.Minute),
		seconds(config.UDP, 5*time.Minute), seconds(config.ICMP, time.Minute),
	}}
	for i := range t.free {
		t.free[i] = uint32(i)
	}
	return t, nil
}

// Len returns the number of connections, with those that have timed out and are yet to be removed.
func (t *Table[V]) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open
}

// Cap returns how many connections fit.
func (t *Table[V]) Cap() int { return len(t.states) }

// Track says in out what each packet is, and keeps its connection alive, unless it is an ICMP error.
// Reassemble fragments first.
func (t *Table[V]) Track(bufs []mbuf.Buf, now time.Duration, out []Packet[V]) {
	var keys [burst]table.FlowKey
	var entries [burst]entry[V]
	var found [burst]bool
	for second := secondOf(now); len(bufs) > 0; {
		n := min(len(bufs), burst)
		for i, b := range bufs[:n] {
			out[i].parse(b.Bytes())
		}
		for i := range n { // apart, as a wide load stalls on words that were only just stored
			keys[i] = out[i].Key
		}
		t.entries.LookupBurst(keys[:n], entries[:], found[:])
		for i := range n {
			if found[i] {
				t.states[entries[i].id/2].Load() // so that these wait for memory together
			}
		}
		for i := range n {
			if p, e := &out[i], &entries[i]; found[i] && p.State == New && t.advance(e.id, p, second) {
				p.State, p.Value = Original+State(e.id%2), e.value
			}
		}
		bufs, out = bufs[n:], out[n:]
	}
}

// advance reports whether the connection is alive. It writes about once a second.
func (t *Table[V]) advance(id uint32, p *Packet[V], now state) bool {
	if p.isPing && p.CanOpen != (id%2 == 0) { // with identifier 0, a ping has the key of an answer
		return false
	}
	for word := &t.states[id/2]; ; {
		old := state(word.Load())
		if old.expired(now) || p.Related {
			return !old.expired(now)
		}
		if next := t.life.after(old, p.Key.Protocol(), p.flags, id%2, now); next == old || word.CompareAndSwap(uint64(old), uint64(next)) {
			return true
		}
	}
}

// Lookup returns the value of a direction, and changes nothing.
func (t *Table[V]) Lookup(key table.FlowKey, now time.Duration) (value V, found bool) {
	if e, found := t.entries.Lookup(key); found && !state(t.states[e.id/2].Load()).expired(secondOf(now)) {
		return e.value, true
	}
	return value, false
}

// Open starts a connection with a New packet that CanOpen, which becomes Original with the first value. Replies
// will have the key reply, which is p.Key.Reverse() unless the program translates addresses.
//
// It returns [table.ErrFull], or [ErrExists] if either key is taken, as by an earlier packet of the
// burst or by another worker. Track the packet again then.
func (t *Table[V]) Open(p *Packet[V], value V, reply table.FlowKey, replyValue V, now time.Duration) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	second := secondOf(now)
	for _, key := range [...]table.FlowKey{p.Key, reply} {
		if e, found := t.entries.Lookup(key); found && t.keep(key, e, second) || reply == p.Key {
			return ErrExists
		} else if found {
			t.entries.Delete(key)
		}
	}
	if t.open == len(t.free) {
		return table.ErrFull
	}
	number := t.free[t.first]
	t.first, t.open = (t.first+1)%len(t.free), t.open+1
	t.states[number].Store(uint64(t.life.after(0, p.Key.Protocol(), p.flags, 0, second)))
	// There is room for both. The reply's is first, as another worker may send a packet on at once.
	_ = t.entries.Store(reply, entry[V]{2*number + 1, replyValue})
	_ = t.entries.Store(p.Key, entry[V]{2 * number, value})
	p.State, p.Value = Original, value
	return nil
}

// keep reports whether an entry's connection is alive. If not, the caller removes the entry.
func (t *Table[V]) keep(key table.FlowKey, e entry[V], now state) bool {
	number := e.id / 2
	if old := t.states[number].Load(); !state(old).expired(now) || !t.states[number].CompareAndSwap(old, 0) {
		return true
	}
	if t.halfGone[number] = !t.halfGone[number]; !t.halfGone[number] {
		t.free[(t.first+len(t.free)-t.open)%len(t.free)] = number
		t.open--
	}
	if t.ended != nil {
		t.ended(key, e.value)
	}
	return false
}

// Expire does a bounded part of removing the connections that have timed out, which Track already
// ignores. Call it often from one worker, and again at once while it reports that it is behind.
// A connection's room is then free within ten seconds of its timeout, or four for each million
// that fit if that is longer.
func (t *Table[V]) Expire(now time.Duration) (behind bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	each := max(sweepPeriod/time.Duration(t.entries.Places()), leastPerPlace)
	period := each * time.Duration(t.entries.Places())
	if t.sweptUntil = max(t.sweptUntil, now-period); t.open == 0 {
		t.sweptUntil = now
	}
	due := int(min((now-t.sweptUntil)/each, sweepPlaces, time.Duration(t.entries.Places()-t.place)))
	if due > 0 {
		t.entries.Sweep(t.place, t.place+due, func(key table.FlowKey, e entry[V]) bool { return t.keep(key, e, secondOf(now)) })
		t.place, t.sweptUntil = (t.place+due)%t.entries.Places(), t.sweptUntil+time.Duration(due)*each
	}
	return now-t.sweptUntil >= each
}
