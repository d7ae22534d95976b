package bonding

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// chunk is how many packets are sorted among the members at a time.
const chunk = 64

// sender sends on the queue with its own index of each member.
type sender struct {
	_      cpu.CacheLinePad
	d      *device
	index  int
	shared bool       // with the monitor
	mu     sync.Mutex // held to use the members' queues, if they are shared

	ownPackets, ownBytes atomic.Int64 // of the outbox

	hasher hasher
	dead   set // refused this burst, for want of a link
	routes [chunk]uint8
	batch  [chunk]mbuf.Buf
	rest   [chunk]mbuf.Buf
	_      cpu.CacheLinePad
}

func newSender(d *device, index int) *sender {
	return &sender{d: d, index: index, shared: index == 0 && d.options.Mode != Balance, hasher: hasher{policy: d.options.Policy}}
}

func (s *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (n int) {
	if s.shared {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.d.outbox.waiting.Load() {
			s.d.outbox.flush(s, q.Cache())
		}
	}
	if len(bufs) == 0 {
		for _, m := range s.d.members {
			m.Send(s.index, q.Cache(), nil)
		}
		return 0
	}
	r := s.d.roles.Load()
	if s.dead = 0; s.d.options.Mode == ActiveBackup {
		s.d.vlans.learn(bufs)
	}
	for {
		usable, dead := r.sending&^s.dead, s.dead
		if spare := r.spare &^ s.dead; usable == 0 && spare != 0 {
			usable = only(spare.first()) // as the monitor is about to choose
		}
		end := len(bufs)
		switch {
		case usable == 0:
			s.refuse(q)
			return n
		case usable.count() == 1:
			n += s.offer(q, usable.first(), bufs[n:])
		default:
			if end = min(end, n+chunk); q.Captured() {
				end = n + 1
			}
			n += s.spread(q, usable, bufs[n:end])
		}
		if full := s.dead == dead && n < end; full || n == len(bufs) {
			return n
		}
	}
}

// offer sends packets on one member, and notes if that member has died.
func (s *sender) offer(q *ethdev.Queue, member int, bufs []mbuf.Buf) int {
	m := s.d.members[member]
	n, refusal := m.Send(s.index, q.Cache(), bufs)
	switch {
	case n == len(bufs):
	case refusal == ethdev.TxLinkDown || m.TxErr(s.index) != nil:
		s.dead |= only(member)
		s.d.wakeMonitor()
	default:
		q.Refuse(refusal)
	}
	return n
}

// spread offers each packet to its flow's member, and returns how many were taken.
// It moves the others to the end of bufs, with each flow's still in order.
func (s *sender) spread(q *ethdev.Queue, usable set, bufs []mbuf.Buf) int {
	var used set
	members := len(s.d.members)
	for i, b := range bufs {
		member := pick(s.hasher.flow(b), members, usable)
		s.routes[i], used = uint8(member), used|only(member)
	}
	if used.count() == 1 {
		return s.offer(q, used.first(), bufs)
	}
	rest := s.rest[:0]
	for ; used != 0; used &= used - 1 {
		member, n := used.first(), 0
		for i, b := range bufs {
			if s.batch[n] = b; int(s.routes[i]) == member {
				n++ // below chunk, as another member has a packet
			}
		}
		rest = append(rest, s.batch[s.offer(q, member, s.batch[:n]):n]...)
	}
	taken := len(bufs) - len(rest)
	copy(bufs[taken:], rest)
	return taken
}

// pick gives each flow a home among all the members, so that one member's failure
// moves no other member's flows.
func pick(hash uint32, members int, usable set) int {
	if home := int(hash >> 16 * uint32(members) >> 16); usable.has(home) {
		return home
	}
	for range hash & 0xffff * uint32(usable.count()) >> 16 {
		usable &= usable - 1
	}
	return usable.first()
}

// refuse ends the queue if no member can ever send again.
func (s *sender) refuse(q *ethdev.Queue) {
	q.Refuse(ethdev.TxLinkDown)
	if err := s.d.ended((*ethdev.Member).TxErr, s.index); err != nil {
		q.End(err)
	}
}

// Sent asks the members, as they may drop what they have taken.
func (s *sender) Sent() (packets, bytes uint64) {
	for _, m := range s.d.members {
		itsPackets, itsBytes := m.Sent(s.index)
		packets, bytes = packets+itsPackets, bytes+itsBytes
	}
	return packets - min(packets, uint64(s.ownPackets.Load())), bytes - min(bytes, uint64(s.ownBytes.Load()))
}
