package rules

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// MaxBurst is how many packets a Judge takes at once.
const MaxBurst = 64

// The verdicts that are not the number of a queue.
const (
	Dropped   = -1
	Unmatched = -2 // on a port that drops such packets
	stays     = -3 // in an action only
)

// Judge applies a table's rules to the packets of one queue, on its goroutine.
type Judge struct {
	table         *Table
	queue         int
	dropUnmatched bool

	keys     [MaxBurst * keyLen]byte
	results  [MaxBurst]uint32
	winners  [MaxBurst]*entry
	verdicts [MaxBurst]int
	flat     [deepest]byte
}

// NewJudge returns the Judge of a queue of the device that is attached.
func (t *Table) NewJudge(queue int) *Judge {
	return &Judge{table: t, queue: queue, dropUnmatched: t.device.DropUnmatched}
}

// Burst marks and counts packets, and returns where each is to go. The result is valid
// until the next call.
//
// It also applies the rules of the device, which a packet may have passed before they
// were added. That changes nothing in a packet to which the device has applied them.
func (j *Judge) Burst(bufs []mbuf.Buf) (verdicts []int) {
	s := j.table.published.current.Load()
	for i, b := range bufs {
		key := (*[keyLen]byte)(j.keys[i*keyLen:])
		if _, held := b.VLAN(); held || !fillKey(key, b.Bytes(), s.tunnels) && b.Chained() {
			fillKey(key, j.flatten(b), s.tunnels)
		}
	}
	s.classify(j.keys[:], j.results[:len(bufs)], j.winners[:len(bufs)])
	for i, b := range bufs {
		switch e := j.winners[i]; {
		case e != nil:
			j.verdicts[i] = j.apply(e, b)
		case j.dropUnmatched:
			j.verdicts[i] = Unmatched
		default:
			j.verdicts[i] = j.queue
		}
	}
	return j.verdicts[:len(bufs)]
}

func verdictOf(rule flow.Rule) int32 {
	switch {
	case rule.Drop:
		return Dropped
	case len(rule.Queues) == 0:
		return stays
	default:
		return int32(rule.Queues[0])
	}
}

func (j *Judge) apply(e *entry, b mbuf.Buf) int {
	if e.counts != nil && (e.verdict == Dropped || !e.inDevice.Load()) { // the device has counted what it let through
		length := b.Len()
		if _, held := b.VLAN(); held {
			length += packet.VLANLen
		}
		e.counts[j.queue*slabColumns].add(length)
	}
	if e.marked {
		b.SetMark(e.mark)
	}
	switch {
	case e.verdict == stays:
		return j.queue
	case e.hasher == nil:
		return int(e.verdict)
	}
	frame := b.Bytes()
	if b.Chained() {
		frame = j.flatten(b)
	}
	hash, ok := e.hasher.Frame(frame)
	if ok {
		b.SetRSSHash(hash)
	}
	return e.rule.Queues[hash%flow.MaxQueues%uint32(len(e.rule.Queues))]
}

// flatten returns the start of a packet as it was on the wire.
func (j *Judge) flatten(b mbuf.Buf) []byte {
	const tagAt, tagEnd = 12, 12 + packet.VLANLen
	tag, held := b.VLAN()
	if !held || b.CopyTo(j.flat[:tagAt], 0) < tagAt {
		return j.flat[:b.CopyTo(j.flat[:], 0)]
	}
	binary.BigEndian.PutUint32(j.flat[tagAt:], uint32(tag.TPID)<<16|uint32(tag.TCI))
	return j.flat[:tagEnd+b.CopyTo(j.flat[tagEnd:], tagAt)]
}
