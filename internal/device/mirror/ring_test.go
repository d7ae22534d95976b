package mirror

import (
	"bytes"
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// Whatever is staged, withdrawn, handed back and read, the reader gets the sent
// packets whole and in order, and each one that it misses is counted in its place.
func TestRingAgainstAList(t *testing.T) {
	testenv.Seeded(t)
	cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{DataRoom: 256}))
	rapid.Check(t, func(r *rapid.T) {
		snapLen := rapid.SampledFrom([]int{4, 100, 5000}).Draw(r, "snapLen")
		wanted := func(mbuf.Buf) bool { return true }
		var filter func(mbuf.Buf) bool
		if rapid.Bool().Draw(r, "filtered") {
			wanted = func(b mbuf.Buf) bool { return b.Len()%3 != 0 }
			filter = wanted
		}
		tap := NewTap([]Source{{Sent: true}}, 0, snapLen, filter)
		ring := tap.Rings[0]
		ring.slots, ring.data = ring.slots[:16], ring.data[:2048]
		ring.next = math.MaxUint32 - 20
		ring.head.Store(ring.next)
		ring.tail.Store(ring.next)

		var sent [][]byte
		var serial, read, lost int
		drain := func(most int) {
			for _, p := range Drain(tap) {
				lost += int(p.Lost)
				want := sent[read+lost]
				if p.WireLen != len(want) || !bytes.Equal(p.Data, want[:min(len(want), snapLen)]) {
					r.Fatalf("after %d read and %d lost, got %d bytes %x, want %x", read, lost, p.WireLen, p.Data, want)
				}
				if read, most = read+1, most-1; most == 0 {
					break
				}
			}
		}
		r.Repeat(map[string]func(*rapid.T){
			"read": func(r *rapid.T) { drain(rapid.IntRange(1, 20).Draw(r, "most")) },
			"send": func(r *rapid.T) {
				var burst []mbuf.Buf
				for _, half := range rapid.SliceOfN(rapid.IntRange(1, 400), 1, 10).Draw(r, "lengths") {
					serial++
					burst = append(burst, pooltest.Packet(t, cache, bytes.Repeat([]byte{byte(serial), byte(serial >> 8)}, half)))
				}
				defer cache.Free(burst...)
				ring.Stage(burst)
				taken := rapid.IntRange(0, len(burst)).Draw(r, "taken")
				for _, b := range burst[:taken] {
					switch rapid.SampledFrom([]string{"send", "send", "drop", "drop a copy"}).Draw(r, "fate") {
					case "send":
						if wanted(b) {
							sent = append(sent, pooltest.Bytes(b))
						}
					case "drop":
						ring.Withdraw(b)
					default:
						other, _ := cache.Copy(b)
						ring.Withdraw(other)
						cache.Free(other)
					}
				}
				ring.Commit(taken)
			},
		})
		if drain(-1); read+int(tap.Lost()) != len(sent) {
			r.Fatalf("%d read and %d lost of %d", read, tap.Lost(), len(sent))
		}
	})
}

func TestHeldTagIsPutInPlace(t *testing.T) {
	cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{}))
	b := pooltest.Packet(t, cache, []byte("destinsourcetype"))
	defer cache.Free(b)
	b.SetVLAN(mbuf.VLAN{TPID: 0x8100, TCI: 7})
	const want = "destinsource\x81\x00\x00\x07type"
	for snapLen := 1; snapLen <= len(want); snapLen++ {
		tap := NewTap([]Source{{}}, 0, snapLen, nil)
		tap.Rings[0].Record(Moved, b)
		var got Packet
		for _, got = range Drain(tap) {
		}
		if string(got.Data) != want[:snapLen] || got.WireLen != len(want) {
			t.Errorf("cut to %d: got %q of %d bytes", snapLen, got.Data, got.WireLen)
		}
	}
}
