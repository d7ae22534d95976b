package afpacket

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// On a virtual link Linux merges SCTP packets into large ones, which a virtio-net
// header cannot describe. They come through a socket without that header, and are cut here.

const (
	// longestSCTP holds any frame whose IP header states its length, as the filter requires.
	longestSCTP = math.MaxUint16 + unmergedLen
	// bundleLen limits a frame of several chunks to what any path carries: the
	// sender's path MTU is unknown.
	bundleLen = 1280
)

// cutter holds the packet of a lane's next slot, which stays ours until all is delivered.
type cutter struct {
	whole, piece [longestSCTP]byte
	rest         []byte // of whole
	limit        int
}

// receiveSCTP delivers the frames of so many slots, as far as bufs has room.
func (l *lane) receiveSCTP(q *ethdev.Queue, bufs []mbuf.Buf, slots int) (n, bytes int) {
	for c := l.cutter; slots > 0 && n < len(bufs); {
		if q.Cache().AllocPackets(bufs[n:n+1], l.port, 0) == 0 {
			q.Count(ethdev.RxNoBuffer, 1)
			break
		}
		s, b := l.slots[l.next], bufs[n]
		if (len(c.rest) > 0 || l.fetchSCTP(q, s)) && c.deliver(q, s.header(), b) {
			l.stamp(b, s.header())
			n++
			bytes += b.Len()
		} else {
			q.Cache().Free(b)
		}
		if len(c.rest) == 0 {
			l.release(s)
			slots--
		}
	}
	return n, bytes
}

// fetchSCTP gives the cutter a slot's frame, if that is whole and wanted.
func (l *lane) fetchSCTP(q *ethdev.Queue, s slot) bool {
	c, h := l.cutter, s.header()
	var length int
	if h.Status&unix.TP_STATUS_COPY == 0 {
		length = copy(c.whole[:], s[h.Mac:][:h.Snaplen])
	} else {
		for err := error(unix.ENETDOWN); err == unix.ENETDOWN; { //nolint:errorlint // a bare Errno; see fetchLarge
			length, err = unix.Read(l.fd, c.whole[:])
		}
	}
	if length != int(h.Len) {
		q.Count(ethdev.RxMissed, 1)
		return false
	}
	if !wanted(s[packetTypeAt], l.ownOnly.Load()) {
		return false
	}
	if c.rest, c.limit = c.whole[:length], length; length > packet.EthernetLen+l.iface.State().MTU {
		c.limit = bundleLen
	}
	return true
}

// deliver puts the next frame in b, or counts why it cannot.
func (c *cutter) deliver(q *ethdev.Queue, h *unix.Tpacket2Hdr, b mbuf.Buf) bool {
	frame, unfinished := c.rest, h.Status&unix.TP_STATUS_CSUMNOTREADY != 0
	if c.rest = nil; unfinished {
		if first, rest := packet.CutSCTP(c.piece[:], frame, c.limit); first != nil {
			frame, c.rest, unfinished = first, rest, false
		}
	}
	switch {
	case !q.Cache().Write(b, frame):
		q.Count(ethdev.RxNoBuffer, 1)
	case unfinished && !packet.MarkUnfinished(b): // which is then a tunnel's checksum
		q.Count(ethdev.RxError, 1)
	default:
		return describe(q, b, new(vnet.NativeHeader), h.Status, mbuf.VLAN{TPID: h.Vlan_tpid, TCI: h.Vlan_tci})
	}
	return false
}
