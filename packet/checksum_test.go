package packet

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/gopacket/gopacket"
	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestChecksumAgreesWithGopacket(t *testing.T) {
	random := make([]byte, 1<<16+64)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	lengths := []int{1500, 9001, 1<<16 - 1}
	for n := range 700 {
		lengths = append(lengths, n)
	}
	for _, source := range [][]byte{random, bytes.Repeat([]byte{0xff}, len(random)), make([]byte, len(random))} {
		for _, n := range lengths {
			for _, skew := range []int{0, 1, 7, 33} {
				data := source[skew:][:n]
				want := gopacket.FoldChecksum(gopacket.ComputeChecksum(data, 0))
				if got, portable := Checksum(data), ^sumWords(data, 0); got != want || portable != want {
					t.Fatalf("%d bytes at %d: %#x, in Go %#x, want %#x", n, skew, got, portable, want)
				}
			}
		}
	}
}

func TestIncrementalEqualsFull(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		// No header is all zeros, where the two forms of zero would differ.
		data := append(rapid.SliceOfN(rapid.Byte(), 2, 80).Draw(t, "data"), 1)
		at := 2 * rapid.IntRange(0, len(data)/2-1).Draw(t, "word")
		after := rapid.SliceOfN(rapid.Byte(), 1, len(data)-1-at).Draw(t, "after")
		before, checksum := slices.Clone(data[at:at+len(after)]), Checksum(data)
		copy(data[at:], after)
		if got, want := UpdateChecksum(checksum, before, after), Checksum(data); got != want {
			t.Fatalf("got %#x, want %#x", got, want)
		}
	})
}

func BenchmarkChecksum(b *testing.B) {
	for _, n := range []int{20, 64, 128, 256, 1500, 9000} {
		data := bytes.Repeat([]byte{0xa5}, n)
		b.Run(strconv.Itoa(n)+"/best", func(b *testing.B) {
			b.SetBytes(int64(n))
			for b.Loop() {
				sum(data)
			}
		})
		b.Run(strconv.Itoa(n)+"/go", func(b *testing.B) {
			b.SetBytes(int64(n))
			for b.Loop() {
				sumWords(data, 0)
			}
		})
	}
}
