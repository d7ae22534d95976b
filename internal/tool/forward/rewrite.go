package forward

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// headerSpan is how much of a packet's front the modes may read and write.
const headerSpan = 128

func (s *stream) discard(bufs []mbuf.Buf) []mbuf.Buf {
	s.cache.Free(bufs...)
	return nil
}

func (s *stream) swap(bufs []mbuf.Buf) []mbuf.Buf {
	if n := packet.SwapAddresses(bufs); n < len(bufs) {
		return s.changeEach(bufs, n, func(b mbuf.Buf) bool {
			if e := packet.Ethernet(b.Bytes()); e.Valid() {
				e.SwapAddresses()
			}
			return true
		})
	}
	return bufs
}

func (s *stream) readdress(bufs []mbuf.Buf) []mbuf.Buf {
	var addresses [12]byte
	copy(addresses[:], s.peer[:])
	copy(addresses[6:], s.own[:])
	if n := readdressPlain(bufs, binary.NativeEndian.Uint64(addresses[:]), binary.NativeEndian.Uint32(addresses[8:])); n < len(bufs) {
		return s.changeEach(bufs, n, func(b mbuf.Buf) bool {
			if e := packet.Ethernet(b.Bytes()); e.Valid() {
				copy(e, addresses[:])
			}
			return true
		})
	}
	return bufs
}

func (s *stream) resum(bufs []mbuf.Buf) []mbuf.Buf {
	return s.changeEach(s.readdress(bufs), 0, func(b mbuf.Buf) bool {
		if kind, ip := packet.Ethernet(b.Bytes()).Network(); kind == packet.EtherTypeIPv4 {
			packet.IPv4(ip).FillChecksum()
		}
		if b.Checksum() != mbuf.ChecksumUnfinished { // which the output finishes
			b.SetChecksum(mbuf.ChecksumUnknown)
			packet.RepairChecksum(b)
		}
		return true
	})
}

// readdressPlain stops at the first packet that cannot be changed in place, and
// returns its index. The two addresses come as two words.
//
//go:noinline
func readdressPlain(bufs []mbuf.Buf, front uint64, back uint32) int {
	for i, b := range bufs {
		if !b.Writable() {
			return i
		}
		e := packet.Ethernet(b.Bytes())
		if !e.Valid() {
			return i
		}
		binary.NativeEndian.PutUint64(e, front)
		binary.NativeEndian.PutUint32(e[8:12], back)
	}
	return len(bufs)
}

// changeEach calls change for the packets from bufs[done] on, each writable and
// with its headers in the first segment. It frees those that change refuses, and
// returns bufs without them.
func (s *stream) changeEach(bufs []mbuf.Buf, done int, change func(mbuf.Buf) bool) []mbuf.Buf {
	kept := bufs[:done]
	for _, b := range bufs[done:] {
		if !b.Writable() || len(b.Bytes()) < min(b.Len(), headerSpan) {
			gathered, ok := s.cache.Copy(b)
			s.cache.Free(b)
			if b = gathered; !ok {
				s.engine.unwritable[s.route.output].Add(1)
				continue
			}
		}
		if change(b) {
			kept = append(kept, b)
		} else {
			s.cache.Free(b)
		}
	}
	return kept
}
