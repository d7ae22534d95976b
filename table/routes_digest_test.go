package table

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// Routes crowd into two words of the digest. Some hops equal nodes' numbers.
func TestCrowdedRoutesMatchALinearScan(t *testing.T) {
	s, want := openIPv4(t, RouteConfig{Routes: smallRootRoutes + 1}), routeList{}
	defer s.Close()
	var probes []netip.Addr
	for i := range 4 * digestSpan {
		probes = append(probes, netip.AddrFrom4([4]byte{10, 0, byte(i / 2), byte(i % 2 * 128)}))
	}
	random, hops := rand.New(rand.NewPCG(1, 2)), []NextHop{0, 1, 1 << 16, 1<<16 + 1, MaxNextHop}
	const changes = 2000
	helped := 0
	for range changes {
		p := netip.PrefixFrom(probes[random.IntN(len(probes))], 19+random.IntN(7)).Masked()
		if random.IntN(3) == 0 {
			want[p] = hops[random.IntN(len(hops))]
			testenv.Must(t, s.Add(p, want[p]))
		} else {
			s.Delete(p)
			delete(want, p)
		}
		if s.trie.digestHelps.Load() {
			helped++
		}
		for _, helps := range []bool{readsDigest, false} {
			s.trie.digestHelps.Store(helps)
			s.check(t, want, probes)
		}
		s.trie.judgeDigest(len(want))
	}
	if readsDigest && (helped == 0 || helped == changes) {
		t.Errorf("the digest was in use after %d changes of %d", helped, changes)
	}
	for p := range want {
		s.Delete(p)
	}
	if s.trie.spilled != 0 {
		t.Errorf("an empty table has %d spilled entries", s.trie.spilled)
	}
}

func TestDigestKeepsTheLongestPrefixes(t *testing.T) {
	cover := uint32(leaf(1, 16))
	for want, entries := range map[uint64][digestSpan]uint32{
		0x00000000_000002ff: {cover, cover, cover, cover, cover, cover, cover, cover},
		0x0000040c_00000381: {uint32(leaf(2, 24)), cover, uint32(leaf(3, 23)), uint32(leaf(3, 23)), cover, cover, cover, uint32(leaf(2, 24))},
		0x000002fb_00000602: {cover, uint32(link(5)), uint32(link(6)), cover, cover, cover, cover, cover},
	} {
		if got := digestWord(&entries); got != want {
			t.Errorf("%x gives %x, want %x", entries, got, want)
		}
	}
}
