package acl

import "golang.org/x/sys/cpu"

func (s *ruleSet) scan(leaves []link, keys []byte, ranks []uint32) {
	if cpu.X86.HasAVX2 {
		scanAVX2(&s.lines[0], leaves, &keys[0], s.keyLen, &ranks[0])
	} else {
		s.scanPortable(leaves, keys, ranks)
	}
}

// scanAVX2 is scanPortable for at least one key, but goes by the columns alone.
//
//go:noescape
func scanAVX2(lines *line, leaves []link, keys *byte, keyLen int, ranks *uint32)
