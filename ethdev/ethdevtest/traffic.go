package ethdevtest

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	etherType = 0x88b5 // IEEE 802's first local experimental type
	minFrame  = 60
	maxBurst  = 512
)

func (p path) String() string {
	if p.to == nil {
		return "from " + p.from.Name()
	}
	return fmt.Sprintf("from %s to %s", p.from.Name(), p.to.Name())
}

func (p path) header(t packet.EtherType) packet.EthernetFields {
	destination := p.from.address
	destination[5] ^= 3 // 1 and 2 are each other's peers
	return packet.EthernetFields{Destination: destination, Source: p.from.address, Type: t}
}

// frame returns a frame that carries its number, and bytes that depend on it.
func (p path) frame(number, size int) []byte {
	frame := make([]byte, size)
	packet.Ethernet(frame).Encode(p.header(etherType))
	payload := frame[packet.EthernetLen:]
	fill(payload, number)
	if len(payload) >= 4 {
		binary.BigEndian.PutUint32(payload, uint32(number))
	}
	return frame
}

func fill(data []byte, seed int) {
	state := uint32(seed)
	for i := range data {
		state = state*1664525 + 1013904223
		data[i] = byte(state >> 24)
	}
}

// numbered returns the frame with that number in a stream of mixed sizes.
func (p path) numbered(number int) []byte {
	if number%61 == 60 {
		return p.frame(number, 1200)
	}
	return p.frame(number, minFrame+number%71)
}

// numberOf requires that got is an intact numbered frame.
func (r *rig) numberOf(p path, got []byte) int {
	r.Helper()
	if len(got) < minFrame {
		r.Fatalf("%v: a frame of %d bytes arrived that was never sent: %x", p, len(got), got)
	}
	number := int(binary.BigEndian.Uint32(got[packet.EthernetLen:]) &^ (1 << 31))
	r.compare(p, got, p.numbered(number))
	return number
}

func (r *rig) compare(p path, got, want []byte) {
	if r.Pads && len(want) < minFrame && len(got) == minFrame {
		got = got[:len(want)]
	}
	if bytes.Equal(got, want) {
		return
	}
	r.Helper()
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	r.Fatalf("%v: a frame differs at byte %d\n got %d bytes: %.48x\nwant %d bytes: %.48x", p, at, len(got), got, len(want), want)
}

func (r *rig) packet(data []byte) mbuf.Buf {
	b, ok := r.cache.Alloc()
	if !ok || !r.cache.Write(b, data) {
		r.Fatal("the pool is empty: buffers do not return to it")
	}
	return b
}

// poll receives once from a queue, and checks what every packet must satisfy.
func (r *rig) poll(e *end, queue int, room []mbuf.Buf) []mbuf.Buf {
	got := room[:e.rx[queue].Receive(room)]
	for _, b := range got {
		length := 0
		for segment := range b.Segments() {
			length += len(segment)
		}
		if b.Port() != e.ID() || b.Len() != length {
			r.Fatalf("%s, port %d, received a packet with Port %d, and Len %d for %d bytes", e.Name(), e.ID(), b.Port(), b.Len(), length)
		}
	}
	return got
}

// receive is poll for a check that wants only the bytes.
func (r *rig) receive(e *end, queue, burst int) (frames [][]byte) {
	got := r.poll(e, queue, make([]mbuf.Buf, burst))
	for _, b := range got {
		frames = append(frames, pooltest.Bytes(b))
	}
	e.rxCache[queue].Free(got...)
	return frames
}

func (r *rig) expectNothing(e *end) {
	r.Helper()
	for queue := range e.rx {
		if got := r.receive(e, queue, 1); len(got) > 0 {
			r.Fatalf("%s received a frame that its peer did not send, or sent only once: %.48x", e.Name(), got[0])
		}
	}
}

// send hands all of bufs to queue 0 without receiving anything.
func (r *rig) send(p path, bufs ...mbuf.Buf) {
	r.Helper()
	for w := r.waiter(); len(bufs) > 0; {
		n := p.from.tx[0].Send(bufs)
		if bufs = bufs[n:]; w.stalled(n) {
			r.Fatalf("%v: Send takes nothing; the link is %+v", p, p.from.Link())
		}
	}
}

// stream sends count numbered frames in bursts, each made into a packet by
// build, and requires that they arrive intact and in order. It returns their
// total length.
func (r *rig) stream(p path, count, burst int, build func(frame []byte) mbuf.Buf) (total int) {
	r.Helper()
	var waiting []mbuf.Buf
	made, received := 0, 0
	for w := r.waiter(); received < count; {
		if n := min(burst, r.window(), count-made); len(waiting) == 0 && made+n-received <= r.window() {
			for range n {
				frame := p.numbered(made)
				waiting, made, total = append(waiting, build(frame)), made+1, total+len(frame)
			}
		}
		moved := p.from.tx[0].Send(waiting)
		waiting = waiting[moved:]
		if p.to == nil {
			received += moved
		} else {
			for _, got := range r.receive(p.to, 0, burst) {
				r.compare(p, got, p.numbered(received))
				received, moved = received+1, moved+1
			}
		}
		if w.stalled(moved) {
			r.Fatalf("%v: %d frames were sent and %d arrived\n%s", p, made-len(waiting), received, r.state())
		}
	}
	if p.to != nil {
		r.expectNothing(p.from) // its own frames must not come back
		r.expectNothing(p.to)
	}
	return total
}

// state describes the ports for a failure's message.
func (r *rig) state() (text string) {
	for _, e := range r.ends {
		text += fmt.Sprintf("%s: %+v %+v\n", e.Name(), e.Link(), e.Stats())
	}
	return text
}

// lost returns how many frames the ports say that they have dropped.
func (p path) lost() uint64 {
	received := p.to.Stats()
	return p.from.Stats().TxDropped + received.RxErrors + received.RxMissed
}

// arrives sends a frame with a marker behind it, and reports whether the frame
// came before the marker did. Anything but all of it is a failure.
func (r *rig) arrives(p path, size int) (arrived bool) {
	r.Helper()
	frame, marker := p.frame(size, size), p.frame(-1, minFrame)
	waiting := []mbuf.Buf{r.packet(frame), r.packet(marker)}
	if !r.eventually(func() bool {
		waiting = waiting[p.from.tx[0].Send(waiting):]
		for _, got := range r.receive(p.to, 0, 1) {
			if bytes.Equal(got, marker) {
				return true
			}
			if r.compare(p, got, frame); arrived {
				r.Fatalf("%v: a frame of %d bytes arrived twice", p, size)
			}
			arrived = true
		}
		return false
	}) {
		r.Fatalf("%v: nothing arrives after a frame of %d bytes\n%s", p, size, r.state())
	}
	return arrived
}

// resume follows a spell in which frames numbered below next may have been lost.
// It sends more until the latest comes through, requires that all arrivals are
// intact and numbered above last in order, and returns how many frames are missing.
func (r *rig) resume(p path, last, next int) (missing int) {
	r.Helper()
	const pollsPerProbe = 200
	w, first, polls := r.waiter(), next, 0
	for last < first || last < next-1 {
		if polls++; polls%pollsPerProbe == 0 {
			probe := []mbuf.Buf{r.packet(p.numbered(next))}
			n := p.from.tx[0].Send(probe)
			r.cache.Free(probe[n:]...)
			next += n
		}
		p.from.tx[0].Send(nil)
		frames := r.receive(p.to, 0, 32)
		for _, got := range frames {
			number := r.numberOf(p, got)
			if number <= last || number >= next {
				r.Fatalf("%v: frame %d arrived after frame %d, of %d sent", p, number, last, next)
			}
			missing, last, polls = missing+number-last-1, number, 0
		}
		if w.stalled(len(frames)) {
			r.Fatalf("%v: the link does not recover\n%s", p, r.state())
		}
	}
	return missing
}
