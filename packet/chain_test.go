package packet_test

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

func TestChecksumFromCrossesSegments(t *testing.T) {
	check(t, func(t *rapid.T, c *mbuf.Cache) {
		data := noise(rapid.Uint32().Draw(t, "noise"), rapid.IntRange(1, 600).Draw(t, "length"))
		offset, seed := rapid.IntRange(-1, len(data)+1).Draw(t, "offset"), rapid.Uint16().Draw(t, "seed")
		b := drawChain(t, c, data)
		defer c.Free(b)
		covered := append([]byte{byte(seed >> 8), byte(seed)}, data[min(max(offset, 0), len(data)):]...)
		equal(t, "the checksum", packet.ChecksumFrom(b, offset, seed), slowChecksum(covered))
	})
}
