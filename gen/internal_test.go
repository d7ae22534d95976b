package gen

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestChecksumOfEverySum(t *testing.T) {
	for _, base := range []uint64{1, 1<<32 - 100, 1<<43 - 100} {
		for sum := base; sum < base+1<<17; sum++ {
			tcp, udp := checksumOf(sum, 0), checksumOf(sum, 1)
			if (sum+uint64(tcp))%0xffff != 0 || (sum+uint64(udp))%0xffff != 0 || tcp == 0xffff || udp == 0 {
				t.Fatalf("the sum %#x gives %#x in TCP and %#x in UDP", sum, tcp, udp)
			}
		}
	}
}

// Numbers cross 2^32, and jump by more than the window and by over 2^31.
func TestStreamAgreesWithASet(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		s := stream{sender: new(sender), seen: make([]uint64, 4)}
		seen, made := map[uint64]bool{}, uint64(1<<32-200)
		for range 200 {
			made += rapid.SampledFrom([]uint64{0, 0, 1, 1, 5, 64, 300, 3 << 30}).Draw(t, "more")
			s.sender.made.Store(made)
			number := made - 1 - rapid.Uint64Range(0, 190).Draw(t, "age")
			got, ok := s.widen(uint32(number))
			if !ok || got != number || s.mark(number) != seen[number] {
				t.Fatalf("frame %d of %d is taken for %d, %v; it has come before: %v", number, made, got, ok, seen[number])
			}
			seen[number] = true
		}
	})
}
