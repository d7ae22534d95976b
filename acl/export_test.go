package acl

// Shape returns how many trees the classifier has, and the bytes of its nodes and leaves.
func (c *Classifier) Shape() (trees, bytes int) {
	s := c.rules.Load()
	return len(s.roots), 1024*len(s.nodes) + lineBytes*len(s.lines)
}

// LookupPortable is Lookup without assembly.
func (c *Classifier) LookupPortable(key []byte) uint32 {
	s := c.rules.Load()
	ranks, leaves := []uint32{uint32(len(s.results) - 1)}, [group]link{}
	for _, root := range s.roots {
		s.descend(root, key, 1, &leaves)
		s.scanPortable(leaves[:1], key, ranks)
	}
	return s.results[ranks[0]]
}
