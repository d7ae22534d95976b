package table

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/memlimit"
)

// An entry is a leaf or a link. Its upper 24 bits hold one more than the next
// hop or the node's number, so that untouched memory reads as NoRoute. Its low
// byte holds the length of the prefix that the answer came from, or linkLength.
type entry uint32

const vacant entry = 0

const (
	linkLength = 0xff // longer than any prefix
	nodeSize   = 256  // entries
	entrySize  = 4    // bytes
)

func leaf(hop NextHop, length int) entry { return entry(hop+1)<<8 | entry(length) }
func link(node uint32) entry             { return entry(node+1)<<8 | linkLength }

func (e entry) length() int  { return int(e & 0xff) }
func (e entry) hop() NextHop { return NextHop(e>>8) - 1 }
func (e entry) node() uint32 { return uint32(e>>8) - 1 }
func (e entry) isLink() bool { return e.length() == linkLength }

// linkBit is isLink as a number, for loops that must not branch.
func (e entry) linkBit() int { return (e.length() + 1) >> 8 }

// trie has a root that an address's first two or three bytes index, and nodes
// that each further byte does. Every leaf holds the final answer, so a lookup
// never goes back, and one atomic store takes an address from its old answer to
// its new one.
type trie struct {
	entries     []uint32 // the root, then the nodes; node n starts at n*nodeSize
	rootBytes   int
	digest      digest
	digestHelps atomic.Bool
	mapping     []byte
	closed      atomic.Bool

	_       [64]byte // keeps updates off the cache line that readers load
	nodes   nodePool
	spilled int // from the digest
}

func (t *trie) init(rootBytes, nodes, words int) (err error) {
	first := 1 << (8 * rootBytes) / nodeSize
	if t.mapping, t.digest, t.entries, err = mapEntries(words, (first+nodes)*nodeSize); err != nil {
		return fmt.Errorf("table: map %d MiB for routes: %w; lower RouteConfig.Nodes", (first+nodes)>>10, err)
	}
	clear(t.entries[:first*nodeSize]) // makes the root resident
	clear(t.digest)
	t.rootBytes = rootBytes
	t.nodes = nodePool{capacity: nodes, fresh: uint32(first), backed: uint32(first), end: uint32(first + nodes)}
	// Close keeps the addresses, as a lookup may be under way.
	runtime.AddCleanup(t, func(mapping []byte) { _ = unix.Munmap(mapping) }, t.mapping)
	return nil
}

// back makes sure that the process has memory for the next n nodes.
func (t *trie) back(n int) error {
	const step = 1 << 10 // nodes; no route needs as many
	p := &t.nodes
	if n <= len(p.free)+int(p.backed-p.fresh) {
		return nil
	}
	more := min(step, p.end-p.backed)
	return memlimit.Take(memlimit.Request{Mapped: int64(more) * nodeSize * entrySize}, func() {
		clear(t.entries[p.backed*nodeSize:][:more*nodeSize])
		p.backed += more
	})
}

// close gives the pages back. They then read as zeros, which do a lookup no harm
// until it reaches checkOpen.
func (t *trie) close() error {
	if t.closed.Swap(true) {
		return nil
	}
	t.nodes = nodePool{}
	_ = unix.Munlock(t.mapping) // after mlockall, the advice would be refused
	return unix.Madvise(t.mapping, unix.MADV_DONTNEED)
}

// checkOpen ends each lookup, and so also keeps the mapping alive for it.
func (t *trie) checkOpen() {
	if t.closed.Load() {
		panic("table: lookup in a closed route table; stop the workers, or unlink the table and call Synchronize, before Close")
	}
}

// rootShift brings an address's first four bytes down to an index in the root.
func (t *trie) rootShift() uint { return uint(32-8*t.rootBytes) & 31 }

func (t *trie) rootIndex(path *[16]byte) uint32 {
	return firstWord([4]byte(path[:])) >> t.rootShift()
}

func load(entries []uint32, at uint32) entry { return entry(atomic.LoadUint32(&entries[at])) }

// store pairs with load: who sees a link also sees how its node was filled.
func (t *trie) store(at uint32, e entry) { atomic.StoreUint32(&t.entries[at], uint32(e)) }

func (t *trie) node(n uint32) []uint32 { return t.entries[n*nodeSize:][:nodeSize] }

// reach follows links along a prefix, and returns the entry at which they end.
func (t *trie) reach(path *[16]byte, length int) (at uint32, depth int) {
	at, depth = t.rootIndex(path), t.rootBytes
	for ; 8*depth < length && load(t.entries, at).isLink(); depth++ {
		at = load(t.entries, at).node()*nodeSize + uint32(path[depth])
	}
	return at, depth
}

// missing returns how many nodes insert would take for a prefix.
func (t *trie) missing(path *[16]byte, length int) int {
	_, depth := t.reach(path, length)
	return max((length+7)/8-depth, 0)
}

// insert adds or replaces a route. The missing nodes must be ready.
func (t *trie) insert(path *[16]byte, route entry) {
	length := route.length()
	defer t.restore(t.withdraw(path, length))
	at, depth := t.reach(path, length)
	for ; 8*depth < length; depth++ {
		// The new node gives the same answers as the leaf that it replaces.
		n, inherited := t.nodes.take(), t.entries[at]
		node := t.node(n)
		for i := range node {
			node[i] = inherited
		}
		t.store(at, link(n))
		at = n*nodeSize + uint32(path[depth])
	}
	t.paint(at, 1<<(8*depth-length), length, route)
}

// remove hands a route's addresses to cover, and retires the nodes that only
// that route needed.
func (t *trie) remove(path *[16]byte, length int, cover entry) {
	defer t.restore(t.withdraw(path, length))
	var links [16]uint32 // by depth, where the link to that depth's node is
	at, depth := t.rootIndex(path), t.rootBytes
	for ; 8*depth < length; depth++ {
		links[depth] = at
		at = load(t.entries, at).node()*nodeSize + uint32(path[depth])
	}
	t.paint(at, 1<<(8*depth-length), length, cover)
	for depth--; depth >= t.rootBytes; depth-- {
		n := load(t.entries, links[depth]).node()
		for _, e := range t.node(n) {
			if entry(e).length() > 8*depth {
				return
			}
		}
		// The node stays intact for the readers that are still in it.
		t.store(links[depth], cover)
		t.nodes.retire(n)
	}
}

// paint puts e in each leaf, in or below count entries, whose prefix is no
// longer than length.
func (t *trie) paint(first, count uint32, length int, e entry) {
	for at := first; at < first+count; at++ {
		if old := entry(t.entries[at]); old.isLink() {
			t.paint(old.node()*nodeSize, nodeSize, length, e)
		} else if old.length() <= length {
			t.store(at, e)
		}
	}
}

// nodePool hands out node numbers.
type nodePool struct {
	capacity   int
	fresh, end uint32   // the nodes that were never used, and take no memory yet
	backed     uint32   // but for those below this one
	free       []uint32 // out of every reader's sight
	retired    []uint32 // unlinked, but a reader may still be in them
	reclaimed  uint64   // how many have ever left retired
}

// reclaimBatch is how many retired nodes are worth a grace period while there
// are still fresh ones. It bounds the memory that churn wastes.
const reclaimBatch = 1024

func (p *nodePool) unused() int { return len(p.free) + int(p.end-p.fresh) + len(p.retired) }

// shouldReclaim reports whether a grace period is due before n nodes are taken.
func (p *nodePool) shouldReclaim(n int) bool {
	return n > len(p.free) && (n > p.unused()-len(p.retired) || len(p.retired) >= reclaimBatch)
}

// reclaim frees those that remain of the first upTo nodes ever retired.
func (p *nodePool) reclaim(upTo uint64) {
	if upTo > p.reclaimed {
		n := min(int(upTo-p.reclaimed), len(p.retired)) // there are none after close
		p.free, p.retired, p.reclaimed = append(p.free, p.retired[:n]...), slices.Delete(p.retired, 0, n), upTo
	}
}

func (p *nodePool) take() (n uint32) {
	if last := len(p.free) - 1; last >= 0 {
		n, p.free = p.free[last], p.free[:last]
		return n
	}
	p.fresh++
	return p.fresh - 1
}

func (p *nodePool) retire(n uint32) { p.retired = append(p.retired, n) }
