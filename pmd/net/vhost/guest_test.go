package vhost_test

import (
	"encoding/binary"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// The guest's memory is two regions that adjoin at seam, but are mapped apart.
const (
	regionLen  = 1 << 20
	guestStart = 1 << 32
	seam       = guestStart + regionLen
	guestEnd   = seam + regionLen
	userStart  = 0x7000_0000_0000
	ringsLen   = 1 << 16 // at guestStart; buffers follow

	baseFeatures = virtio.Version1 | virtio.IndirectDesc | vhostuser.FeatureProtocol
)

// guest is a front end and a driver, which does whatever a test says.
type guest struct {
	testing.TB
	features virtio.Features
	conn     *net.UnixConn
	file     int
	memory   []byte
	free     uint64 // the next buffer's address
	rx, tx   *guestRing
}

type guestRing struct {
	*guest
	index, size       int
	at                uint64 // offset of the descriptors; the other areas follow
	split             virtio.Split
	packed            virtio.Packed
	kick, call, fault eventfd.FD

	// Counted from the start, in descriptors; chains counts a split ring's heads.
	offered, returned, chains, usedChains int
	pending                               []offer
}

// piece is a descriptor.
type piece struct {
	addr  uint64
	len   int
	flags uint16
	next  uint16 // in a split ring, if flags has DescNext already
}

type offer struct {
	id, places int
	pieces     []piece
}

func newGuest(t testing.TB, features virtio.Features, ringSize int) *guest {
	g := &guest{TB: t, features: features, free: guestStart + ringsLen}
	var err error
	g.file, err = unix.MemfdCreate("guest", unix.MFD_CLOEXEC)
	testenv.Must(t, err)
	testenv.Must(t, unix.Ftruncate(g.file, 2*regionLen))
	mapping, err := shm.Map(g.file, 0, 2*regionLen)
	testenv.Must(t, err)
	t.Cleanup(func() { mapping.Close(); unix.Close(g.file) })
	g.memory = mapping.Bytes
	g.rx, g.tx = g.newRing(0, ringSize), g.newRing(1, ringSize)
	return g
}

func (g *guest) isPacked() bool { return g.features.Has(virtio.RingPacked) }

const areaLen = ringsLen / 8

func (g *guest) newRing(index, size int) *guestRing {
	r := &guestRing{guest: g, index: index, size: size, at: uint64(index * ringsLen / 2)}
	var err error
	if areas := g.memory[r.at:]; g.isPacked() {
		r.packed, err = virtio.NewPacked(size, areas, areas[areaLen:], areas[2*areaLen:])
	} else {
		r.split, err = virtio.NewSplit(size, areas, areas[areaLen:], areas[2*areaLen:])
	}
	testenv.Must(g, err)
	for _, fd := range []*eventfd.FD{&r.kick, &r.call, &r.fault} {
		*fd, err = eventfd.New()
		testenv.Must(g, err)
		g.Cleanup(fd.Close)
	}
	return r
}

func (g *guest) ask(m vhostuser.Message) vhostuser.Message {
	g.Helper()
	m.Flags = vhostuser.FlagNeedReply
	reply, err := vhostuser.Call(g.conn, m)
	testenv.Must(g, err)
	return reply
}

func (g *guest) tell(messages ...vhostuser.Message) {
	g.Helper()
	for _, m := range messages {
		if failed, err := vhostuser.Decode[uint64](g.ask(m)); failed != 0 || err != nil {
			g.Fatalf("%v was refused: %v", m.Request, err)
		}
	}
}

func (g *guest) table() vhostuser.Message {
	return vhostuser.MemTable([]vhostuser.MemRegion{
		{GuestAddr: seam, Size: regionLen, UserAddr: 2 * userStart, Offset: regionLen},
		{GuestAddr: guestStart, Size: regionLen, UserAddr: userStart},
	}, []int{g.file, g.file})
}

// connect starts the rings, always claiming that they are new.
func (g *guest) connect(path string) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	testenv.Must(g, err)
	g.Cleanup(func() { conn.Close() })
	testenv.Must(g, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	g.conn = conn
	g.tell(vhostuser.U64(vhostuser.SetProtocolFeatures, uint64(vhostuser.ProtocolReplyAck)), vhostuser.U64(vhostuser.SetFeatures, uint64(g.features)), g.table())
	var base uint32
	if g.isPacked() {
		base = virtio.PackedWrap
	}
	g.rx.start(base)
	g.tx.start(base)
}

func (r *guestRing) state(request vhostuser.Request, n uint32) vhostuser.Message {
	return vhostuser.New(request, vhostuser.VringState{Index: uint32(r.index), Num: n})
}

func (r *guestRing) start(base uint32) {
	at := userStart + r.at
	r.tell(r.state(vhostuser.SetVringNum, uint32(r.size)), r.state(vhostuser.SetVringBase, base),
		vhostuser.New(vhostuser.SetVringAddr, vhostuser.VringAddr{Index: uint32(r.index), Desc: at, Avail: at + areaLen, Used: at + 2*areaLen}),
		vhostuser.VringFile(vhostuser.SetVringCall, r.index, int(r.call)), vhostuser.VringFile(vhostuser.SetVringErr, r.index, int(r.fault)),
		vhostuser.VringFile(vhostuser.SetVringKick, r.index, int(r.kick)), r.state(vhostuser.SetVringEnable, 1))
}

func (r *guestRing) stop() (base uint32) {
	state, err := vhostuser.Decode[vhostuser.VringState](r.ask(r.state(vhostuser.GetVringBase, 0)))
	testenv.Must(r, err)
	return state.Num
}

// alloc goes round the memory, so some buffers cross the seam.
func (g *guest) alloc(n int) piece {
	if g.free+uint64(n) > guestEnd {
		g.free = guestStart + ringsLen
	}
	g.free += uint64(n)
	return piece{addr: g.free - uint64(n), len: n}
}

func (g *guest) bytes(p piece) []byte { return g.memory[p.addr-guestStart:][:p.len] }

// indirect returns a descriptor for a table of others.
func (g *guest) indirect(pieces ...piece) piece {
	table := g.alloc(len(pieces) * virtio.DescLen)
	data := g.bytes(table)[:0]
	for i, p := range pieces {
		words := []uint16{0, p.flags}
		if !g.isPacked() {
			p = link(p, i+1, i < len(pieces)-1)
			words = []uint16{p.flags, p.next}
		}
		data = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(data, p.addr), uint32(p.len))
		data, _ = binary.Append(data, binary.LittleEndian, words)
	}
	table.flags = virtio.DescIndirect
	return table
}

func link(p piece, next int, more bool) piece {
	if more && p.flags&virtio.DescNext == 0 {
		p.flags, p.next = p.flags|virtio.DescNext, uint16(next)
	}
	return p
}

// wrap returns the wrap counter of the n'th descriptor of a packed ring, as the given bits.
func (r *guestRing) wrap(n int, bits uint16) uint16 { return bits * uint16(1-n/r.size%2) }

func (r *guestRing) position(n int) uint16 { return uint16(n%r.size) | r.wrap(n, virtio.PackedWrap) }

func (r *guestRing) room() int { return r.size - (r.offered - r.returned) }

// put offers a chain, whose memory is contents.
func (r *guestRing) put(chain, contents []piece) {
	head := r.offered % r.size
	for i, p := range slices.Backward(chain) {
		n := r.offered + i
		p = link(p, (n+1)%r.size, i < len(chain)-1)
		addr, length := virtio.LE64(p.addr), virtio.LE32(uint32(p.len))
		if r.isPacked() {
			d := &r.packed.Desc[n%r.size]
			d.Addr, d.Len, d.ID = addr, length, virtio.LE16(uint16(head))
			barrier.StoreRelease16(&d.Flags, virtio.LE16(p.flags|virtio.DescUsed^r.wrap(n, virtio.DescAvail|virtio.DescUsed)))
		} else {
			r.split.Desc[n%r.size] = virtio.SplitDesc{Addr: addr, Len: length, Flags: virtio.LE16(p.flags), Next: virtio.LE16(p.next)}
		}
	}
	r.offered += len(chain)
	r.pending = append(r.pending, offer{head, len(chain), contents})
	if !r.isPacked() {
		r.split.AvailRing[r.chains%r.size] = virtio.LE16(uint16(head))
		r.chains++
		barrier.StoreRelease16(&r.split.Avail.Index, virtio.LE16(uint16(r.chains)))
	}
}

// shape is how a buffer is described.
type shape struct {
	cuts     []int // lengths of the descriptors before the last
	indirect bool
}

// offer offers a buffer with data in it.
func (r *guestRing) offer(data []byte, s shape) {
	var pieces []piece
	for _, n := range append(slices.Clip(s.cuts), len(data)) {
		p := r.alloc(min(n, len(data)))
		data = data[copy(r.bytes(p), data):]
		if r == r.rx {
			p.flags = virtio.DescWrite
		}
		pieces = append(pieces, p)
	}
	if s.indirect {
		r.put([]piece{r.indirect(pieces...)}, pieces)
	} else {
		r.put(pieces, pieces)
	}
}

// collect returns what was written to each buffer that has come back.
func (r *guestRing) collect() (written [][]byte) {
	for len(r.pending) > 0 {
		var id, length int
		if r.isPacked() {
			d, mask := &r.packed.Desc[r.returned%r.size], uint16(virtio.DescAvail|virtio.DescUsed)
			if virtio.LE16(barrier.LoadAcquire16(&d.Flags))&mask != r.wrap(r.returned, mask) {
				break
			}
			id, length = int(virtio.LE16(d.ID)), int(virtio.LE32(d.Len))
		} else {
			if virtio.LE16(barrier.LoadAcquire16(&r.split.Used.Index)) == uint16(r.usedChains) {
				break
			}
			used := r.split.UsedRing[r.usedChains%r.size]
			id, length = int(virtio.LE32(used.ID)), int(virtio.LE32(used.Len))
		}
		last := slices.IndexFunc(r.pending, func(o offer) bool { return o.id == id })
		if last < 0 || last > 0 && (r == r.rx || !r.features.Has(virtio.InOrder)) {
			r.Fatalf("ring %d returned buffer %d, not %d", r.index, id, r.pending[0].id)
		}
		for _, o := range r.pending[:last+1] {
			var data []byte
			for _, p := range o.pieces {
				data = append(data, r.bytes(p)...)
			}
			written = append(written, data[:length])
			r.returned, r.usedChains = r.returned+o.places, r.usedChains+1
		}
		r.pending = r.pending[last+1:]
	}
	return written
}

func (g *guest) headerLen() int {
	if g.features&(virtio.Version1|virtio.NetMergeable) == 0 {
		return 10
	}
	return 12
}

func (g *guest) send(frame []byte, s shape) {
	g.tx.offer(append(make([]byte, g.headerLen()), frame...), s)
}

// post offers a buffer to receive in, which holds rubbish.
func (g *guest) post(n int, s shape) { g.rx.offer(slices.Repeat([]byte{0xee}, n), s) }

// receive returns the frames that have come, and their headers up to num_buffers.
func (g *guest) receive() (frames [][]byte, headers [][10]byte) {
	for buffers := g.rx.collect(); len(buffers) > 0; {
		n := 1
		if g.headerLen() == 12 {
			n = int(binary.LittleEndian.Uint16(buffers[0][10:]))
		}
		if n < 1 || n > len(buffers) {
			g.Fatalf("a frame is in %d buffers, and %d came", n, len(buffers))
		}
		frames, headers = append(frames, slices.Concat(buffers[:n]...)[g.headerLen():]), append(headers, [10]byte(buffers[0]))
		buffers = buffers[n:]
	}
	return frames, headers
}
