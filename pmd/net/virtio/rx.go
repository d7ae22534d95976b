package virtio

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	// refillBatch is how many slots must be empty to be worth a publication.
	refillBatch = 32
	// maxMerged bounds the buffers of one packet: twice 64 KiB, in the smallest rooms.
	maxMerged = 1024
	// chunk is how many packets have their cache misses overlapped.
	chunk       = 64
	usedElemLen = 8
)

type receiver struct {
	_ cpu.CacheLinePad
	inbox
	stock
	// interrupt is signalled by the device, and when a session starts or ends.
	// It is the transport's, and -1 if that has none to spare.
	interrupt eventfd.FD
	run       frames
	moves     [chunk]bulk.Move

	// A packet that lacks some of its buffers, and its header.
	partial kit.Partial
	lacks   int
	header  [headerLen]byte
	_       cpu.CacheLinePad
}

// stock says how receive buffers are cut from a pool's.
type stock struct {
	port uint16
	// Frames start at frameAt in their room, with the header before them.
	frameAt, capacity int
	shifted           bool // the pool's headroom cannot hold the header
}

func newStock(pool *mbuf.Pool, port uint16) stock {
	frameAt := max(pool.Headroom(), headerLen)
	return stock{port, frameAt, pool.Headroom() + pool.DataRoom() - frameAt, frameAt != pool.Headroom()}
}

// fill offers the device a buffer for each empty slot, and reports whether the pool had enough.
func (s *stock) fill(r *ring, cache *mbuf.Cache) bool {
	for r.Room() > 0 {
		r.prefetchDescriptors(r.Room())
		slot, count := r.Run(r.Next, r.Room())
		room := r.Bufs[slot:][:count]
		if r.ids != nil {
			room = r.loose[:min(count, chunk)]
		}
		fresh := room[:cache.AllocPackets(room, s.port, s.capacity)]
		if s.shifted {
			for _, b := range fresh {
				b.SetSpan(s.frameAt, s.capacity)
			}
		}
		if r.ids != nil {
			r.offerShuffled(fresh)
		} else {
			r.offer(len(fresh), virtio.DescWrite)
		}
		if len(fresh) < len(room) {
			return false
		}
	}
	return true
}

func (rx *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	r := rx.current()
	if r == nil {
		return 0, 0
	}
	// What arrived before the end is still delivered.
	ended, before := r.session.ended.Load(), r.used
	if !rx.faulted {
		var err error
		if n, bytes, err = rx.collect(q, r, bufs); err != nil {
			q.Count(ethdev.RxError, 1)
			rx.fault(err)
		}
	}
	switch idle := r.used == before; {
	case ended && idle:
		if !rx.faulted { // the pool is empty, or the device left a frame unfinished
			q.Count(ethdev.RxMissed, int(r.discardReceived(rx.lacks))+min(rx.lacks, 1))
		}
		_ = rx.leave() // if the rings cannot be unmapped, closing the runtime says so
	case !ended && !rx.faulted:
		rx.refill(q, r, idle)
	}
	return n, bytes
}

func (rx *receiver) leave() error {
	rx.partial.Discard()
	rx.lacks = 0
	return rx.inbox.leave()
}

// refill tops the ring up in batches. In a lull it fills every slot, as the
// device may be waiting for room for a long packet.
func (rx *receiver) refill(q *ethdev.Queue, r *ring, idle bool) {
	if room := r.Room(); room >= min(refillBatch, r.Size()/2) || idle && room > 0 {
		if !rx.fill(r, r.cacheOr(q.Cache())) {
			q.Count(ethdev.RxNoBuffer, 1)
		}
		if r.publish() {
			r.kickIfWanted()
		}
	}
	// The device may have asked for a kick as a refill was published. Finding out
	// takes a fence, which can wait for a lull.
	if idle && r.unannounced > 0 {
		r.notify()
	}
}

func (rx *receiver) collect(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) (n, bytes int, err error) {
	// After an odd packet the next is likely to be odd too, so a run is tried on it alone.
	for waiting, reach := 0, chunk; n < len(bufs); {
		if waiting == 0 {
			// Looking again would pull a line from the device, for few packets.
			if n > 0 && r.used&r.mask != 0 {
				break
			}
			if waiting, err = r.finished(len(bufs) - n); waiting == 0 {
				break
			}
		}
		if rx.lacks == 0 {
			count, length := rx.takeRun(q, r, bufs[n:min(len(bufs), n+waiting, n+reach)])
			if n, bytes, waiting = n+count, bytes+length, waiting-count; count > 0 {
				reach = chunk
				continue
			}
		}
		var b mbuf.Buf
		if b, err = rx.takeOne(q, r); errors.Is(err, errNoBuffer) {
			q.Count(ethdev.RxNoBuffer, 1) // the frame waits in the ring
			return n, bytes, nil
		} else if err != nil {
			break
		}
		if waiting, reach = waiting-1, 1; !b.IsZero() {
			bufs[n] = b
			n, bytes = n+1, bytes+b.Len()
		}
	}
	return n, bytes, err
}

// takeRun receives packets that came in one buffer each, and in ring order unless the ring is shuffled.
func (rx *receiver) takeRun(q *ethdev.Queue, r *ring, out []mbuf.Buf) (n, bytes int) {
	slot, count := r.Run(r.used, min(len(out), chunk))
	lengths, longest := rx.run.lengths[:count], uint32(min(q.MaxFrame(), rx.capacity))
	held := r.Bufs[slot:]
	switch {
	case r.ids != nil:
		held = r.loose[:]
		count = r.gather(held, lengths, slot, longest)
	case r.isPacked:
		count = packedLengths(lengths, r.packed.Desc[slot:], uint16(slot), longest)
	default:
		bulk.Prefetch(shm.AddrOf(&r.split.UsedRing[slot]), count*usedElemLen)
		count = splitLengths(lengths, r.split.UsedRing[slot:], uint32(slot), longest)
	}
	held = held[:count]
	rx.run.size(held)
	// The program will change these lines, or the device will have to fetch them
	// again anyway: taking them over now saves a second exchange between CPUs.
	if r.private == nil {
		bulk.PrefetchWriteEach(rx.run.addrs[:count])
	} else {
		bulk.PrefetchEach(rx.run.addrs[:count]) // these are only copied
	}
	n, bytes = rx.run.plain(held, r.session.features.Has(virtio.NetMergeable))
	if r.private != nil {
		n, bytes = rx.copyOut(q, r, out, held[:n])
	} else {
		copy(out, held[:n])
	}
	if r.ids != nil {
		r.putBack(slot+n, slot+count)
	}
	r.used += uint16(n)
	r.Tail = r.used
	return n, bytes
}

// frames are the lengths and addresses of a run of received frames.
type frames struct {
	lengths [chunk]uint32
	addrs   [chunk]uintptr
}

// size gives buffers their lengths, and notes their addresses.
//
//go:noinline
func (f *frames) size(held []mbuf.Buf) {
	for i, length := range f.lengths[:len(held)] {
		f.addrs[i] = shm.Addr(held[i].SetLen(int(length)))
	}
}

// plain returns the number and total length of the leading frames whose headers
// say no more than that the checksum is good.
//
//go:noinline
func (f *frames) plain(held []mbuf.Buf, mergeable bool) (n, bytes int) {
	const dataValid = 2 // VIRTIO_NET_HDR_F_DATA_VALID, with no segmentation
	for i, addr := range f.addrs[:len(held)] {
		header := headerBefore(addr)
		if vnet.NumBuffers(header[:]) != 1 && mergeable {
			return i, bytes
		}
		if kind := binary.LittleEndian.Uint16(header[:]); kind == dataValid {
			held[i].SetChecksum(mbuf.ChecksumGood)
		} else if kind != 0 {
			return i, bytes
		}
		bytes += int(f.lengths[i])
	}
	return len(held), bytes
}

// splitLengths copies out the frame lengths of used entries, for as long as
// their ids count up from id and each holds one frame of at most longest bytes.
//
//go:noinline
func splitLengths(lengths []uint32, used []virtio.UsedElem, id, longest uint32) int {
	used = used[:len(lengths)]
	for i := range used {
		length := virtio.LE32(used[i].Len) - headerLen
		if virtio.LE32(used[i].ID) != id+uint32(i) || length-packet.EthernetLen > longest-packet.EthernetLen {
			return i
		}
		lengths[i] = length
	}
	return len(used)
}

// packedLengths is splitLengths for a packed ring.
//
//go:noinline
func packedLengths(lengths []uint32, used []virtio.PackedDesc, id uint16, longest uint32) int {
	used = used[:len(lengths)]
	for i := range used {
		length := virtio.LE32(used[i].Len) - headerLen
		if virtio.LE16(used[i].ID) != id+uint16(i) || length-packet.EthernetLen > longest-packet.EthernetLen {
			return i
		}
		lengths[i] = length
	}
	return len(used)
}

// takeOne consumes any one used entry, and returns the packet that it completes, if any.
func (rx *receiver) takeOne(q *ethdev.Queue, r *ring) (whole mbuf.Buf, err error) {
	id, length, err := r.peek()
	if err != nil {
		return whole, err
	}
	if length > uint32(headerLen+rx.capacity) || rx.lacks == 0 && length < headerLen {
		return whole, fmt.Errorf("the device wrote %d bytes to a buffer of ring %d that holds a header of %d and %d more", length, r.index, headerLen, rx.capacity)
	}
	b, count := r.Bufs[id], rx.lacks
	if rx.lacks > 0 {
		b.SetSpan(rx.frameAt-headerLen, int(length))
	} else {
		count = 1
		b.SetSpan(rx.frameAt, int(length)-headerLen)
		if rx.header = *headerBefore(b.Addr()); r.session.features.Has(virtio.NetMergeable) {
			count = int(vnet.NumBuffers(rx.header[:]))
		}
		if limit := min(r.Size(), maxMerged); count < 1 || count > limit {
			return whole, fmt.Errorf("the device spread a packet over %d buffers of ring %d, not 1 to %d", count, r.index, limit)
		}
	}
	switch {
	case r.private == nil:
		rx.partial.Add(b)
	case rx.partial.AddCopy(q, rx.port, b.Bytes()):
		r.private.Free(b)
	default:
		return whole, errNoBuffer
	}
	r.popReceived(id)
	if rx.lacks = count - 1; rx.lacks > 0 {
		return whole, nil
	}
	return rx.partial.Finish(q, (*vnet.Header)(rx.header[:]).Decode), nil
}
