package bonding

import (
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// outbox holds the bond's own frames, which leave on transmit queue 0. A program
// that is sending there takes them along, ahead of its packets, so that neither a
// full ring starves them nor the monitor holds the program up.
type outbox struct {
	waiting atomic.Bool

	mu     sync.Mutex
	frames []ownFrame
	burst  [1]mbuf.Buf
}

type ownFrame struct {
	member int
	data   []byte
	posted time.Time
}

func (o *outbox) post(member int, frames ...[]byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, data := range frames {
		o.frames = append(o.frames, ownFrame{member, data, time.Now()})
	}
	o.waiting.Store(true)
}

// expire forgets frames that are stale, or whose member is no longer wanted.
func (o *outbox) expire(now time.Time, wanted func(member int) bool) {
	if o.waiting.Load() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.remove(func(f ownFrame) bool { return now.Sub(f.posted) > time.Second || !wanted(f.member) })
	}
}

func (o *outbox) remove(done func(ownFrame) bool) {
	o.frames = slices.DeleteFunc(o.frames, done)
	o.waiting.Store(len(o.frames) > 0)
}

// flush needs s.mu. It keeps the frames that find no room.
func (o *outbox) flush(s *sender, cache *mbuf.Cache) {
	if !o.mu.TryLock() {
		return
	}
	defer o.mu.Unlock()
	var full set
	o.remove(func(f ownFrame) bool {
		if !full.has(f.member) && !o.send(s, cache, f) {
			full |= only(f.member)
		}
		return !full.has(f.member)
	})
}

// send reports false if it is worth trying again.
func (o *outbox) send(s *sender, cache *mbuf.Cache, f ownFrame) bool {
	b, ok := cache.Alloc()
	if !ok || !cache.Write(b, f.data) {
		cache.Free(b)
		return false
	}
	o.burst[0] = b
	// Counted first, so that no reading shows the frame as the program's.
	s.ownPackets.Add(1)
	s.ownBytes.Add(int64(len(f.data)))
	member := s.d.members[f.member]
	before := member.TxDropped(0)
	n, refusal := member.Send(0, cache, o.burst[:])
	if n == 0 || member.TxDropped(0) != before {
		s.ownPackets.Add(-1)
		s.ownBytes.Add(-int64(len(f.data)))
	}
	cache.Free(o.burst[n:]...)
	return n > 0 || refusal != ethdev.TxFull
}

// vlanSet is the 802.1Q VLANs that the bond has sent on. A switch learns an
// address separately in each.
type vlanSet [4096 / 32]atomic.Uint32

func (v *vlanSet) learn(bufs []mbuf.Buf) {
	for _, b := range bufs {
		tag, held := b.VLAN()
		if frame := b.Bytes(); !held && len(frame) >= 16 {
			tag = mbuf.VLAN{TPID: binary.BigEndian.Uint16(frame[12:]), TCI: binary.BigEndian.Uint16(frame[14:])}
		}
		if tag.TPID == uint16(packet.EtherTypeVLAN) {
			if word, bit := &v[tag.TCI&0xfff/32], uint32(1)<<(tag.TCI%32); word.Load()&bit == 0 {
				word.Or(bit)
			}
		}
	}
}

// announcements returns a broadcast from mac for each VLAN, and one without a tag.
// They are reverse ARP requests (RFC 903), which need no IP address and change no host's tables.
func (v *vlanSet) announcements(mac packet.MAC) (frames [][]byte) {
	const shortest = 60
	broadcast := []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	request := slices.Concat([]byte{0x80, 0x35, 0, 1, 8, 0, 6, 4, 0, 3}, mac[:], make([]byte, 4), mac[:])
	add := func(tag ...byte) {
		frame := slices.Concat(broadcast, mac[:], tag, request)
		frames = append(frames, append(frame, make([]byte, shortest+len(tag)-len(frame))...))
	}
	add()
	for id := 1; id < 4095; id++ {
		if v[id/32].Load()&(1<<(id%32)) != 0 {
			add(0x81, 0, byte(id>>8), byte(id))
		}
	}
	return frames
}
