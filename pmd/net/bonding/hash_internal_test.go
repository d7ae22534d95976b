package bonding

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
)

func TestWhatEachPolicyHashes(t *testing.T) {
	cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 64}))
	const (
		link, otherLink = "020000000001 020000000002", "020000000001 020000000003"
		ports           = "1234 0035 00000000"
		addresses6      = "20010db8000000000000000000000001 20010db8000000000000000000000002"
	)
	ipv4 := func(fragment, host int) string {
		return fmt.Sprintf("0800 45000000 0007%04x 40110000 c0000201 c00002%02x", fragment, host)
	}
	ipv6 := func(next int) string { return fmt.Sprintf("86dd 60000000 0000%02x40", next) + addresses6 }
	v4, v6 := link+ipv4(0, 2)+ports, link+ipv6(17)+ports
	for _, c := range []struct {
		name, a, b string
		same       [3]bool // by policy
	}{
		{"Ethernet address", v4, otherLink + ipv4(0, 2) + ports, [3]bool{false, false, true}},
		{"IP address", v4, link + ipv4(0, 3) + ports, [3]bool{true, false, false}},
		{"port", v4, link + ipv4(0, 2) + "1235 0035", [3]bool{true, true, false}},
		{"IPv6 port", v6, link + ipv6(17) + "1235 0035", [3]bool{true, true, false}},
		{"not IP", link + "0806", otherLink + "0806", [3]bool{}},
		{"tags", v4, link + "88a80001 81000002" + ipv4(0, 2) + ports, [3]bool{true, true, true}},
		{"IPv6 options", v6, link + ipv6(60) + "1100 000000000000" + ports, [3]bool{true, true, true}},
		{"first fragment", v4, link + ipv4(0x2000, 2) + ports, [3]bool{true, true, true}},
		{"later fragment", link + ipv4(0x2000, 2) + ports, link + ipv4(1, 2) + "ffffffff", [3]bool{true, true, true}},
		{"first IPv6 fragment", v6, link + ipv6(44) + "11000001 00000009" + ports, [3]bool{true, true, true}},
		{"later IPv6 fragment", link + ipv6(44) + "11000001 00000009" + ports, link + ipv6(44) + "11000008 00000009 ffffffff", [3]bool{true, true, true}},
	} {
		for policy, same := range c.same {
			h := &hasher{policy: Policy(policy)}
			hash := func(text string, cutAt int) uint32 {
				frame, _ := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
				for n := 14; n < len(frame); n++ { // no truncation may panic
					b := pooltest.Packet(t, cache, frame[:n])
					(&hasher{policy: L34}).flow(b)
					cache.Free(b)
				}
				b := pooltest.Packet(t, cache, frame[:min(cutAt, len(frame))])
				if cutAt < len(frame) {
					b.Chain(pooltest.Packet(t, cache, frame[cutAt:]))
				}
				defer cache.Free(b)
				return h.flow(b)
			}
			if got := hash(c.a, 1000) == hash(c.b, 5); got != same {
				t.Errorf("%s, policy %d: same hash is %v", c.name, policy, got)
			}
		}
	}
}
