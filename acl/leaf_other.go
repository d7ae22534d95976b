//go:build !amd64

package acl

func (s *ruleSet) scan(leaves []link, keys []byte, ranks []uint32) {
	s.scanPortable(leaves, keys, ranks)
}
