package memif_test

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/memif"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

// move is what a peer does to one ring: it writes a slot, and moves its index.
type move struct {
	Out  bool // the ring that carries the peer's frames
	Slot uint8
	Step int8
	wire.Descriptor
}

// FuzzRings has a peer of either role make any moves, with the port polled after
// each. The port must deliver only frames that it counts, write nowhere that it
// was not offered, say why if it hangs up, and leak nothing.
func FuzzRings(f *testing.F) {
	for _, length := range []uint32{64, 2048} {
		var moves []move
		for i := range uint8(3) {
			d := wire.Descriptor{Length: length, Offset: fakeBuffers + uint32(i)*length}
			moves = append(moves, move{false, i, 1, d})
			d.Flags = uint16(i % 2 * wire.Next)
			moves = append(moves, move{true, i, int8(i), d})
		}
		script, err := binary.Append(nil, binary.LittleEndian, moves)
		testenv.Must(f, err)
		f.Add(script, true, false)
		f.Add(script, false, false)
		f.Add(script, false, true)
	}
	h, socket := newHostWith(f, mbuf.PoolConfig{Size: 512}), testenv.SocketPath(f)
	f.Fuzz(func(t *testing.T, script []byte, server, zeroCopy bool) {
		h.TB = t
		var e *end
		var peer *fake
		if server {
			e = h.open(memif.Options{Server: true, Socket: socket})
			client := dialFake(t, socket)
			client.connect()
			peer = client.fake
		} else {
			l := listenFake(t, socket)
			e = h.open(memif.Options{Socket: socket, ZeroCopy: zeroCopy, SharePool: zeroCopy})
			peer = acceptFake(t, l)
			peer.serve()
		}
		waitUp(e)
		e.receive(0)

		// The last page stays blank, unless an offer names it or could rewrite the rings.
		const guard = fakeRegionSize - 4096
		var received, length uint64
		var offeredGuard bool
		for m, in := (move{}), bytes.NewReader(script); binary.Read(in, binary.LittleEndian, &m) == nil; {
			peer.play(m, server)
			offeredGuard = offeredGuard || !m.Out && (m.Offset < fakeBuffers || uint64(m.Offset)+uint64(m.Length) > guard)
			for _, got := range e.receive(0) {
				received, length = received+1, length+uint64(len(got))
			}
			e.offer(0, frame(0, []int{60, 1514, 3000}[m.Slot/fakeSlots%3]))
		}
		if stats := e.Stats(); stats.RxPackets != received || stats.RxBytes != length {
			t.Fatalf("%d frames of %d bytes were counted as %+v", received, length, stats)
		}
		if server && !offeredGuard && slices.Max(peer.mappings[0].Bytes[guard:]) != 0 {
			t.Fatal("the server wrote outside the buffers that it was offered")
		}
		if link := e.Link(); !link.Up && link.Reason == "" {
			t.Fatal("the link is down without a reason")
		}
		if zeroCopy {
			peer.conn.Close() // or closing waits a second for it
		}
		if e.close(); h.pool.Available() != h.pool.Size() {
			t.Fatalf("%d buffers leaked", h.pool.Size()-h.pool.Available())
		}
	})
}

func (f *fake) play(m move, asClient bool) {
	r := f.in
	if m.Out {
		r = f.out
	}
	index := &r.Tail
	if asClient {
		index = &r.Head
	}
	r.slots[m.Slot%fakeSlots].Descriptor = m.Descriptor
	publish(index, *index+uint16(m.Step))
}
