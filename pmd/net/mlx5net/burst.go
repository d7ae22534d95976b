package mlx5net

import (
	"math/bits"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// The loops that ordinary packets pass through. On amd64 each has a twin in assembly.

const (
	// receivedOpOwn is the OpOwn of a plain received frame, but for the owner bit.
	receivedOpOwn = uint8(prm.CQEResponseSend) << 4
	// ignoredOpOwn is the solicited-event bit.
	ignoredOpOwn = 1 << 1

	// Bits of a completion's HeaderTypes.
	transportType = 7 << 4 // zero unless TCP or UDP
	fragment      = 1 << 7

	customerTPID = 0x8100
	shortest     = packet.EthernetLen
)

// expectation describes the completions of ordinary frames.
type expectation struct {
	owner      uint32 // 0 or 1
	slot, mask uint32 // the first one's counter, and the bits of it that count
	longest    uint32
}

// tail returns the first completion's last word, under tailMask.
func (e expectation) tail() uint32     { return e.slot<<16 | uint32(receivedOpOwn) | e.owner }
func (e expectation) tailMask() uint32 { return e.mask<<16 | uint32(^uint8(ignoredOpOwn)) }

// harvestGo completes posted buffers and copies them to out, until that is full
// or a completion is absent or unusual.
func harvestGo(out, posted []mbuf.Buf, entries []prm.CQE, want expectation) (n, bytes int) {
	tail, mask := want.tail(), want.tailMask()
	for n < len(out) && swapBigEndian(barrier.LoadAcquire32(entries[n].Tail()))&mask == tail {
		n, tail = n+1, tail+1<<16
	}
	mlx5.AfterCompletions()
	out, entries = out[:n], entries[:n]
	for i, b := range posted[:n] {
		c := &entries[i]
		length := c.ByteCount.Get()
		if length-1 >= want.longest {
			return i, bytes
		}
		b.SetLen(int(length))
		annotate(b, c)
		out[i], bytes = b, bytes+int(length)
	}
	return n, bytes
}

// harvestMinisGo is harvestGo for a compressed session, but leaves out its tag.
func harvestMinisGo(out, posted []mbuf.Buf, minis []prm.MiniCQE, title *prm.CQE, longest uint32) (n, bytes int) {
	state := checksumState(title.Checks, title.HeaderTypes)
	minis = minis[:len(out)]
	for i, b := range posted[:len(out)] {
		length := minis[i].ByteCount.Get()
		if length-1 >= longest {
			return i, bytes
		}
		b.SetLen(int(length))
		if b.SetChecksum(state); title.RSSHashType != 0 {
			b.SetRSSHash(minis[i].Result.Get())
		}
		out[i], bytes = b, bytes+int(length)
	}
	return len(out), bytes
}

// swapBigEndian converts a word from the adapter's byte order, or to it.
func swapBigEndian(word uint32) uint32 {
	if cpu.IsBigEndian {
		return word
	}
	return bits.ReverseBytes32(word)
}

// annotate gives a new packet what the adapter found out about it.
func annotate(b mbuf.Buf, c *prm.CQE) {
	b.SetChecksum(checksumState(c.Checks, c.HeaderTypes))
	if c.RSSHashType != 0 {
		b.SetRSSHash(c.RSSHash.Get())
	}
	holdTag(b, c)
}

func holdTag(b mbuf.Buf, c *prm.CQE) {
	if c.HeaderTypes&prm.CQEVLANStripped != 0 {
		b.SetVLAN(mbuf.VLAN{TPID: customerTPID, TCI: c.VLAN.Get()})
	}
}

// mark gives a new packet the mark of the rule that it met.
func mark(b mbuf.Buf, c *prm.CQE) {
	if tag := c.QPN(); tag != 0 {
		b.SetMark(tag - 1)
	}
}

func checksumState(checks, types uint8) mbuf.Checksum {
	switch {
	case types&transportType == 0 || types&fragment != 0:
		return mbuf.ChecksumUnknown
	case checks&prm.CQEL4OK != 0:
		return mbuf.ChecksumGood
	}
	return mbuf.ChecksumBad
}

// offerGo points scatter entries, which have their size and key, at new buffers.
func offerGo(scatter []prm.DataSeg, bufs []mbuf.Buf) {
	scatter = scatter[:len(bufs)]
	for i, b := range bufs {
		scatter[i].Addr.Set(uint64(b.Addr()))
	}
}

// gatherGo points a segment at each packet and copies it to held, until one is
// chained, needs an offload, is too short or long, or is not of pool, which has that key.
func gatherGo(segments []prm.DataSeg, held, bufs []mbuf.Buf, pool *mbuf.Pool, key, longest uint32) (n, bytes int) {
	segments, held = segments[:len(bufs)], held[:len(bufs)]
	for i, b := range bufs {
		if b.Chained() || b.Offloads() != 0 || b.DataPool() != pool || b.Len() < shortest || b.Len() > int(longest) {
			return i, bytes
		}
		segments[i].Set(uint32(b.Len()), key, uint64(b.Addr()))
		held[i], bytes = b, bytes+b.Len()
	}
	return len(bufs), bytes
}
