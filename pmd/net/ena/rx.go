package ena

import (
	"errors"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// The status of struct ena_eth_io_rx_cdesc_base.
const (
	networkBits, transportBits          = 0x1f, 0x1f << 8
	badL3, badL4, isFragment, checkedL4 = 1 << 13, 1 << 14, 1 << 15, 1 << 16
)

const (
	// refillBatch is how many buffers share a doorbell.
	refillBatch = 32
	unmask      = 1 << 30 // with no delay
)

var (
	badRxID       = &failure{resetRxID, "the device completed a receive buffer that it did not have, or overran one"}
	badRxSequence = &failure{resetRxDescriptors, "the device gave a received frame no end"}
)

type receiver struct {
	_ cpu.CacheLinePad
	ring
	cq             [][descLen]byte
	bufs           []mbuf.Buf // by id; zero unless the device has it
	fresh          [refillBatch]mbuf.Buf
	room, headroom int // of each buffer
	hashes         bool
	partial        kit.Partial
	parts          int // of that frame
	interrupt      *vfio.Interrupt
	unmask         register
	_              cpu.CacheLinePad
}

var _ ethdev.Waker = (*receiver)(nil)

func newReceiver(d *device, number, depth int) *receiver {
	r := &receiver{bufs: make([]mbuf.Buf, depth), room: d.setup.Pool.DataRoom(), headroom: d.setup.Pool.Headroom()}
	r.cq = shm.View[[descLen]byte](r.init(d, number, depth), 0, depth)
	if 1+number < len(d.vectors) {
		r.interrupt = d.vectors[1+number]
	}
	return r
}

func (r *receiver) start() error {
	const direction = 2
	vector := uint32(noVector)
	if r.hashes = r.device.can.hashes; r.interrupt != nil {
		vector = uint32(1 + r.number)
	}
	at, _, err := r.create(direction, descLen, vector, false)
	if err != nil {
		return err
	}
	if r.interrupt != nil {
		if r.unmask, err = r.device.mapRegister(at); err != nil {
			return err
		}
		r.unmask.write(unmask) // a worker may have slept through a reset
	}
	cache := r.device.setup.Pool.NewCache()
	defer cache.Close()
	// With no buffer at all, no frame could wake that worker to refill the ring.
	if !r.refill(cache, 1) && r.tail == 0 {
		return errors.New("the pool is empty: use a larger pool or fewer descriptors")
	}
	return nil
}

func (r *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	if !r.inUse.TryLock() {
		return 0, 0
	}
	for n < len(bufs) {
		done := r.completed(len(bufs) - n)
		if len(done) == 0 {
			break
		}
		got, length := r.takeWhole(done, bufs[n:], q.MaxFrame())
		if n, bytes = n+got, bytes+length; got == len(done) {
			continue
		}
		b, wrong := r.takePart(q, done[got])
		if wrong != nil {
			r.device.complaint.Store(wrong)
			break
		} else if !b.IsZero() {
			bufs[n] = b
			n, bytes = n+1, bytes+b.Len()
		}
	}
	if len(r.free) >= refillBatch && !r.refill(q.Cache(), refillBatch) {
		q.Count(ethdev.RxNoBuffer, 1)
	}
	r.inUse.Unlock()
	return n, bytes
}

// completed returns up to so many completions that the device has written, short of the ring's end.
func (r *receiver) completed(most int) [][descLen]byte {
	run, phase := r.cq[r.head&(r.depth-1):], byte(r.phase(r.head)>>24)
	run = run[:min(most, len(run))]
	for i := range run {
		if (run[i][3]^phase)&1 != 0 {
			run = run[:i]
			break
		}
	}
	barrier.FromDevice()
	return run
}

// takeWhole takes frames for as long as each is in one buffer, and is in order in every way.
func (r *receiver) takeWhole(done [][descLen]byte, bufs []mbuf.Buf, longest int) (n, bytes int) {
	if r.parts > 0 {
		return 0, 0
	}
	held, freed, bufs := r.bufs, r.free[len(r.free):cap(r.free)], bufs[:len(done)]
	for ; n < len(done); n++ {
		c := &done[n]
		status, length, id := le.Uint32(c[:]), int(le.Uint16(c[4:])), le.Uint16(c[6:])
		if int(id) >= len(held) || status&isLast == 0 || length < packet.EthernetLen || length > longest {
			break
		}
		b := held[id]
		if b.IsZero() || !b.SetSpan(r.headroom+int(c[14]), length) {
			break
		}
		if status&(transportBits&^(protoTCP^protoUDP)|badL3|badL4|isFragment|checkedL4) == protoTCP|checkedL4 && r.hashes {
			b.SetChecksum(mbuf.ChecksumGood) // what describe comes to for most frames
			b.SetRSSHash(le.Uint32(c[8:]))
		} else {
			r.describe(b, status, le.Uint32(c[8:]))
		}
		bufs[n], held[id], freed[n], bytes = b, mbuf.Buf{}, id, bytes+length
	}
	r.head, r.free = r.head+uint32(n), r.free[:len(r.free)+n]
	return n, bytes
}

// takePart takes any one completion, and returns the frame that it ends, unless that is dropped.
func (r *receiver) takePart(q *ethdev.Queue, c [descLen]byte) (mbuf.Buf, *failure) {
	status, id, offset := le.Uint32(c[:]), le.Uint16(c[6:]), int(c[14])
	if r.parts > 0 {
		if offset = 0; status&isFirst != 0 || r.parts > maxDescriptors {
			return mbuf.Buf{}, badRxSequence
		}
	}
	if int(id) >= len(r.bufs) || r.bufs[id].IsZero() || !r.bufs[id].SetSpan(r.headroom+offset, int(le.Uint16(c[4:]))) {
		return mbuf.Buf{}, badRxID
	}
	r.partial.Add(r.bufs[id])
	r.bufs[id], r.free, r.head, r.parts = mbuf.Buf{}, append(r.free, id), r.head+1, r.parts+1
	if status&isLast == 0 {
		return mbuf.Buf{}, nil
	}
	r.parts = 0
	return r.partial.Finish(q, func(b mbuf.Buf) bool { r.describe(b, status, le.Uint32(c[8:])); return true }), nil
}

// describe follows ena_rx_checksum and ena_set_rx_hash.
func (r *receiver) describe(b mbuf.Buf, status, hash uint32) {
	if transport := status & transportBits; status&isFragment != 0 || transport != protoTCP && transport != protoUDP {
		return
	}
	if r.hashes {
		b.SetRSSHash(hash)
	}
	switch {
	case status&checkedL4 == 0:
	case status&badL4 != 0:
		b.SetChecksum(mbuf.ChecksumBad)
	case status&(networkBits|badL3) != protoIPv4|badL3:
		b.SetChecksum(mbuf.ChecksumGood)
	}
}

// refill gives the device buffers while at least so many ids are free, and reports whether the pool had enough.
func (r *receiver) refill(cache *mbuf.Cache, least int) (enough bool) {
	before := r.tail
	for enough = true; enough && len(r.free) >= least; {
		slot := r.tail & (r.depth - 1)
		wanted := min(len(r.free), refillBatch, int(r.depth-slot))
		fresh := r.fresh[:cache.AllocPackets(r.fresh[:wanted], r.device.setup.Port, 0)]
		left := len(r.free) - len(fresh)
		offer(r.sq[slot:], r.bufs, r.free[left:], fresh, uint64(r.room)|uint64(r.phase(r.tail))|isFirst|isLast|wantsCompletion)
		r.free, r.tail, enough = r.free[:left], r.tail+uint32(len(fresh)), len(fresh) == wanted
	}
	if r.tail != before {
		r.doorbell.write(r.tail & 0xffff)
	}
	return enough
}

// offer writes a struct ena_eth_io_rx_desc for each fresh buffer.
func offer(descs [][descLen]byte, held []mbuf.Buf, ids []uint16, fresh []mbuf.Buf, control uint64) {
	descs, ids = descs[:len(fresh)], ids[:len(fresh)]
	for i, b := range fresh {
		id := ids[i]
		held[id] = b
		le.PutUint64(descs[i][:], control|uint64(id)<<32)
		le.PutUint64(descs[i][8:], b.IOVA())
	}
}

// empty frees the buffers, and returns how many frames were waiting in them.
func (r *receiver) empty() (lost int) {
	open := r.parts > 0
	for end := r.head + r.depth; r.head != end && len(r.completed(1)) > 0; r.head++ {
		if open = le.Uint32(r.completed(1)[0][:])&isLast == 0; !open {
			lost++
		}
	}
	if open {
		lost++
	}
	r.partial.Discard()
	mbuf.Free(r.bufs...)
	clear(r.bufs)
	r.parts = 0
	r.rewind()
	return lost
}

// Arm relies on the device to interrupt at once if a frame came while it was masked, as Linux does.
func (r *receiver) Arm(*ethdev.Queue) (fd int, ready bool) {
	if !r.inUse.TryLock() {
		return -1, false
	}
	defer r.inUse.Unlock()
	ready = len(r.completed(1)) > 0 && r.device.complaint.Load() == nil
	if ready || r.interrupt == nil || len(r.free) >= refillBatch { // no interrupt tells of buffers returning to the pool
		return -1, ready
	}
	r.unmask.write(unmask)
	return r.interrupt.Fd(), false
}

func (r *receiver) Disarm(*ethdev.Queue) {
	if r.interrupt != nil {
		r.interrupt.Clear()
	}
}
