package ena

import (
	"math/bits"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

// reap frees the packets that the device has sent. The phase and the id of a
// struct ena_eth_io_tx_cdesc are in one word, so they need no barrier between them.
func (s *sender) reap(cache *mbuf.Cache) {
	for more := s.room != s.depth-1; more; {
		run, phase, tally := s.cq[s.head&(s.depth-1):], s.phase(s.head), s.count.Settled()
		run = run[:min(len(run), len(s.sent))]
		n, requests, freed, room := 0, s.requests, s.free[len(s.free):cap(s.free)], s.room
		for ; n < len(run); n++ {
			word := barrier.LoadAcquire32(&run[n][0])
			if word = littleEndian(word); word&phaseBit != phase {
				break
			}
			id := uint16(word)
			if int(id) >= len(requests) || requests[id].worth == 0 {
				s.device.complaint.Store(badTxID)
				break
			}
			r := &requests[id]
			s.sent[n%len(s.sent)], freed[n], room, tally = r.buf, id, room+r.entries, tally+r.worth
			barrier.StoreRelease64(&r.worth, 0)
		}
		if more = n == len(run); n > 0 {
			s.head, s.free, s.room = s.head+uint32(n), s.free[:len(s.free)+n], room
			s.count.Settle(tally, s.head)
			cache.Free(s.sent[:n]...)
		}
	}
}

// unreaped adds the completions from a position on to sent. Any goroutine may call it.
// One that is being reaped adds nothing, as it is worth nothing by the time that it is settled.
func (s *sender) unreaped(from uint32, sent kit.Totals) (kit.Totals, bool) {
	for at := from; at != from+s.depth; at++ {
		word := littleEndian(barrier.LoadAcquire32(&s.cq[at&(s.depth-1)][0]))
		if id := int(uint16(word)); word&phaseBit == s.phase(at) && id < len(s.requests) {
			sent = sent.UpTo(tallyOf(sent) + barrier.LoadAcquire64(&s.requests[id].worth))
		} else {
			break
		}
	}
	return sent, true
}

func (s *sender) Sent() (packets, bytes uint64) { return s.count.Report(s.unreaped) }

func (s *sender) busy() bool {
	_, due := s.count.Completed(s.unreaped)
	return due
}

func (s *sender) Unsent() int {
	sent, _ := s.count.Completed(s.unreaped)
	return s.count.Abandon(tallyOf(sent))
}

// empty frees the packets, and returns how many had not been sent.
func (s *sender) empty() (lost int) {
	lost = s.Unsent()
	for i := range s.requests {
		if r := &s.requests[i]; r.worth != 0 {
			mbuf.Free(r.buf)
			barrier.StoreRelease64(&r.worth, 0)
		}
	}
	s.rewind()
	s.count.Settle(s.count.Settled(), 0)
	return lost
}

func tallyOf(t kit.Totals) kit.Tally { return t.Bytes*kit.TallyOf(0, 1) + t.Packets }

func littleEndian(word uint32) uint32 {
	if cpu.IsBigEndian {
		return bits.ReverseBytes32(word)
	}
	return word
}
