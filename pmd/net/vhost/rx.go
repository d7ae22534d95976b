package vhost

import (
	"errors"
	"fmt"
	"math"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
	"github.com/gopmd/gopmd/pmd/kit"
)

// maxUncut is the longest TCP packet that a guest can describe: IPv6, with two VLAN tags.
const maxUncut = packet.EthernetLen + 2*4 + 40 + math.MaxUint16

// errStalled ends a burst, and is nobody's fault.
var errStalled = errors.New("the ring or the pool has no more buffers")

// receiver takes frames from rings on which the guest sends.
type receiver struct {
	gates    []gate // one for each ring
	turn     int
	bell     bell
	port     uint16
	dataRoom int

	burst kit.Incoming
	moves [chunk]bulk.Move
}

func (rx *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	for range rx.gates {
		if rx.turn++; rx.turn == len(rx.gates) {
			rx.turn = 0
		}
		if n, bytes = rx.poll(q, &rx.gates[rx.turn], bufs); n > 0 {
			break
		}
	}
	return n, bytes
}

func (rx *receiver) poll(q *ethdev.Queue, g *gate, bufs []mbuf.Buf) (n, bytes int) {
	r := g.enter()
	if r == nil {
		return 0, 0
	}
	if r.exhausted() && r.pacer.Waiting() {
		g.leave()
		return 0, 0
	}
	rx.burst.Begin()
	err := shm.ErrFault
	shm.Guard(func() {
		cause := rx.receive(q, r, bufs)
		r.publish()
		err = cause
	})
	rx.burst.FreeHeld(q, bufs)
	if err != nil && !errors.Is(err, errStalled) {
		q.Count(ethdev.RxError, 1)
		r.fail(err)
	}
	r.ranDry = rx.burst.Done < len(bufs)
	r.pacer.Polled(rx.burst.Done, len(bufs))
	g.leave()
	return rx.burst.Done, rx.burst.Bytes
}

// receive takes no more frames than bufs has room for, those that it drops included.
func (rx *receiver) receive(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) error {
	if r.disabled {
		return r.discard(q, len(bufs))
	}
	for left, reach := len(bufs), chunk; left > 0; {
		if available, err := r.available(r.next); !available {
			return err
		}
		n := rx.copyRun(q, r, bufs, min(left, reach))
		if reach = chunk; n == 0 {
			if err := rx.copyFrame(q, r, bufs); err != nil {
				return err
			}
			n, reach = 1, 1 // the next is likely to be as odd
		}
		left -= n
	}
	return nil
}

// discard returns up to n frames to the guest unread, and counts them.
func (r *ring) discard(q *ethdev.Queue, n int) error {
	for range n {
		r.forget()
		if c, err := r.walk(r.next); c == nil || err != nil {
			return err
		}
		r.completeChains(0)
		q.Count(ethdev.RxMissed, 1)
	}
	return nil
}

// copyRun receives up to limit frames that each have one descriptor, ask for no
// offload and fit one buffer. It returns their number.
func (rx *receiver) copyRun(q *ethdev.Queue, r *ring, bufs []mbuf.Buf, limit int) int {
	buffers := r.gather(limit)
	if r.features.Has(virtio.NetChecksum) {
		buffers = withoutOffloads(buffers)
	}
	if len(buffers) == 0 {
		return 0
	}
	fresh := rx.burst.Hold(q, bufs, len(buffers), rx.port)
	n, bytes := planReceive(rx.moves[:], fresh, buffers, r.headerLen, uint32(min(rx.dataRoom, q.MaxFrame())))
	if n > 0 {
		bulk.CopyIn(rx.moves[:n])
		r.complete(buffers[:n])
	}
	rx.burst.Keep(n, bytes)
	rx.burst.FreeHeld(q, bufs)
	return n
}

// withoutOffloads returns the leading buffers whose headers ask for nothing.
func withoutOffloads(buffers []buffer) []buffer {
	for i, b := range buffers {
		if b.len < vnet.Len || [2]byte(shm.Bytes(b.addr, 2)) != [2]byte{} {
			return buffers[:i]
		}
	}
	return buffers
}

// planReceive sizes bufs and lists their copies, up to the first frame that is too short or long.
func planReceive(moves []bulk.Move, bufs []mbuf.Buf, buffers []buffer, headerLen, longest uint32) (n, bytes int) {
	moves, buffers = moves[:len(bufs)], buffers[:len(bufs)]
	for i, b := range bufs {
		from := &buffers[i]
		length := from.len - headerLen
		if length > longest || length < packet.EthernetLen {
			return i, bytes
		}
		moves[i] = bulk.Move{Dst: shm.Addr(b.SetLen(int(length))), Src: from.addr + uintptr(headerLen), Len: uintptr(length)}
		from.len = 0
		bytes += int(length)
	}
	return len(bufs), bytes
}

// copyFrame receives or drops any one frame. Without buffers, it leaves it in the ring.
func (rx *receiver) copyFrame(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) error {
	r.forget()
	c, err := r.walk(r.next)
	if err != nil {
		return err
	} else if c == nil {
		return errStalled
	}
	from, length := cursor(r.spans), c.size-uint64(r.headerLen)
	var raw [vnet.MergeableLen]byte
	for rest := raw[:r.headerLen]; len(rest) > 0; {
		rest = rest[copy(rest, from.next(len(rest))):]
	}
	var header vnet.Header // drivers that negotiate no offload leave anything there
	if r.features.Has(virtio.NetChecksum) {
		header = vnet.Header(raw[:])
	}
	large, longest := header.Large(), q.MaxFrame()
	if large {
		longest = maxUncut
	}
	switch {
	case large && r.features&hostTSO == 0:
		return errors.New("a virtio-net header asks for segmentation, which was not negotiated")
	case length > uint64(longest):
		q.Count(ethdev.RxTooLong, 1)
	case length < packet.EthernetLen:
		q.Count(ethdev.RxError, 1)
	case !rx.fill(q, bufs, from, int(length)):
		q.Count(ethdev.RxNoBuffer, 1)
		return errStalled
	case header.Decode(bufs[rx.burst.Done]):
		if b := bufs[rx.burst.Done]; b.Checksum() == mbuf.ChecksumGood {
			b.SetChecksum(mbuf.ChecksumUnknown) // only a device may vouch for it
		}
		rx.burst.Keep(1, int(length))
	case large: // a guest in good faith can ask for more frames than packet.Segment cuts
		q.Count(ethdev.RxError, 1)
		rx.burst.FreeHeld(q, bufs)
	default:
		return fmt.Errorf("a virtio-net header, %x, puts the checksum outside its frame of %d bytes", [vnet.Len]byte(header), length)
	}
	r.completeChains(0)
	return nil
}

// fill holds a new packet with a copy of the frame, unless the pool runs out.
func (rx *receiver) fill(q *ethdev.Queue, bufs []mbuf.Buf, from cursor, length int) bool {
	if len(rx.burst.Hold(q, bufs, 1, rx.port)) == 0 {
		return false
	}
	for b := bufs[rx.burst.Done]; b.Len() < length; {
		if !q.Cache().Write(b, from.next(length)) {
			return false
		}
	}
	return true
}
