//go:build !amd64

package table

const readsDigest = false

func lookupBurstIPv4(t *trie, addrs [][4]byte, hops []NextHop) { lookupBurst(t, addrs, hops) }

func lookupBurstIPv6(t *trie, addrs [][16]byte, hops []NextHop) { lookupBurst(t, addrs, hops) }
