package mlx5model

import (
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// strides is the state of a multi-packet receive queue. Its count is 0 for any other.
type strides struct {
	count, size int
	used        int         // of the entry at the head
	row         prm.DataSeg // that entry, once some are used
}

func (c *call) newStrides(wq []byte) strides {
	logCount := prm.LogStridesBase + int(int8(prm.WQLogStrides.Get(wq)<<4)>>4)
	logSize := prm.MinLogStrideSize + int(prm.WQLogStrideSize.Get(wq))
	require(prm.CapStridingRQ.Get(c.caps.general()), "striding queues are not offered")
	require(logCount >= prm.LogStridesBase || logCount >= prm.MinLogStrides && prm.CapFewStrides.Get(c.caps.general()), "%d strides are too few", 1<<logCount)
	require(logCount+logSize >= prm.MinLogStridingEntry, "an entry of %d bytes is too small", 1<<(logCount+logSize))
	require(1<<prm.WQLogStride.Get(wq) == 2*prm.SegmentSize, "a striding entry has two segments")
	return strides{count: 1 << logCount, size: 1 << logSize}
}

func (s *strides) needed(length int) int { return (length + s.size - 1) / s.size }

// take uses n strides of the entry at the head, and describes them in a completion.
func (q *receiveQueue) take(n int, cqe *prm.CQE, flagsAndLength uint32) {
	s := &q.strides
	cqe.WQEID.Set(q.consumer)
	cqe.WQECounter.Set(uint16(s.used))
	cqe.ByteCount.Set(flagsAndLength | uint32(n)<<prm.StrideCountShift)
	if s.used += n; s.used == s.count {
		s.used = 0
		q.consumer++
	}
}

// skipShortRow gives up the rest of an entry that a frame does not fit.
func (m *Model) skipShortRow(q *rq, length int) {
	if s := &q.queue.strides; s.used > 0 && s.used+s.needed(length) > s.count {
		var cqe prm.CQE
		q.queue.take(s.count-s.used, &cqe, prm.StrideFiller)
		m.complete(q.cq, prm.CQEResponseSend, &cqe)
	}
}

// fillStrides is fill for a multi-packet queue.
func (m *Model) fillStrides(q *receiveQueue, data []byte, cqe *prm.CQE) (taken int, err error) {
	s := &q.strides
	if s.used == 0 {
		entry, err := m.fetchEntry(q, q.consumer)
		if err != nil {
			return 0, err
		}
		s.row = *prm.View[prm.DataSeg](entry[prm.SegmentSize:])
	}
	switch taken = s.needed(len(data)); {
	case int(s.row.ByteCount.Get()) != s.count*s.size:
		return 0, fail(prm.SyndromeLocalOperation, "an entry of %d bytes is not %d strides of %d", s.row.ByteCount.Get(), s.count, s.size)
	case taken > s.count:
		return 0, fail(prm.SyndromeLocalLength, "%d bytes do not fit an entry", len(data))
	}
	m.usage.Strided++
	m.usage.PCIe.write(len(data))
	err = m.copyKey(s.row.Key.Get(), s.row.Addr.Get()+uint64(s.used*s.size), data, localWrite(q.pd))
	q.take(taken, cqe, uint32(len(data)))
	return taken, err
}
