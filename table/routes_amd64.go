package table

func lookupBurstIPv4(t *trie, addrs [][4]byte, hops []NextHop) {
	if t.rootBytes != 3 {
		lookupBurst(t, addrs, hops)
		return
	}
	for len(addrs) > 0 {
		n := min(len(addrs), lookupGroup)
		lookupIPv4Root24(t.entries, addrs[:n], hops)
		addrs, hops = addrs[n:], hops[n:]
	}
}

// lookupIPv4Root24 is lookupBurst for 1 to lookupGroup IPv4 addresses and a
// 24-bit root.
//
//go:noescape
func lookupIPv4Root24(entries []uint32, addrs [][4]byte, hops []NextHop)
