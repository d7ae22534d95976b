package vhost_test

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func chain(pieces ...piece) func(*guestRing) {
	return func(r *guestRing) { r.put(r.aim(pieces...), nil) }
}

func table(pieces ...piece) func(*guestRing) {
	return func(r *guestRing) { r.put([]piece{r.indirect(r.aim(pieces...)...)}, nil) }
}

// aim gives descriptors the ring's direction, or with DescWrite, the other.
func (r *guestRing) aim(pieces ...piece) []piece {
	pieces = slices.Clone(pieces)
	for i := range pieces {
		if r == r.rx {
			pieces[i].flags ^= virtio.DescWrite
		}
	}
	return pieces
}

const somewhere = guestStart + regionLen/2

var good, looping = piece{addr: somewhere, len: 100}, piece{addr: somewhere, len: 100, flags: virtio.DescNext}

var badChains = []struct {
	name, reason string
	splitOnly    bool
	offer        func(*guestRing)
}{
	{"before memory", "outside the guest's memory", false, chain(piece{addr: guestStart - 1, len: 100})},
	{"past memory", "outside the guest's memory", false, chain(piece{addr: guestEnd - 99, len: 100})},
	{"address wraps", "outside the guest's memory", false, chain(piece{addr: 1<<64 - 50, len: 100})},
	{"huge length", "outside the guest's memory", false, chain(piece{addr: somewhere, len: -1})},
	{"second descriptor", "outside the guest's memory", false, chain(good, piece{len: 1})},
	{"wrong direction", "writable", false, chain(piece{addr: somewhere, len: 100, flags: virtio.DescWrite})},
	{"no header", "shorter than the virtio-net header", false, chain(piece{addr: somewhere, len: 11})},
	{"loop", "loops", false, chain(slices.Repeat([]piece{looping}, 8)...)},
	{"next out of range", "outside its table", true, chain(piece{addr: somewhere, len: 100, flags: virtio.DescNext, next: 8})},
	{"table outside", "outside the guest's memory", false, chain(piece{addr: guestEnd - 8, len: 16, flags: virtio.DescIndirect})},
	{"empty table", "indirect table", false, chain(piece{addr: somewhere, flags: virtio.DescIndirect})},
	{"ragged table", "indirect table", false, chain(piece{addr: somewhere, len: 17, flags: virtio.DescIndirect})},
	{"long table", "indirect table", false, table(slices.Repeat([]piece{good}, 1025)...)},
	{"table with successor", "successor", false, chain(piece{addr: somewhere, len: 16, flags: virtio.DescIndirect}, good)},
	{"buffer of a table", "outside the guest's memory", false, table(good, piece{addr: guestEnd, len: 1})},
	{"nested table", "nested", true, table(piece{addr: somewhere, len: 16, flags: virtio.DescIndirect})},
	{"loop in a table", "loops", true, table(good, looping)},
	{"next out of a table", "outside its table", true, table(piece{addr: somewhere, len: 100, flags: virtio.DescNext, next: 1})},
	{"head out of range", "outside its table", true, func(r *guestRing) {
		chain(good)(r)
		r.split.AvailRing[1] = virtio.LE16(8)
	}},
	{"index leaps", "available index", true, func(r *guestRing) { r.split.Avail.Index = virtio.LE16(10) }},
}

func TestBadChainsStopThePortUntilReset(t *testing.T) {
	other, otherGuest := connected(t, baseFeatures, 8)
	h := newHost(t, false)
	for _, c := range badChains {
		for _, layout := range []string{"split", "packed"} {
			if c.splitOnly && layout != "split" {
				continue
			}
			for index, direction := range []string{"to guest", "from guest"} {
				t.Run(c.name+"/"+layout+"/"+direction, func(t *testing.T) {
					h.TB = t
					g := newGuest(t, layouts[layout], 8)
					g.connect(h.path)
					talk(h, g)
					bad := []*guestRing{g.rx, g.tx}[index]
					c.offer(bad)
					if len(h.receive()) != 0 || h.send(frame(1, 60)) != 0 {
						t.Fatal("a frame passed")
					}
					if h.waitDown(c.reason); !bad.fault.Clear() {
						t.Error("the front end was not told")
					}
					talk(other, otherGuest)

					g.rx.stop()
					g.tx.stop()
					clear(g.memory[:ringsLen])
					g.rx, g.tx = g.newRing(0, 8), g.newRing(1, 8)
					g.rx.start(virtio.PackedWrap)
					g.tx.start(virtio.PackedWrap)
					talk(h, g)
				})
			}
		}
	}
}

func TestBadHeadersStopThePort(t *testing.T) {
	for reason, header := range map[string][10]byte{"not negotiated": largeHeader, "checksum outside": {1, 0, 0, 0, 0, 0, 59}} {
		h, g := connected(t, baseFeatures|virtio.NetChecksum, 8)
		g.send(frame(1, 60), shape{})
		g.sendWith(header, frame(2, 60))
		wantFrames(t, h.receive(), frame(1, 60))
		h.waitDown(reason)
	}
}

func TestFrameInEndlessPiecesStopsThePort(t *testing.T) {
	h, g := connected(t, baseFeatures|virtio.NetMergeable, 64)
	for range 64 {
		g.post(12, shape{cuts: make([]int, 1000), indirect: true})
	}
	h.send(frame(1, 700))
	h.waitDown("pieces")
}

func TestBadRingsStopThePort(t *testing.T) {
	for reason, addr := range map[string]vhostuser.VringAddr{
		"outside the guest's memory": {Desc: userStart + regionLen - 16, Avail: userStart, Used: userStart},
		"descriptors are misaligned": {Desc: userStart + 8, Avail: userStart, Used: userStart},
		"too short or misaligned":    {Desc: userStart, Avail: userStart, Used: userStart + 2},
	} {
		h, g := connected(t, baseFeatures, 8)
		g.tell(vhostuser.New(vhostuser.SetVringAddr, addr))
		h.waitDown(reason)
	}
}

func TestTruncatedMemoryStopsThePort(t *testing.T) {
	eachLayout(t, func(t *testing.T, features virtio.Features) {
		for _, left := range []int64{0, regionLen} { // without the rings, and with them
			for _, touch := range []func(*host, *guest){
				func(h *host, _ *guest) { h.receive() },
				func(h *host, _ *guest) { h.send(frame(1, 60), frame(2, 3000)) },
			} {
				h, g := connected(t, features, 8)
				g.free = seam
				talk(h, g)
				g.send(frame(1, 60), shape{})
				g.post(100, shape{})
				testenv.Must(t, unix.Ftruncate(g.file, left))
				touch(h, g)
				h.waitDown("took away shared memory")
			}
		}
	})
}

// FuzzRings fills the rings and the first buffers with anything. Nothing may
// crash, hang or leak, and the port must serve the next guest.
func FuzzRings(f *testing.F) {
	const (
		optional = virtio.RingPacked | virtio.InOrder | virtio.NetMergeable | virtio.NetChecksum | virtio.NetHostTSO4 | virtio.EventIndex
		size     = 8
	)
	parts := func(g *guest) (parts [][]byte) {
		for _, r := range []*guestRing{g.rx, g.tx} {
			parts = append(parts, g.memory[r.at:][:size*virtio.DescLen], g.memory[r.at+areaLen:][:6+2*size])
		}
		return append(parts, g.memory[ringsLen:][:1024])
	}
	for _, features := range layouts {
		for _, s := range shapes[3:] {
			g := newGuest(f, features, size)
			g.tx.offer(slices.Concat(largeHeader[:], []byte{0, 0}, tcpFrame(0, frame(1, 50), false)), s)
			g.send(frame(2, 60), s)
			g.post(80, s)
			g.post(80, s)
			f.Add(uint64(features|optional&^virtio.RingPacked), slices.Concat(parts(g)...))
		}
	}
	h := newHost(f, true)
	f.Fuzz(func(t *testing.T, features uint64, data []byte) {
		h.TB = t
		g := newGuest(t, baseFeatures|virtio.Features(features)&optional, size)
		g.connect(h.path)
		for _, part := range parts(g) {
			data = data[copy(part, data):]
		}
		for range 3 {
			h.receive()
			h.send(frame(1, 60), frame(2, 100), frame(3, 3000))
		}
		g.conn.Close()
		if pool := h.port.Pool(); pool.Available() != pool.Size() {
			t.Fatalf("%d buffers leaked", pool.Size()-pool.Available())
		}
		g = newGuest(t, baseFeatures, size)
		g.connect(h.path)
		talk(h, g)
	})
}

func TestFullEventFDHoldsNoWorker(t *testing.T) {
	h, g := connected(t, baseFeatures, 8)
	g.post(100, shape{})
	porttest.WhileJammed(t, g.rx.call, func() { h.send(frame(1, 60)) })
	h.waitDown("filled the counter")

	// The test's own signal stands for a queue's that looked just before the counter was filled.
	g = newGuest(t, baseFeatures, 8)
	g.connect(h.path)
	talk(h, g)
	porttest.WhileJammed(t, g.tx.call, g.tx.call.Signal)
	h.waitDown("filled the counter")
}

func TestCallMustBeAnEventFD(t *testing.T) {
	h, g := connected(t, baseFeatures, 8)
	g.ask(vhostuser.VringFile(vhostuser.SetVringCall, 0, g.file))
	h.waitDown("not an eventfd")
}
