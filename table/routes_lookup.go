package table

import "encoding/binary"

// lookupGroup is how many addresses go down the trie together.
const lookupGroup = 64

func firstWord(addr [4]byte) uint32 { return binary.BigEndian.Uint32(addr[:]) }

func (t *trie) lookup(addr []byte) NextHop {
	e := load(t.entries, binary.BigEndian.Uint32(addr)>>t.rootShift())
	for depth := t.rootBytes; e.isLink(); depth++ {
		e = load(t.entries, e.node()*nodeSize+uint32(addr[depth]))
	}
	t.checkOpen()
	return e.hop()
}

// A descent is the addresses of a group that have not reached a leaf.
type descent struct {
	at  [lookupGroup]uint32 // the entry that each needs next
	who [lookupGroup]uint8  // its place in the group
}

func checkBurst(addrs, hops int) {
	if hops < addrs {
		panic("table: LookupBurst has fewer hops than addresses")
	}
}

// lookupBurst is the twin of the assembly. It takes a group of addresses down one
// level at a time. No branch depends on a single entry, so a level's cache
// misses overlap.
func lookupBurst[A address](t *trie, addrs []A, hops []NextHop) {
	var d descent
	entries, shift := t.entries, t.rootShift()
	for len(addrs) > 0 {
		group := addrs[:min(len(addrs), lookupGroup)]
		for i := range group {
			a := &group[i]
			d.at[i], d.who[i] = (uint32((*a)[0])<<24|uint32((*a)[1])<<16|uint32((*a)[2])<<8|uint32((*a)[3]))>>shift, uint8(i)
		}
		for n, depth := len(group), t.rootBytes; n > 0; depth++ {
			n = d.step(entries, n, hops)
			for i, who := range d.who[:n] {
				d.at[i] = uint32(hops[who])*nodeSize + uint32(group[who][depth])
			}
		}
		addrs, hops = addrs[len(group):], hops[len(group):]
	}
}

// step loads n entries into hops, and keeps the addresses that met a link.
func (d *descent) step(entries []uint32, n int, hops []NextHop) (links int) {
	for i, at := range d.at[:n] {
		hops[d.who[i]] = NextHop(load(entries, at))
	}
	for _, who := range d.who[:n] {
		e := entry(hops[who])
		hops[who] = e.hop()
		d.who[links%lookupGroup] = who
		links += e.linkBit()
	}
	return links
}
