package table

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"math/bits"
	"reflect"
	"time"

	"github.com/gopmd/gopmd/internal/sys/memlimit"
)

const (
	flowDefaultCapacity = 1 << 16
	flowMaxCapacity     = 1 << 27
	flowMaxBytes        = min(1<<35, math.MaxInt/2)
	// flowBurst is how many lookups wait for memory together.
	flowBurst = 32
)

// FlowConfig describes a flow table. The zero value works.
type FlowConfig struct {
	// Capacity is how many flows fit, whatever their keys: 65,536 by default,
	// at most 1<<27.
	Capacity int
	// Timeout is how long a flow may go unused before [Flows.Expire] removes it.
	// Zero means for ever.
	Timeout time.Duration
}

// Flows is an exact-match table whose entries age. It belongs to one goroutine,
// so give each worker its own. It takes all its memory when it is made, never
// locks, and holds nothing that the garbage collector must scan.
//
// Methods take the present time as now, normally from a [Clock]. It may start
// anywhere and wrap around, but must not go backwards.
//
// A pointer to a value stays valid until that flow is deleted or expires.
type Flows[K comparable, V any] struct {
	// slots is probed linearly, and is at most half full. It has no tombstones,
	// so probes stay short however many flows have come and gone.
	slots   []flowSlot
	entries []flowEntry[K, V] // its length covers all that were ever used
	free    uint32            // the first of a list of entries, or 0
	count   int
	hasher  flowHasher[K]
	timeout time.Duration
	sweep   flowSweep
	touched time.Duration // keeps LookupBurst's early loads from being optimised away
}

type flowSlot struct {
	hash  uint32
	entry uint32 // counts from 1; 0 in an empty slot
}

type flowEntry[K comparable, V any] struct {
	used    time.Duration // when; in a free entry, the number of the next
	key     K
	value   V
	timeout time.Duration // 0 in a free entry
}

// NewFlows returns an empty table. Keys and values must hold no pointers, which
// rules out strings, slices and netip.Addr, and keys no floating-point numbers.
// Keys match as they do with ==. [FlowKey] is a ready one.
//
// Each table hashes with a secret seed, so senders cannot choose keys that collide.
func NewFlows[K comparable, V any](config FlowConfig) (*Flows[K, V], error) {
	if err := cmp.Or(checkFlowType(reflect.TypeFor[K](), true), checkFlowType(reflect.TypeFor[V](), false)); err != nil {
		return nil, err
	}
	capacity := cmp.Or(config.Capacity, flowDefaultCapacity)
	size := uint64(reflect.TypeFor[flowEntry[K, V]]().Size())
	if most := min(flowMaxCapacity, flowMaxBytes/size); capacity < 0 || uint64(capacity) > most {
		return nil, fmt.Errorf("table: a capacity of %d flows of %d bytes: choose 1 to %d", capacity, size, most)
	}
	if config.Timeout < 0 {
		return nil, fmt.Errorf("table: a flow timeout of %v: choose a positive one, or zero for none", config.Timeout)
	}
	t := &Flows[K, V]{hasher: newFlowHasher[K](), timeout: flowTimeout(config.Timeout)}
	slots := 2 << bits.Len(uint(capacity-1))
	err := memlimit.Take(memlimit.Request{Heap: int64(slots)*int64(reflect.TypeFor[flowSlot]().Size()) + int64(capacity)*int64(size)}, func() {
		t.slots, t.entries = memlimit.Resident[flowSlot](slots), memlimit.Resident[flowEntry[K, V]](capacity)[:0]
	})
	if err != nil {
		return nil, fmt.Errorf("table: a capacity of %d flows: %w", capacity, err)
	}
	return t, nil
}

// Len returns the number of flows.
func (t *Flows[K, V]) Len() int { return t.count }

// Cap returns the number of flows that fit.
func (t *Flows[K, V]) Cap() int { return cap(t.entries) }

// Lookup returns a flow's value and marks the flow as used, or returns nil. A
// flow that is past its timeout is found until [Flows.Expire] reaches it.
func (t *Flows[K, V]) Lookup(key K, now time.Duration) *V {
	_, e := t.find(&key, t.hasher.hash(&key))
	if e == nil {
		return nil
	}
	e.used = now
	return &e.value
}

// LookupBurst stores what Lookup returns for each key in values, which must be
// at least as long. It is faster when the table outgrows the CPU's caches.
func (t *Flows[K, V]) LookupBurst(keys []K, values []*V, now time.Duration) {
	var hashes, first [flowBurst]uint32
	mask := uint32(len(t.slots) - 1)
	for len(keys) > 0 {
		n := min(len(keys), flowBurst)
		for i := range n {
			hashes[i] = t.hasher.hash(&keys[i])
		}
		// These two loops only load, so that their cache misses overlap.
		for i, hash := range hashes[:n] {
			first[i] = t.slots[hash&mask].entry
		}
		var touched time.Duration
		for _, entry := range first[:n] {
			if entry != 0 {
				e := &t.entries[entry-1]
				touched += e.used + e.timeout
			}
		}
		t.touched = touched
		for i, hash := range hashes[:n] {
			var value *V
			if _, e := t.find(&keys[i], hash); e != nil {
				e.used, value = now, &e.value
			}
			values[i] = value
		}
		keys, values = keys[n:], values[n:]
	}
}

// Peek is Lookup, but does not mark the flow as used.
func (t *Flows[K, V]) Peek(key K) *V {
	if _, e := t.find(&key, t.hasher.hash(&key)); e != nil {
		return &e.value
	}
	return nil
}

// Insert adds a flow with the table's timeout, in place of any with that key,
// and returns its value. If there is no room it returns [ErrFull] and changes nothing.
func (t *Flows[K, V]) Insert(key K, value V, now time.Duration) (*V, error) {
	hash := t.hasher.hash(&key)
	at, e := t.find(&key, hash)
	if e == nil {
		if t.count == cap(t.entries) {
			return nil, ErrFull
		}
		if t.count == 0 {
			t.sweep = flowSweep{due: now + flowForever}
		}
		t.slots[at] = flowSlot{hash, t.takeEntry()}
		e = &t.entries[t.slots[at].entry-1]
	}
	e.used, e.key, e.value, e.timeout = now, key, value, t.timeout
	t.sweep.expect(now + t.timeout)
	return &e.value, nil
}

// Delete removes a flow, and reports whether it was there.
func (t *Flows[K, V]) Delete(key K) bool {
	at, e := t.find(&key, t.hasher.hash(&key))
	if e == nil {
		return false
	}
	e.used, e.timeout = time.Duration(t.free), 0
	t.free = t.slots[at].entry
	t.count--
	t.vacate(at)
	return true
}

// All yields every flow, in no set order, without marking it as used. The loop
// may delete and insert flows; those that it inserts may or may not be yielded.
func (t *Flows[K, V]) All() iter.Seq2[K, *V] {
	return func(yield func(K, *V) bool) {
		for i := range t.entries {
			if e := &t.entries[i]; e.timeout != 0 && !yield(e.key, &e.value) {
				return
			}
		}
	}
}

// find returns the slot and entry of key, or the empty slot where it belongs.
func (t *Flows[K, V]) find(key *K, hash uint32) (uint32, *flowEntry[K, V]) {
	mask := uint32(len(t.slots) - 1)
	for at := hash & mask; ; at = (at + 1) & mask {
		slot := t.slots[at]
		if slot.entry == 0 {
			return at, nil
		}
		if slot.hash == hash {
			if e := &t.entries[slot.entry-1]; t.hasher.equal(&e.key, key) {
				return at, e
			}
		}
	}
}

func (t *Flows[K, V]) takeEntry() uint32 {
	t.count++
	if entry := t.free; entry != 0 {
		t.free = uint32(t.entries[entry-1].used)
		return entry
	}
	t.entries = t.entries[:len(t.entries)+1]
	return uint32(len(t.entries))
}

// vacate empties a slot, and moves back the later ones that probed past it.
func (t *Flows[K, V]) vacate(hole uint32) {
	mask := uint32(len(t.slots) - 1)
	for at := (hole + 1) & mask; t.slots[at].entry != 0; at = (at + 1) & mask {
		if probed := (at - t.slots[at].hash) & mask; probed >= (at-hole)&mask {
			t.slots[hole], hole = t.slots[at], at
		}
	}
	t.slots[hole] = flowSlot{}
}
