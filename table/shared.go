package table

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/sys/memlimit"
)

// A Shared table is groups of seven entries. Each group has a word with a byte of each key's
// hash, and a last byte that counts the keys that found the group full and went on to the next.
// Entries never move, so a lookup cannot miss one, and usually reads one word and one entry.
const (
	groupSize    = 7
	groupLoad    = 5 // entries, in a table that is full
	passedShift  = 8 * groupSize
	eachTag      = 0x0001010101010101
	tagInUse     = 0x80
	sharedBurst  = 64
	prefetchRun  = 16   // about as many loads as a core has under way
	maxPassed    = 0xff // stays, as it is no longer exact
	sharedMaxLen = 1 << 28
)

// Shared is an exact-match table for all workers at once. Lookups take no lock and write nothing.
// Changes take one lock, and no lookup waits for them unless it is of the very entry that is being written.
//
// Values are copied in and out. For state that every packet changes, store an index into an
// array of atomic values. The table takes all its memory when it is made.
type Shared[K comparable, V any] struct {
	groups  []atomic.Uint64
	entries []sharedEntry[K, V]
	hasher  flowHasher[K]
	limit   int

	_     [128]byte // keeps writers off the readers' cache lines
	mu    sync.Mutex
	count atomic.Int64
}

type sharedEntry[K comparable, V any] struct {
	key     K
	value   V
	version atomic.Uint32 // odd while it is written
}

// NewShared returns a table in which so many entries fit. Keys and values are as for [NewFlows].
func NewShared[K comparable, V any](capacity int) (*Shared[K, V], error) {
	if err := cmp.Or(checkFlowType(reflect.TypeFor[K](), true), checkFlowType(reflect.TypeFor[V](), false)); err != nil {
		return nil, err
	}
	size := uint64(reflect.TypeFor[sharedEntry[K, V]]().Size())
	if most := min(sharedMaxLen, flowMaxBytes/size*groupLoad/groupSize); capacity < 1 || uint64(capacity) > most {
		return nil, fmt.Errorf("table: a capacity of %d entries of %d bytes: choose 1 to %d", capacity, size, most)
	}
	t := &Shared[K, V]{hasher: newFlowHasher[K](), limit: capacity}
	groups := capacity/groupLoad + 1
	err := memlimit.Take(memlimit.Request{Heap: int64(groups) * (8 + groupSize*int64(size))}, func() {
		t.groups, t.entries = inLargePages[atomic.Uint64](groups), inLargePages[sharedEntry[K, V]](groups*groupSize)
	})
	if err != nil {
		return nil, fmt.Errorf("table: a capacity of %d entries: %w", capacity, err)
	}
	return t, nil
}

// Len returns the number of entries.
func (t *Shared[K, V]) Len() int { return int(t.count.Load()) }

// Cap returns the number of entries that fit.
func (t *Shared[K, V]) Cap() int { return t.limit }

func (t *Shared[K, V]) home(hash uint32) int { return int(uint64(hash) * uint64(len(t.groups)) >> 32) }

func (t *Shared[K, V]) next(group int) int {
	if group++; group == len(t.groups) {
		return 0
	}
	return group
}

func tagOf(hash uint32) uint64 { return uint64(uint8(hash) | tagInUse) }

// matching has the top bit set of each byte of word that is tag, and perhaps of others in use after it.
func matching(word, tag uint64) uint64 {
	differ := word ^ tag*eachTag
	return (differ - eachTag) &^ differ & (tagInUse * eachTag)
}

func slotOf(group int, matches uint64) int { return group*groupSize + bits.TrailingZeros64(matches)/8 }

// read copies an entry's value, if it has that key.
func (t *Shared[K, V]) read(e *sharedEntry[K, V], key *K, value *V) bool {
	for {
		version := e.version.Load()
		same := t.hasher.equal(&e.key, key)
		if same {
			*value = e.value
		}
		barrier.Load() // pairs with write
		if version&1 == 0 && e.version.Load() == version {
			return same
		}
		runtime.Gosched()
	}
}

// write is hidden from the race detector, which does not know that read checks the version.
//
//go:norace
func (e *sharedEntry[K, V]) write(key *K, value *V) {
	e.version.Add(1)
	barrier.Store()
	e.key, e.value = *key, *value
	e.version.Add(1)
}

// find returns the slot of a key, or -1.
func (t *Shared[K, V]) find(key *K, hash uint32, value *V) int {
	group := t.home(hash)
	for range t.groups {
		word := t.groups[group].Load()
		for matches := matching(word, tagOf(hash)); matches != 0; matches &= matches - 1 {
			if slot := slotOf(group, matches); t.read(&t.entries[slot], key, value) {
				return slot
			}
		}
		if word>>passedShift == 0 {
			break
		}
		group = t.next(group)
	}
	return -1
}

// Lookup returns a key's value.
func (t *Shared[K, V]) Lookup(key K) (V, bool) {
	var value, none V
	if t.find(&key, t.hasher.hash(&key), &value) < 0 {
		return none, false
	}
	return value, true
}

// LookupBurst is Lookup for each key, and is much faster on a large table. The value of a key that
// is not found means nothing.
func (t *Shared[K, V]) LookupBurst(keys []K, values []V, found []bool) {
	var hashes, places [sharedBurst]uint32
	for len(keys) > 0 {
		// Each step asks for the memory that the next reads, so that a burst waits for it together.
		n := min(len(keys), sharedBurst)
		for at := 0; at < n; at += prefetchRun {
			end := min(at+prefetchRun, n)
			t.hasher.hashEach(keys[at:end], hashes[at:end])
			for i := at; i < end; i++ {
				places[i] = uint32(t.home(hashes[i]))
			}
			prefetchAt(t.groups, places[at:end])
		}
		for at := 0; at < n; at += prefetchRun {
			end := min(at+prefetchRun, n)
			t.likelySlots(hashes[at:end], places[at:end], found[at:end])
			prefetchAt(t.entries, places[at:end])
		}
		for i := 0; i < n; i++ {
			if i += t.readSlots(keys[i:n], places[i:n], values[i:n], found[i:n]); i < n {
				found[i] = t.find(&keys[i], hashes[i], &values[i]) >= 0
			}
		}
		keys, values, found = keys[n:], values[n:], found[n:]
	}
}

// readSlots is read for each key that has a likely slot. It returns how many it passed before one that was in doubt.
func (t *Shared[K, V]) readSlots(keys []K, slots []uint32, values []V, found []bool) int {
	entries := t.entries
	slots, values, found = slots[:len(keys)], values[:len(keys)], found[:len(keys)]
	for i := range keys {
		if found[i] {
			e := &entries[slots[i]]
			version := e.version.Load()
			if e.key != keys[i] {
				return i
			}
			values[i] = e.value
			barrier.Load()
			if version&1 != 0 || e.version.Load() != version {
				return i
			}
		}
	}
	return len(keys)
}

// likelySlots turns each hash's home into the first slot that has its tag, if there is one.
func (t *Shared[K, V]) likelySlots(hashes, places []uint32, found []bool) {
	groups := t.groups
	for i, hash := range hashes {
		group := int(places[i])
		word := groups[group].Load()
		matches := matching(word, tagOf(hash))
		for left := len(groups); matches == 0 && word>>passedShift != 0 && left > 0; left-- {
			group = t.next(group)
			word = groups[group].Load()
			matches = matching(word, tagOf(hash))
		}
		if places[i], found[i] = 0, matches != 0; matches != 0 {
			places[i] = uint32(slotOf(group, matches))
		}
	}
}

// Store sets a key's value. It returns [ErrFull] if the key is new and does not fit.
func (t *Shared[K, V]) Store(key K, value V) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var old V
	hash := t.hasher.hash(&key)
	if slot := t.find(&key, hash, &old); slot >= 0 {
		t.entries[slot].write(&key, &value)
		return nil
	}
	return t.insert(&key, hash, &value)
}

// LookupOrStore returns a key's value if it has one, and otherwise stores and returns the given one.
func (t *Shared[K, V]) LookupOrStore(key K, value V) (actual V, found bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	hash := t.hasher.hash(&key)
	if t.find(&key, hash, &actual) >= 0 {
		return actual, true, nil
	}
	return value, false, t.insert(&key, hash, &value)
}

func (t *Shared[K, V]) insert(key *K, hash uint32, value *V) error {
	if t.Len() == t.limit {
		return ErrFull
	}
	t.count.Add(1)
	for group := t.home(hash); ; group = t.next(group) {
		word := t.groups[group].Load()
		if free := ^word & (tagInUse * eachTag); free != 0 {
			t.entries[slotOf(group, free)].write(key, value)
			t.groups[group].Store(word | tagOf(hash)<<(bits.TrailingZeros64(free)&^7))
			return nil
		}
		if word>>passedShift != maxPassed {
			t.groups[group].Store(word + 1<<passedShift)
		}
	}
}

// Delete removes a key, and reports whether it was there.
func (t *Shared[K, V]) Delete(key K) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	var value V
	slot := t.find(&key, t.hasher.hash(&key), &value)
	if slot >= 0 {
		t.remove(slot)
	}
	return slot >= 0
}

func (t *Shared[K, V]) remove(slot int) {
	t.groups[slot/groupSize].And(^(uint64(math.MaxUint8) << (slot % groupSize * 8)))
	for group := t.home(t.hasher.hash(&t.entries[slot].key)); group != slot/groupSize; group = t.next(group) {
		if word := t.groups[group].Load(); word>>passedShift != maxPassed {
			t.groups[group].Store(word - 1<<passedShift)
		}
	}
	t.count.Add(-1)
}

// Places returns the number that [Shared.Sweep] counts up to.
func (t *Shared[K, V]) Places() int { return len(t.groups) }

// Sweep visits the entries in the places from start up to end, a few in each, and deletes those
// that keep refuses. Sweeping a little on each turn ages a table without a pause. It holds the lock,
// so keep may look things up but must not change the table.
func (t *Shared[K, V]) Sweep(start, end int, keep func(key K, value V) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for group := start; group < min(end, len(t.groups)); group++ {
		for used := t.groups[group].Load() & (tagInUse * eachTag); used != 0; used &= used - 1 {
			if e := &t.entries[slotOf(group, used)]; !keep(e.key, e.value) {
				t.remove(slotOf(group, used))
			}
		}
	}
}
