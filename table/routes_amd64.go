package table

const readsDigest = true

func lookupBurstIPv4(t *trie, addrs [][4]byte, hops []NextHop) {
	for first := 0; first < len(addrs); first += lookupGroup {
		end := min(first+lookupGroup, len(addrs))
		switch {
		case t.digestHelps.Load():
			lookupDigest(&t.entries[0], t.digest, addrs[first:end], hops[first:end])
		case t.rootBytes == 3:
			lookupIPv4Root24(t.entries, addrs[first:end], hops[first:end])
		default:
			descend(&t.entries[0], t.rootBytes, &addrs[first][0], 4, hops[first:end])
		}
	}
}

func lookupBurstIPv6(t *trie, addrs [][16]byte, hops []NextHop) {
	for first := 0; first < len(addrs); first += lookupGroup {
		end := min(first+lookupGroup, len(addrs))
		descend(&t.entries[0], t.rootBytes, &addrs[first][0], 16, hops[first:end])
	}
}

// descend is lookupBurst for 1 to lookupGroup addresses, one for each hop.
//
//go:noescape
func descend(entries *uint32, rootBytes int, addrs *byte, addrSize int, hops []NextHop)

// lookupIPv4Root24 is descend where links are rare, and lead only to leaves.
//
//go:noescape
func lookupIPv4Root24(entries []uint32, addrs [][4]byte, hops []NextHop)

// lookupDigest is descend for a table with a digest.
//
//go:noescape
func lookupDigest(entries *uint32, d digest, addrs [][4]byte, hops []NextHop)

// The frame of descend has eight bytes for each address.
const _ = uint(512 - 8*lookupGroup)
