package afpacket

import (
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// Linux drops a large packet that no virtio-net header can describe, such as UDP's
// before Linux 6.2. Until a fix of September 2026, tpacket_rcv then left the
// slot marked in rx_owner_map, and so dropped every later frame too. A lane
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

// idle is a poll of an empty ring.
func (l *lane) idle(q *ethdev.Queue) {
	if l.stall.polls++; l.stall.polls%pollsPerCheck == 0 {
		l.checkForStall(q)
	}
}

func (l *lane) checkForStall(q *ethdev.Queue) {
	if l.cutter != nil { // which has no such header
		return
	}
	s, drops := &l.stall, l.missed.read(l.fd)
	switch {
	case !s.watching:
		s.watching, s.since = true, time.Time{}
	case drops == s.drops || l.filled():
	case s.since.IsZero():
		s.since = time.Now()
	case time.Since(s.since) > stallTime:
		l.leaveRing(q)
	}
	s.drops = drops
}

// leaveRing blocks for an RCU grace period, once in the queue's life.
func (l *lane) leaveRing(q *ethdev.Queue) {
	l.ring = ring{}
	if l.socket.removeReceiveRing(); l.socket.err != nil {
		q.End(l.iface.Error("replacing a stalled ring", l.socket.err))
		return
	}
	l.stall.log.Warn().Msg("Linux drops all frames for a receive ring, as it may after a large UDP packet; " +
		"the queue now takes a system call for each frame: update Linux to avoid that")
}

// receiveSingly is receive without a ring.
func (l *lane) receiveSingly(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	e := &l.envelope
	for range bufs {
		if q.Cache().AllocPackets(bufs[n:n+1], l.port, 0) == 0 {
			if l.queued() {
				q.Count(ethdev.RxNoBuffer, 1)
			}
			break
		}
		b := bufs[n]
		header, errno := l.large.ReadMessage(q.Cache(), b, 0, e.prepare())
		tag := mbuf.VLAN{TPID: e.control.Vlan_tpid, TCI: e.control.Vlan_tci}
		if errno == 0 && wanted(e.from.Pkttype, l.ownOnly.Load()) && describe(q, b, header, e.control.Status, tag) {
			if l.stamps {
				b.SetTimestamp(time.Now().UnixNano())
			}
			n++
			bytes += b.Len()
			continue
		}
		q.Cache().Free(b)
		switch errno {
		case 0, unix.ENETDOWN:
		case unix.EAGAIN:
			return n, bytes
		default:
			q.Count(lossReason(errno), 1)
		}
	}
	return n, bytes
}

// queued reports whether a frame waits outside the ring.
func (l *lane) queued() bool {
	length, _ := unix.IoctlGetInt(l.fd, unix.SIOCINQ) // cannot fail on a packet socket
	return length != 0
}
