package mlx5model

import (
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

const (
	maxReceiveStride = 512
	// startPadding, in a buffer's byte count, lets hardware write before the data.
	startPadding = 1 << 31
)

// receiveQueue is the ring of buffers of an RQ, an RMP or a QP.
type receiveQueue struct {
	memory, record     pages
	logSize, logStride uint32
	pd                 uint32
	// headed entries start with a segment that holds the next one's index, which
	// only a linked queue follows.
	headed, linked bool

	producer, consumer uint16
	next               uint16 // the head of a linked queue
	strides            strides
}

func (q *receiveQueue) reset() { q.producer, q.consumer, q.next, q.strides.used = 0, 0, 0, 0 }

// hasBuffer reports whether the driver has posted an entry that is still unused.
func (m *Model) hasBuffer(q *receiveQueue) bool {
	if q.producer == q.consumer {
		q.producer = uint16(m.readRecord(&q.record, prm.RecordReceive))
	}
	return q.producer != q.consumer
}

// fill takes the next entry, of which there must be one, and scatters data over
// its buffers. It returns the counter for the completion.
func (m *Model) fill(q *receiveQueue, data []byte) (counter uint16, err error) {
	const nextIndexAt = 2
	if counter = q.consumer; q.linked {
		counter = q.next
	}
	entry, err := m.fetchEntry(q, counter)
	if err != nil {
		return counter, err
	}
	q.consumer++
	if q.headed {
		q.next, entry = be.Uint16(entry[nextIndexAt:]), entry[prm.SegmentSize:]
	}
	return counter, m.scatter(entry, data, q.pd)
}

// fetchEntry reads the entry at the head. If that fails, it is used up.
func (m *Model) fetchEntry(q *receiveQueue, counter uint16) ([]byte, error) {
	if posted := q.producer - q.consumer; uint32(posted) > 1<<q.logSize {
		q.consumer = q.producer
		return nil, fail(prm.SyndromeLocalOperation, "the doorbell record is %d entries ahead, in a ring of %d", posted, 1<<q.logSize)
	}
	entry, at := m.scratch.scatter[:1<<q.logStride], uint64(counter)&(1<<q.logSize-1)<<q.logStride
	if at%descriptorLine == 0 {
		m.usage.PCIe.read(max(len(entry), descriptorLine))
	}
	err := m.copyPages(&q.memory, at, entry, sim.Read)
	if err != nil {
		q.consumer++
	}
	return entry, err
}

// scatter writes data to the buffers of a list of prm.DataSeg.
func (m *Model) scatter(segments, data []byte, pd uint32) error {
	for ; len(data) > 0 && len(segments) > 0; segments = segments[prm.SegmentSize:] {
		seg := prm.View[prm.DataSeg](segments)
		if seg.Key.Get() == prm.InvalidKey {
			break
		}
		n := len(data)
		if room := int(seg.ByteCount.Get() &^ startPadding); room != 0 { // 0 means 2 GiB
			n = min(n, room)
		}
		m.usage.PCIe.write(n)
		if err := m.copyKey(seg.Key.Get(), seg.Addr.Get(), data[:n], localWrite(pd)); err != nil {
			return err
		}
		data = data[n:]
	}
	if len(data) > 0 {
		return fail(prm.SyndromeLocalLength, "the buffers are %d bytes short", len(data))
	}
	return nil
}

// flush completes every posted entry in error.
func (m *Model) flush(q *receiveQueue, to *cq, number, userIndex uint32) (worked bool) {
	for range requestsPerPoll {
		if !m.hasBuffer(q) {
			break
		}
		var cqe prm.CQE
		cqe.UserIndex.Set(userIndex)
		cqe.OpcodeQPN.Set(number)
		cqe.WQECounter.Set(q.consumer)
		q.consumer++
		m.completeInError(to, prm.CQEResponseError, &cqe, prm.SyndromeFlushed)
		worked = true
	}
	return worked
}
