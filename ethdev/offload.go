package ethdev

import (
	"math"

	"github.com/gopmd/gopmd/internal/device/fallback"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// verdict is what prepare decides: a DropReason, or one of these.
type verdict DropReason

const (
	ready verdict = verdict(dropReasons) + iota
	mustCut
)

// maxUncut is the longest packet that a device is asked to cut. A longer one, as
// BIG TCP makes, may not state its length, and is split first.
const maxUncut = math.MaxUint16

// maxHeaders is the most that package packet finds before a payload.
const maxHeaders = 512

// sendPreparing is Send for a burst in which some packet needs work. Packets
// still reach the driver in runs, which only a drop or a cut interrupts.
func (tx *TxQueue) sendPreparing(bufs []mbuf.Buf) int {
	q := tx.q
	start := 0 // of the run
	for i := 0; i <= len(bufs); i++ {
		v := ready
		if i < len(bufs) {
			if v = tx.prepare(&bufs[i]); v == ready {
				continue
			}
		}
		if run := bufs[start:i]; len(run) > 0 {
			if start += q.transmitMirrored(run, mbuf.Summarize(run).Bytes); start < i {
				return start
			}
		}
		switch v {
		case ready:
		case mustCut:
			if !tx.sendCut(&bufs[i]) {
				return i
			}
		default:
			q.drop(DropReason(v), bufs[i])
		}
		start = i + 1
	}
	return len(bufs)
}

// prepare does in place whatever *b needs that the device cannot do.
func (tx *TxQueue) prepare(b *mbuf.Buf) verdict {
	q := tx.q
	needs := b.Offloads() & tx.inSoftware
	large := b.SegmentSize() != 0
	switch {
	case b.Len() < tx.minFrame:
		return verdict(TxMalformed)
	case !large && b.Len() > q.maxFrame:
		return verdict(TxTooLong)
	}
	cut := large && (b.Len() > maxUncut || !tx.deviceCuts(*b))
	if needs == 0 && !cut {
		return ready
	}
	var ok bool
	if *b, ok = q.cache.MakeWritable(*b); !ok {
		return verdict(TxNoBuffer)
	}
	if cut {
		return mustCut
	}
	if needs&(mbuf.OffloadChecksum|mbuf.OffloadCRC) != 0 && !packet.FinishChecksum(*b) {
		return verdict(TxMalformed)
	}
	if needs&mbuf.OffloadVLAN != 0 {
		if *b, ok = packet.InsertVLAN(q.cache, *b); !ok {
			return verdict(TxNoBuffer)
		}
		if !large && b.Len() > q.maxFrame {
			return verdict(TxTooLong)
		}
	}
	return ready
}

// deviceCuts reports whether the device can cut b, if b is short enough.
func (tx *TxQueue) deviceCuts(b mbuf.Buf) bool {
	if tx.inSoftware&(mbuf.OffloadChecksum|mbuf.OffloadSegmentation) != 0 {
		return false
	}
	if ok := packet.Offloadable(b); ok || !tx.cutsTunnels {
		return ok
	}
	_, ok := packet.FindTunnel(b)
	return ok && packet.SegmentCount(b) > 0
}

// sendCut sends a large packet as frames, or as pieces that the device can cut,
// and reports whether it is consumed. If the queue fills, *b becomes what is left.
func (tx *TxQueue) sendCut(b *mbuf.Buf) bool {
	q := tx.q
	left := packet.SegmentCount(*b)
	if left == 0 {
		q.drop(TxMalformed, *b)
		return true
	}
	each := 1 // frames in a piece
	if tx.deviceCuts(*b) {
		each = max((maxUncut-maxHeaders)/b.SegmentSize(), 1)
	}
	done, ok := fallback.Cut(q.cache, b, left, each, tx.frames[:], tx.sendPreparing)
	if !ok {
		q.drop(TxNoBuffer, *b)
	} else if done {
		q.cache.Free(*b)
	}
	return done || !ok
}
