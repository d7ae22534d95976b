package bonding

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/bonding/internal/lacp"
)

const (
	// neglect is how long a queue may go unpolled before the monitor looks in it for LACP.
	neglect      = 250 * time.Millisecond
	rescuePeriod = 10 * time.Millisecond
	// backlogLen is how many of the program's packets the monitor then keeps for it.
	backlogLen = 1024
	// rescueBursts bounds the monitor's work on one member's queue in one turn.
	rescueBursts = 64
)

// receiver receives from the queue with its own index of each member.
type receiver struct {
	_      cpu.CacheLinePad
	d      *device
	index  int
	shared bool // with the monitor
	polled atomic.Bool
	asleep atomic.Bool // any frame will wake the program, so the monitor need not look

	missed, unwanted atomic.Uint64

	mu         sync.Mutex // held to use the members' queues and the backlog, if they are shared
	next       int        // the member to ask first
	backlog    []mbuf.Buf
	backlogMax int
	epoll      int
	watched    []int

	// The monitor's.
	polledAt time.Time
	burst    [chunk]mbuf.Buf
	_        cpu.CacheLinePad
}

func newReceiver(d *device, index int) (*receiver, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("making an epoll descriptor: %w; raise ulimit -n", err)
	}
	backlogMax := min(backlogLen, d.setup.Pool.Size()/(8*d.setup.RxQueues)) // a pool that is used up would stop LACP
	return &receiver{d: d, index: index, shared: d.options.Mode == LACP, backlogMax: backlogMax, epoll: epoll}, nil
}

func (r *receiver) close() {
	mbuf.Free(r.backlog...)
	_ = unix.Close(r.epoll) // it has nothing to flush
}

func (r *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	if r.shared {
		if !r.polled.Load() {
			r.polled.Store(true)
		}
		if !r.mu.TryLock() {
			return 0, 0
		}
		defer r.mu.Unlock()
		if len(r.backlog) > 0 {
			n = copy(bufs, r.backlog)
			r.backlog = slices.Delete(r.backlog, 0, n)
		}
	}
	members := len(r.d.members)
	for i := 0; i < members && n < len(bufs); i++ {
		kept, _ := r.poll(r.next, q.Cache(), bufs[n:])
		if n, r.next = n+kept, r.next+1; r.next == members {
			r.next = 0
		}
	}
	if n == 0 {
		if err := r.d.ended((*ethdev.Member).RxErr, r.index); err != nil {
			q.End(err)
		}
		return 0, 0
	}
	port, limit, kept := r.d.setup.Port, q.MaxFrame(), 0
	for _, b := range bufs[:n] {
		length := b.Len()
		if length > limit && b.SegmentSize() == 0 { // a member may have a larger MTU than the bond
			q.CountPackets(ethdev.RxTooLong, b)
			q.Cache().Free(b)
			continue
		}
		b.SetPort(port)
		bufs[kept] = b
		kept, bytes = kept+1, bytes+length
	}
	return kept, bytes
}

// poll receives from one member, and keeps the packets that are for the program.
// It frees the rest: the bond's own, and the copies that a switch floods to a backup.
func (r *receiver) poll(member int, cache *mbuf.Cache, bufs []mbuf.Buf) (kept, received int) {
	m := r.d.members[member]
	if received = m.Receive(r.index, cache, bufs); received == 0 {
		return 0, 0
	}
	roles := r.d.roles.Load()
	wanted, leaving := roles.receiving.has(member), roles.leaving.has(member)
	if mode := r.d.options.Mode; mode == Balance || mode == ActiveBackup && wanted {
		return received, received
	}
	unwanted := 0
	for _, b := range bufs[:received] {
		frame := b.Bytes()
		var head [packet.EthernetLen + 1]byte
		if len(frame) < len(head) {
			frame = head[:]
			b.CopyTo(frame, 0)
		}
		switch {
		case r.shared && lacp.Claims(frame) && r.hear(m, b):
			cache.Free(b)
		case wanted, leaving && (r.shared || !packet.MAC(frame).IsMulticast()):
			bufs[kept] = b
			kept++
		default:
			cache.Free(b)
			unwanted++
		}
	}
	if unwanted > 0 {
		r.unwanted.Add(uint64(unwanted))
	}
	return kept, received
}

// hear passes a frame to the monitor, unless it came in a VLAN.
func (r *receiver) hear(m *member, b mbuf.Buf) bool {
	if _, tagged := b.VLAN(); tagged {
		return false
	}
	var frame heard
	frame.len = b.CopyTo(frame.data[:], 0)
	select {
	case m.inbox <- frame:
		r.d.wakeMonitor()
	default:
		r.missed.Add(1)
	}
	return true
}

// rescue is how the monitor finds LACP's frames in a queue that the program is not
// polling. The packets in front of them are kept, as far as there is room.
// It reports whether the queue is such a one.
func (r *receiver) rescue(now time.Time) bool {
	if r.polled.Swap(false) || r.asleep.Load() {
		r.polledAt = now
	}
	if now.Sub(r.polledAt) < neglect || !r.mu.TryLock() {
		return false
	}
	defer r.mu.Unlock()
	for member := range r.d.members {
		for i := 0; i < rescueBursts && !r.polled.Load() && !r.asleep.Load(); i++ {
			kept, received := r.poll(member, r.d.cache, r.burst[:])
			if received == 0 {
				break
			}
			room := min(kept, r.backlogMax-len(r.backlog))
			r.backlog = append(r.backlog, r.burst[:room]...)
			r.missed.Add(uint64(kept - room))
			r.d.cache.Free(r.burst[room:kept]...)
			r.d.wakeMonitor() // before the ring fills again
		}
	}
	return true
}

// Arm watches the backups too, so that a fail-over need not wake the program.
func (r *receiver) Arm(q *ethdev.Queue) (fd int, ready bool) {
	r.asleep.Store(true)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.backlog) > 0 {
		return -1, true
	}
	fd = r.epoll
	for _, m := range r.d.members {
		if m.RxErr(r.index) != nil {
			continue
		}
		its, ready := m.Arm(r.index, q.Cache())
		switch {
		case ready:
			return -1, true
		case slices.Contains(r.watched, its):
		case its >= 0 && unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, its, &unix.EpollEvent{Events: unix.EPOLLIN}) == nil:
			r.watched = append(r.watched, its)
		default: // if one member must be polled, so must the bond
			fd = -1
		}
	}
	return fd, false
}

func (r *receiver) Disarm(q *ethdev.Queue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, fd := range r.watched {
		_ = unix.EpollCtl(r.epoll, unix.EPOLL_CTL_DEL, fd, nil) // it was added, and is still open
	}
	for _, m := range r.d.members {
		m.Disarm(r.index, q.Cache())
	}
	r.watched = r.watched[:0]
	r.asleep.Store(false)
}
