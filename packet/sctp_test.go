package packet_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/packet"
)

func chunk(kind byte, length int) []byte {
	data := slices.Concat([]byte{kind, 0, byte(length >> 8), byte(length)}, noise(1, length-4))
	return append(data, make([]byte, -length&3)...)
}

func TestCutSCTP(t *testing.T) {
	const data, auth = 0, 15
	rapid.Check(t, func(t *rapid.T) {
		inner := drawSpec(t)
		inner.other = packet.ProtocolSCTP
		u, tunnelled := drawTunnel(t, inner), rapid.Bool().Draw(t, "tunnelled")
		frame := func(number int, finished bool, chunks []byte) []byte {
			s, sctp := inner, slices.Concat([]byte{0, 1, 0, 2, 3, 4, 5, 6, 0, 0, 0, 0}, chunks)
			if s.id += uint16(number); finished {
				binary.LittleEndian.PutUint32(sctp[8:], crc32.Checksum(sctp, crc32.MakeTable(crc32.Castagnoli)))
			}
			if tunnelled {
				return u.wrap(t, number, s.link(s.network(t, sctp)))
			}
			return s.link(s.network(t, sctp))
		}
		packets := [][]byte{
			slices.Concat(chunk(data, 301), chunk(data, 296)),
			chunk(data, 1001),
			slices.Concat(chunk(auth, 28), chunk(data, 500), chunk(data, 500)),
			slices.Concat(chunk(auth, 28), chunk(data, 17)),
		}
		merged, limit := frame(0, false, slices.Concat(packets...)), len(frame(0, false, packets[0]))
		for i, chunks := range packets {
			var got []byte
			if got, merged = packet.CutSCTP(nil, merged, limit); !bytes.Equal(got, frame(i, true, chunks)) {
				t.Fatalf("frame %d is %x, want %x", i, got, frame(i, true, chunks))
			}
		}
		if len(merged) != 0 {
			t.Fatalf("%d bytes are left", len(merged))
		}
		for _, other := range [][]byte{frame(0, true, packets[0]), frame(0, false, packets[1][:900]), frame(0, false, make([]byte, 8))} {
			if first, _ := packet.CutSCTP(nil, other, limit); first != nil {
				t.Fatalf("a finished or malformed packet was cut: %x", other)
			}
		}
	})
}
