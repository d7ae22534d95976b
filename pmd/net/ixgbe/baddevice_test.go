package ixgbe_test

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/ixgbesim"
)

const scribbledDepth = 64

// scribbler is a device that writes what it likes to its rings, and does nothing else.
type scribbler struct {
	*ixgbesim.Model
	bus sim.Bus
}

func (s *scribbler) Connect(bus sim.Bus) { s.bus = bus; s.Model.Connect(bus) }
func (*scribbler) Poll() bool            { return false }

// scribble takes 17 bytes at a time: a ring and a slot, and a descriptor.
func scribble(t testing.TB) func(data []byte) (received int) {
	s := &scribbler{Model: newModel(t, ixgbesim.Config{})}
	b := openOn(t, s, s.Model, "", ethdev.Config{Depth: scribbledDepth, MTU: 5000})
	b.awaitSpeed(10000)
	return func(data []byte) (received int) {
		b.device.Do(func() {
			for ; len(data) > 16; data = data[17:] {
				var base [8]byte
				s.ReadRegister(0, []int{0x1000, 0x6000}[data[0]>>7], base[:])
				testenv.Must(t, s.bus.Write(binary.LittleEndian.Uint64(base[:])+uint64(data[0]%scribbledDepth)*16, data[1:17]))
			}
		})
		burst := make([]mbuf.Buf, 32)
		burst = burst[:b.rx[0].Receive(burst)]
		for _, p := range burst {
			if p.Len() < 14 || p.Len() > b.Info().MaxFrame() {
				t.Fatalf("received a frame of %d bytes", p.Len())
			}
		}
		b.tx.SendOrDrop(burst)
		porttest.Offer(t, b.tx, b.cache, make([]byte, 15))
		if b.Stats().RxNoBuf != 0 {
			t.Fatal("the device has drained the pool")
		}
		return len(burst)
	}
}

func TestBadDescriptors(t *testing.T) {
	random, try, received := rand.New(rand.NewPCG(1, 2)), scribble(t), 0
	for round := range 3000 {
		var data []byte
		for range 40 {
			status := random.Uint64()
			if random.IntN(8) != 0 { // plausible, and at times without an end
				status = status&0xfffd | 1 | uint64(min(round/100%3, random.IntN(4), 1))<<1 | random.Uint64N(2100)<<32
			}
			data = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(append(data, byte(random.Uint32())), random.Uint64()), status)
		}
		received += try(data)
	}
	if received < 1000 {
		t.Errorf("only %d frames were plausible", received)
	}
}

func FuzzDescriptors(f *testing.F) {
	f.Add([]byte{9: 3, 13: 60, 16: 0})
	f.Fuzz(func(t *testing.T, data []byte) { scribble(t)(data) })
}
