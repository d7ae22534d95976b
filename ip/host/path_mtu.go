package host

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	pathLifetime = 10 * time.Minute // RFC 1191, section 6.3
	// A report of less is not believed. The first is Linux's min_pmtu.
	leastMTU4, leastMTU6 = 552, 1280
)

// pathMTUs remembers what routers have said. A destination has one place, and may lose it to
// another; the next long packet then brings the report again.
type pathMTUs struct {
	until  atomic.Int64 // when the newest ends
	places [4096]atomic.Pointer[path]
}

type path struct {
	destination netip.Addr
	mtu         int
	until       time.Duration
}

var pathSeed = maphash.MakeSeed()

func (p *pathMTUs) place(destination netip.Addr) *atomic.Pointer[path] {
	return &p.places[maphash.Comparable(pathSeed, destination.As16())%uint64(len(p.places))]
}

func (p *pathMTUs) get(destination netip.Addr, now time.Duration) int {
	if now < time.Duration(p.until.Load()) {
		if known := p.place(destination).Load(); known != nil && known.destination == destination && now < known.until {
			return known.mtu
		}
	}
	return math.MaxInt
}

// learnPath reads an ICMP message that starts at an offset, if it says that one of the host's
// packets was too big.
func (w *Worker) learnPath(b mbuf.Buf, at int, source, destination netip.Addr) {
	const unreachable, fragmentationNeeded, tooBig6 = 3, 4, 2
	m := packet.ICMP(w.scratch[:b.CopyTo(w.scratch[:], at)])
	var from, to netip.Addr
	var mtu int
	switch v4, v6 := packet.IPv4(m.Payload()), packet.IPv6(m.Payload()); {
	case source.Is4() && m.Type() == unreachable && m.Code() == fragmentationNeeded && v4.Valid():
		from, to, mtu = v4.Source(), v4.Destination(), max(int(m.Sequence()), leastMTU4)
	case source.Is6() && m.Type() == tooBig6 && v6.Valid():
		from, to, mtu = v6.Source(), v6.Destination(), max(int(min(binary.BigEndian.Uint32(m[4:]), maxPacket)), leastMTU6)
	default:
		return
	}
	intact := b.Checksum() == mbuf.ChecksumUnfinished || m.ChecksumValid(source, destination)
	if paths := &w.host.paths; intact && from == destination && mtu < w.PathMTU(from, to) {
		paths.place(to).Store(&path{to, mtu, w.now + pathLifetime})
		paths.until.Store(int64(w.now + pathLifetime))
	}
}
