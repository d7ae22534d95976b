package afpacket

import (
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// Linux drops a large packet that no virtio-net header can describe: SCTP's, and
// before Linux 6.2 UDP's. Until a fix of September 2026, tpacket_rcv then left the
// slot marked in rx_owner_map, and so dropped every later frame too. A receiver
// whose ring has stalled like this gives it up, and reads frame by frame.

const (
	// pollsPerCheck keeps the system call that looks for a stall out of most empty polls.
	pollsPerCheck = 1024
	// stallTime is how long an empty ring must go on dropping. On a fixed kernel some
	// other frame arrives meanwhile.
	stallTime = 50 * time.Millisecond
)

// missed adds up the kernel's count of drops, which each reading resets.
type missed struct {
	mu    sync.Mutex
	total uint64
}

func (m *missed) read(fd int) uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.total += uint64(takeDrops(fd))
	return m.total
}

// stall watches a ring while it is empty.
type stall struct {
	polls    uint
	watching bool // no frame has come since the last check
	drops    uint64
	since    time.Time // of the first drop while watching
	log      zerolog.Logger
}

func (r *receiver) checkForStall(q *ethdev.Queue) {
	s, drops := &r.stall, r.missed.read(r.fd)
	switch {
	case !s.watching:
		s.watching, s.since = true, time.Time{}
	case drops == s.drops || r.waiting(1) > 0:
	case s.since.IsZero():
		s.since = time.Now()
	case time.Since(s.since) > stallTime:
		r.leaveRing(q)
	}
	s.drops = drops
}

// leaveRing blocks for an RCU grace period, once in the queue's life.
func (r *receiver) leaveRing(q *ethdev.Queue) {
	r.ring = ring{}
	if r.socket.removeReceiveRing(); r.socket.err != nil {
		q.End(r.iface.Error("replacing a stalled ring", r.socket.err))
		return
	}
	r.stall.log.Warn().Msg("Linux drops all frames for a receive ring, as it may after a large SCTP or UDP packet; " +
		"the queue now takes a system call for each frame: update Linux to avoid that")
}

// receiveSingly is Receive without a ring.
func (r *receiver) receiveSingly(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	e, gone := &r.envelope, r.iface.Err()
	for range bufs {
		if q.Cache().AllocPackets(bufs[n:n+1], r.port, 0) == 0 {
			if r.queued() {
				q.Count(ethdev.RxNoBuffer, 1)
			}
			break
		}
		b := bufs[n]
		header, errno := r.large.ReadMessage(q.Cache(), b, 0, e.prepare())
		tag := mbuf.VLAN{TPID: e.control.Vlan_tpid, TCI: e.control.Vlan_tci}
		if errno == 0 && wanted(e.from.Pkttype, r.ownOnly.Load()) && describe(q, b, header, e.control.Status, tag) {
			n++
			bytes += b.Len()
			continue
		}
		q.Cache().Free(b)
		switch errno {
		case 0, unix.ENETDOWN:
		case unix.EAGAIN:
			if gone != nil {
				q.End(gone)
			}
			return n, bytes
		default:
			q.Count(lossReason(errno), 1)
		}
	}
	return n, bytes
}

// queued reports whether a frame waits outside the ring.
func (r *receiver) queued() bool {
	length, _ := unix.IoctlGetInt(r.fd, unix.SIOCINQ) // cannot fail on a packet socket
	return length != 0
}
