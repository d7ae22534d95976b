package table

import (
	"encoding/binary"
	"math/bits"
)

// lookupGroup is how many addresses go down the trie together: a bit each in a
// uint64.
const lookupGroup = 64

func firstWord(addr [4]byte) uint32 { return binary.BigEndian.Uint32(addr[:]) }

func (t *trie) lookup(addr []byte) NextHop {
	e := load(t.entries, binary.BigEndian.Uint32(addr)>>t.rootShift())
	for depth := t.rootBytes; e.isLink(); depth++ {
		e = load(t.entries, e.node()*nodeSize+uint32(addr[depth]))
	}
	return e.hop()
}

// lookupBurst takes a group of addresses down one level at a time. No branch
// depends on a single entry, so a level's cache misses overlap.
func lookupBurst[A address](t *trie, addrs []A, hops []NextHop) {
	if len(hops) < len(addrs) {
		panic("table: LookupBurst has fewer hops than addresses")
	}
	for len(addrs) > 0 {
		n := min(len(addrs), lookupGroup)
		links := lookupRoot(t.entries, t.rootShift(), addrs[:n], hops)
		for depth := t.rootBytes; links != 0; depth++ {
			links = lookupLevel(t.entries, depth, links, addrs[:n], hops)
		}
		addrs, hops = addrs[n:], hops[n:]
	}
}

// lookupRoot returns a bit for each address that met a link. Its place in hops
// then holds the node's number.
func lookupRoot[A address](entries []uint32, shift uint, addrs []A, hops []NextHop) (links uint64) {
	hops = hops[:len(addrs)]
	for i := range addrs {
		a := &addrs[i]
		e := load(entries, (uint32((*a)[0])<<24|uint32((*a)[1])<<16|uint32((*a)[2])<<8|uint32((*a)[3]))>>(shift&31))
		hops[i] = e.hop()
		links |= e.linkBit() << (i & 63)
	}
	return links
}

// lookupLevel follows the links that the level above returned.
func lookupLevel[A address](entries []uint32, depth int, pending uint64, addrs []A, hops []NextHop) (links uint64) {
	hops = hops[:len(addrs)]
	for ; pending != 0; pending &= pending - 1 {
		i := bits.TrailingZeros64(pending)
		e := load(entries, uint32(hops[i])*nodeSize+uint32(addrs[i][depth]))
		hops[i] = e.hop()
		links |= e.linkBit() << (i & 63)
	}
	return links
}
