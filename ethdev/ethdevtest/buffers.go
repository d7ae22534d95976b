package ethdevtest

import (
	"slices"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
)

// This file checks packets of unusual make, and life without buffers.

func checkChains(r *rig) {
	// The lengths of the segments, of which the one marked rest has what is left.
	const rest = -1
	shapes := [][]int{{14, rest}, {0, rest}, {rest, 0}, {1, 0, 0, 20, rest}, {0, 7, rest, 0, 1, 0}, {rest}}
	r.open(1)
	for _, p := range r.paths {
		made := 0
		r.stream(p, 3000, 33, func(frame []byte) (head mbuf.Buf) {
			shape := slices.Clone(shapes[made%len(shapes)])
			made++
			left := len(frame)
			for _, n := range shape {
				left -= max(n, 0)
			}
			shape[slices.Index(shape, rest)] = left
			for _, n := range shape {
				if segment := r.packet(frame[:n]); head.IsZero() {
					head = segment
				} else {
					head.Chain(segment)
				}
				frame = frame[n:]
			}
			return head
		})
	}
}

// checkClones sends each packet's clone, and then the same bytes several times
// over. The originals, headroom included, must not change.
func checkClones(r *rig) {
	const count, guard = 600, 64
	r.open(1)
	for _, p := range r.paths {
		var originals []mbuf.Buf
		for i := range count {
			b := r.packet(p.numbered(i))
			fill(b.Prepend(guard), i)
			originals = append(originals, b)
		}
		for range 3 {
			made := 0
			r.stream(p, count, 33, func([]byte) mbuf.Buf {
				clone, ok := r.cache.Clone(originals[made])
				if made++; !ok || !clone.TrimFront(guard) {
					r.Fatal("the pool is empty: buffers do not return to it")
				}
				return clone
			})
		}
		for i, b := range originals {
			want := append(make([]byte, guard), p.numbered(i)...)
			if fill(want[:guard], i); !slices.Equal(b.Bytes(), want) {
				r.Fatalf("%v: sending a read-only clone wrote to the bytes or headroom that it shares", p)
			}
		}
		r.cache.Free(originals...)
	}
}

// checkOtherPool mixes in packets of a pool with small rooms and no headroom.
func checkOtherPool(r *rig) {
	r.open(1)
	other := r.newPool(mbuf.PoolConfig{Size: buffersPerQueue, DataRoom: 512, Headroom: -1})
	for _, p := range r.paths {
		made := 0
		r.stream(p, 3000, 33, func(frame []byte) mbuf.Buf {
			if made++; made%5 == 0 {
				return r.packet(frame)
			}
			return pooltest.Packet(r, other, frame)
		})
	}
}

// hoard adds every free buffer of the ports' pool to held.
func (r *rig) hoard(held []mbuf.Buf) []mbuf.Buf {
	caches := []*mbuf.Cache{r.cache}
	for _, e := range r.ends {
		caches = slices.Concat(caches, e.rxCache, e.txCache)
	}
	var burst [64]mbuf.Buf
	for _, c := range caches {
		for n := c.AllocBurst(burst[:]); n > 0; n = c.AllocBurst(burst[:]) {
			held = append(held, burst[:n]...)
		}
	}
	return held
}

func checkExhaustion(r *rig) {
	r.open(1)
	for _, p := range r.paths {
		if p.to == nil {
			starveSource(r, p.from)
			continue
		}
		last, sent := starve(r, p)
		r.resume(p, last, sent)
		r.stream(p, 2000, 32, r.packet)
	}
}

// starve keeps every buffer that it receives or finds free, until the receiver
// says that it has none. A link that passes on the sender's own buffers needs
// none, and must deliver them all instead.
func starve(r *rig, p path) (last, sent int) {
	p.to.ResetStats()
	var kept, waiting []mbuf.Buf
	spare := r.hoard(nil)
	room := make([]mbuf.Buf, minWindow)
	last = -1
	for w := r.waiter(); p.to.Stats().RxNoBuf == 0 && (len(spare)+len(waiting) > 0 || last < sent-1); {
		if last == sent-1 && len(waiting) == 0 {
			for len(spare) > 0 && len(waiting) < minWindow {
				b, frame := spare[len(spare)-1], p.numbered(sent+len(waiting))
				copy(b.Append(len(frame)), frame)
				spare, waiting = spare[:len(spare)-1], append(waiting, b)
			}
		}
		n := p.from.tx[0].Send(waiting)
		waiting, sent = waiting[n:], sent+n
		spare = r.hoard(spare)
		got := r.poll(p.to, 0, room)
		for _, b := range got {
			last++
			r.compare(p, pooltest.Bytes(b), p.numbered(last))
		}
		if kept = append(kept, got...); w.stalled(n + len(got)) {
			r.Fatalf("%v: frames stopped while the pool was empty, and RxNoBuffer was not counted\n%s", p, r.state())
		}
	}
	mbuf.Free(slices.Concat(kept, waiting, spare)...)
	return last, sent
}

// starveSource is for a port that makes up its own packets.
func starveSource(r *rig, e *end) {
	if len(r.receive(e, 0, 32)) == 0 {
		r.Skip("the port has no peer and receives nothing")
	}
	held := r.hoard(nil)
	room := make([]mbuf.Buf, 32)
	counted := r.eventually(func() bool {
		held = append(held, r.poll(e, 0, room)...)
		return e.Stats().RxNoBuf > 0
	})
	if mbuf.Free(held...); !counted {
		r.Fatalf("%s: the pool was empty, and RxNoBuffer was not counted", e.Name())
	}
	if !r.eventually(func() bool { return len(r.receive(e, 0, 32)) > 0 }) {
		r.Fatalf("%s does not recover from an empty pool", e.Name())
	}
}
