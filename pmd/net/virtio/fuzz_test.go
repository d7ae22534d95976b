package virtio_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	wire "github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/virtio"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/virtionet"
)

const fuzzRingSize = 8

// move is a device's next used entry, and the header of that receive buffer.
type move struct {
	Sent   bool  // the entry is for the transmit ring
	Poll   bool  // the driver looks after this one
	Skip   int8  // entries, beside this one
	Size   uint8 // of the frame that the driver then sends, in units of 16 bytes
	Entry  wire.UsedElem
	Header [12]byte
}

// play writes a move at a ring's position, and returns the next position.
func (f *faulty) play(m move, ring int, at uint16, packed bool) uint16 {
	descs, used, slot, next := f.area(ring, 0), f.area(ring, 2), at%fuzzRingSize, at+1+uint16(m.Skip)
	if addr := le.Uint64(descs[wire.DescLen*(m.Entry.ID%fuzzRingSize):]); !m.Sent && addr != 0 {
		copy(f.bus.Window(addr, len(m.Header), sim.Write), m.Header[:])
	}
	if packed {
		flags := uint32(wire.DescAvail|wire.DescUsed) * uint32(1-at/fuzzRingSize%2)
		le.PutUint32(descs[wire.DescLen*slot+8:], m.Entry.Len)
		le.PutUint32(descs[wire.DescLen*slot+12:], m.Entry.ID^flags<<16)
	} else {
		le.PutUint64(used[4+8*slot:], uint64(m.Entry.Len)<<32|uint64(m.Entry.ID))
		le.PutUint16(used[2:], next)
	}
	return next
}

// FuzzRings has a device use any entries. The port must deliver no runt and no
// buffer twice, count what it delivers, say why if it stops, and leak nothing.
func FuzzRings(f *testing.F) {
	var moves []move
	for i := range uint32(2 * fuzzRingSize) {
		m := move{Poll: i%3 != 1, Size: uint8(i * 12), Entry: wire.UsedElem{ID: i % fuzzRingSize, Len: 72}, Header: [12]byte{10: 1 + byte(i%3%2)}}
		if moves = append(moves, m); i == 5 {
			moves = append(moves, move{Sent: true, Poll: true})
		}
	}
	script, err := binary.Append(nil, le, moves)
	testenv.Must(f, err)
	for options := range uint8(8) {
		f.Add(script, options)
	}
	f.Fuzz(func(t *testing.T, script []byte, options uint8) {
		rings := virtio.Rings{Size: fuzzRingSize, Packed: options&1 != 0, NoInOrder: options&2 != 0, NoMergeable: options&4 != 0}
		bad := &faulty{Model: newModel(t, virtionet.Config{})}
		rt, device := sim.Start(t, bad)
		port, err := virtio.Open(rt, virtio.Options{Address: device.Address(), Rings: rings}, ethdev.Config{Pool: newPool(t, rt, mbuf.PoolConfig{Size: 256})})
		testenv.Must(t, err)
		e := lease(t, port)
		device.SetManual(true)

		var at [2]uint16
		var burst [fuzzRingSize]mbuf.Buf
		var packets, length uint64
		held := map[uintptr]bool{}
		const mostMoves = 64
		in := bytes.NewReader(script[:min(len(script), mostMoves*binary.Size(move{}))])
		for m := (move{}); binary.Read(in, le, &m) == nil; {
			ring := map[bool]int{true: 1}[m.Sent]
			device.Do(func() {
				status := []byte{0}
				if bad.ReadRegister(modelBAR, wire.CommonStatus, status); status[0]&byte(wire.StatusDriverOK) != 0 {
					at[ring] = bad.play(m, ring, at[ring], rings.Packed)
				}
			})
			if !m.Poll {
				continue
			}
			for _, b := range burst[:e.rx[0].Receive(burst[:])] {
				t.Cleanup(func() { e.cache.Free(b) })
				if packets, length = packets+1, length+uint64(b.Len()); b.Len() < packet.EthernetLen {
					t.Fatalf("a frame of %d bytes was delivered", b.Len())
				}
				for segment := b; !segment.IsZero(); segment = segment.Next() {
					if held[segment.Addr()] {
						t.Fatal("a buffer was delivered twice")
					}
					held[segment.Addr()] = true
				}
			}
			e.offer(0, frame(stranger, 0, 60+16*int(m.Size)))
		}
		if stats := e.Stats(); stats.RxPackets != packets || stats.RxBytes != length {
			t.Fatalf("%d frames of %d bytes were counted as %+v", packets, length, stats)
		}
		if link := e.Link(); !link.Up && link.Reason == "" {
			t.Fatal("the link is down without a reason")
		}
	})
}
