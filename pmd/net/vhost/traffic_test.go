package vhost_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/vhost"
)

var shapes = []shape{{}, {}, {}, {}, {cuts: []int{12}}, {cuts: []int{5, 0, 20}}, {indirect: true}, {cuts: []int{1, 30}, indirect: true}}

// exchange passes random bursts each way, and leaves buffers waiting in both
// rings when it calls between.
func exchange(h *host, g *guest, rounds int, between func()) {
	random := rand.New(rand.NewPCG(1, 2))
	anyShape := func() shape { return shapes[random.IntN(len(shapes))] }
	mergeable := g.features.Has(virtio.NetMergeable)
	for range rounds {
		var sent [][]byte
		for n := random.IntN(40); n > 0 && g.tx.room() >= 4; n-- {
			sent = append(sent, frame(random.Int(), 14+random.IntN([]int{100, 100, 5000}[random.IntN(3)])))
			g.send(sent[len(sent)-1], anyShape())
		}
		for g.rx.room() >= 4 || g.rx.room() > 0 && random.IntN(2) == 0 {
			s, n := anyShape(), 5100
			if g.rx.room() < 4 {
				s = shape{}
			}
			if mergeable {
				n = 600
			}
			g.post(n, s)
		}
		between()
		wantFrames(h, h.receive(), sent...)
		if n := len(g.tx.collect()); n != len(sent) {
			h.Fatalf("%d of %d buffers came back", n, len(sent))
		}
		n := h.send(sent...)
		got, headers := g.receive()
		wantFrames(h, got, sent[:n]...)
		if n == 0 && len(sent) > 0 || slices.ContainsFunc(headers, func(h [10]byte) bool { return h != [10]byte{} }) {
			h.Fatalf("%d of %d frames were sent, with headers %x", n, len(sent), headers)
		}
	}
}

func TestEveryShapeOfBuffer(t *testing.T) {
	eachLayout(t, func(t *testing.T, features virtio.Features) {
		variants := []virtio.Features{features, features | virtio.NetMergeable | virtio.NetChecksum | virtio.EventIndex}
		size := 61 // a packed ring may have any
		if !features.Has(virtio.RingPacked) {
			if size = 64; !cpu.IsBigEndian {
				variants = append(variants, features&^virtio.Version1&^vhostuser.FeatureProtocol)
			}
		}
		for _, features := range variants {
			h, g := connected(t, features, size)
			exchange(h, g, 200, func() {})
		}
	})
}

func TestBuffersAcrossRegions(t *testing.T) {
	eachLayout(t, func(t *testing.T, features virtio.Features) {
		h, g := connected(t, features, 8)
		for before := range uint64(120) { // the seam falls in the header, the frame, and the table
			s := shape{indirect: before%2 == 0}
			g.free = seam - before
			g.send(frame(1, 80), s)
			wantFrames(t, h.receive(), frame(1, 80))
			g.tx.collect()
			g.free = seam - before
			g.post(92, s)
			h.send(frame(2, 80))
			got, _ := g.receive()
			wantFrames(t, got, frame(2, 80))
		}
	})
}

func TestReconnectionFindsThePlace(t *testing.T) {
	eachLayout(t, func(t *testing.T, features virtio.Features) {
		h, g := connected(t, features|virtio.NetMergeable, 64)
		exchange(h, g, 150, func() {
			g.conn.Close()
			g.connect(h.path)
		})
	})
}

func TestRingChangesUnderTraffic(t *testing.T) {
	eachLayout(t, func(t *testing.T, features virtio.Features) {
		h, g := connected(t, features, 64)
		var stop atomic.Bool
		var worker sync.WaitGroup
		defer worker.Wait()
		defer stop.Store(true)
		worker.Go(func() {
			for burst, n := make([]mbuf.Buf, 32), 0; !stop.Load() || n > 0; {
				if n += h.rx.Receive(burst[n:]); stop.Load() {
					h.tx.SendOrDrop(burst[:n])
					return
				}
				n = copy(burst, burst[h.tx.Send(burst[:n]):n])
			}
		})
		for round := range 24 {
			var sent, got [][]byte
			for i := range 32 {
				g.post(2000, shape{})
				sent = append(sent, frame(100*round+i, 1500))
				g.send(sent[i], shapes[i%5])
			}
			switch r := []*guestRing{g.rx, g.tx}[round%2]; round % 3 {
			case 0:
				g.tell(g.table())
			case 1:
				g.tell(g.rx.state(vhostuser.SetVringEnable, 0), g.rx.state(vhostuser.SetVringEnable, 1))
			case 2:
				base := r.stop()
				if r == g.rx {
					got, _ = g.receive()
				} else {
					g.tx.collect()
				}
				want := uint32(r.usedChains)
				if g.isPacked() {
					want = uint32(r.position(r.returned)) * 0x10001
				}
				if base != want {
					t.Fatalf("ring %d stopped at %#x, and has returned buffers up to %#x", r.index, base, want)
				}
				r.start(base)
			}
			testenv.Eventually(t, "the frames to come back", func() bool {
				more, _ := g.receive()
				got = append(got, more...)
				g.tx.collect()
				return len(got) >= len(sent) && len(g.tx.pending) == 0
			})
			wantFrames(t, got, sent...)
		}
	})
}

func TestDisabledRings(t *testing.T) {
	eachLayout(t, func(t *testing.T, features virtio.Features) {
		h, g := connected(t, features, 16)
		g.tell(g.tx.state(vhostuser.SetVringEnable, 0))
		for i := range 20 {
			g.send(frame(i, 60), shapes[i%5])
			wantFrames(t, h.receive())
			g.tx.collect()
		}
		if s := h.port.Stats(); len(g.tx.pending) != 0 || s.RxMissed != 20 || s.RxPackets != 0 || h.port.Link().Up {
			t.Fatalf("%d frames were not taken: %+v, %+v", len(g.tx.pending), s, h.port.Link())
		}
		g.tell(g.rx.state(vhostuser.SetVringEnable, 0))
		if g.post(100, shape{}); h.send(frame(2, 60)) != 0 || h.port.Stats().Drops[ethdev.TxLinkDown] != 1 {
			t.Fatalf("%+v", h.port.Stats())
		}
		g.tell(g.rx.state(vhostuser.SetVringEnable, 1), g.tx.state(vhostuser.SetVringEnable, 1))
		talk(h, g)
	})
}

func TestFramesThatCannotPass(t *testing.T) {
	eachLayout(t, func(t *testing.T, features virtio.Features) {
		for _, features := range []virtio.Features{features, features | virtio.NetMergeable} {
			h, g := connected(t, features, 4)
			g.send(frame(1, 13), shape{})
			g.send(frame(2, 9023), shape{})
			g.send(frame(3, 9022), shape{})
			wantFrames(t, h.receive(), frame(3, 9022))
			for range 4 {
				g.post(100, shape{})
			}
			h.send(frame(4, 389), frame(5, 88))
			got, _ := g.receive()
			wantFrames(t, got, frame(5, 88))
			if d := h.port.Stats().Drops; len(d) != 3 || d[ethdev.RxError] != 1 || d[ethdev.RxTooLong] != 1 || d[ethdev.TxTooLong] != 1 {
				t.Errorf("drops: %v", d)
			}
		}
	})
}

func TestInterruptsComeOnlyWhenWanted(t *testing.T) {
	eachLayout(t, func(t *testing.T, features virtio.Features) {
		for _, byIndex := range []bool{false, true} {
			if byIndex {
				features |= virtio.EventIndex
			}
			h, g := connected(t, features, 8)
			g.rx.call.Clear()
			for round := range 40 {
				// Each round returns three buffers.
				event, want := g.rx.returned+round%5, round%5 < 3
				flags := uint16(1)
				if want {
					flags = 0
				}
				switch {
				case g.isPacked() && byIndex:
					*g.rx.packed.Driver = virtio.PackedEvent{OffsetWrap: virtio.LE16(g.rx.position(event)), Flags: virtio.LE16(virtio.EventAtDesc)}
				case g.isPacked():
					g.rx.packed.Driver.Flags = virtio.LE16(flags)
				case byIndex:
					*g.rx.split.UsedEvent = virtio.LE16(uint16(event))
				default:
					g.rx.split.Avail.Flags = virtio.LE16(flags)
				}
				for range 3 {
					g.post(100, shape{})
				}
				h.send(frame(1, 60), frame(2, 60), frame(3, 60))
				if g.receive(); g.rx.call.Clear() != want {
					t.Fatalf("event index %t, round %d: interrupt is not %t", byIndex, round, want)
				}
			}
		}
	})
}

// wantsKick reports whether the next chain is to be followed by a kick.
func (r *guestRing) wantsKick() bool {
	switch {
	case r.isPacked():
		return barrier.LoadAcquire16(&r.packed.Device.Flags) == virtio.EventEnable
	case r.features.Has(virtio.EventIndex):
		return virtio.LE16(barrier.LoadAcquire16(r.split.AvailEvent)) == uint16(r.chains)
	}
	return barrier.LoadAcquire16(&r.split.Used.Flags) == 0
}

func TestKicksAreWantedOnlyDuringSleep(t *testing.T) {
	for _, features := range []virtio.Features{baseFeatures, baseFeatures | virtio.EventIndex, layouts["packed"]} {
		h, g := connected(t, features, 8)
		if talk(h, g); g.tx.wantsKick() {
			t.Fatalf("%#x: a polling queue wants kicks", features)
		}
		sleeper, err := ethdev.NewSleeper(context.Background(), h.rx)
		testenv.Must(t, err)
		var got [][]byte
		var worker sync.WaitGroup
		worker.Go(func() {
			for len(got) == 0 && h.rx.Err() == nil {
				got = h.receive()
				sleeper.Polled(len(got))
			}
		})
		testenv.Eventually(t, "the queue to want a kick", g.tx.wantsKick)
		g.send(frame(1, 60), shape{})
		g.tx.kick.Signal()
		worker.Wait()
		sleeper.Close()
		if wantFrames(t, got, frame(1, 60)); g.tx.wantsKick() {
			t.Fatalf("%#x: kicks are still wanted", features)
		}
	}
}

func TestOneQueueServesAllThatTheGuestSendsOn(t *testing.T) {
	h, g := newHostWith(t, vhost.Options{Queues: 3}), newGuest(t, baseFeatures|virtio.NetMultiQueue, 8)
	g.connect(h.path)
	g.rx.stop()
	third := g.newRing(0, 8) // in the memory of the ring that has stopped
	third.index = virtio.NetTxRing(2)
	third.start(0)
	onThird := func(data []byte) { third.offer(append(make([]byte, g.headerLen()), data...), shape{}) }

	g.send(frame(1, 60), shape{})
	onThird(frame(2, 60))
	first := h.receive()
	g.send(frame(3, 60), shape{})
	onThird(frame(4, 60))
	wantFrames(t, slices.Concat(first, h.receive(), h.receive()), frame(2, 60), frame(1, 60), frame(3, 60), frame(4, 60))

	sleeper, err := ethdev.NewSleeper(context.Background(), h.rx)
	testenv.Must(t, err)
	defer sleeper.Close()
	var got [][]byte
	var worker sync.WaitGroup
	worker.Go(func() {
		for len(got) == 0 && h.rx.Err() == nil {
			got = h.receive()
			sleeper.Polled(len(got))
		}
	})
	testenv.Eventually(t, "both rings to want a kick", func() bool { return g.tx.wantsKick() && third.wantsKick() })
	onThird(frame(5, 60))
	third.kick.Signal()
	worker.Wait()
	wantFrames(t, got, frame(5, 60))
}
