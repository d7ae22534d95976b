package mlx5model

import (
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

const maxSession = 64

// session is the receive completions that a queue holds back to compress. Hardware does
// so while the bus is busy; the model, for all frames that arrive in one Poll.
type session struct {
	title prm.CQE
	minis []prm.MiniCQE
}

func (c *call) checkCompression(cqc []byte) {
	if !prm.CqcCompression.Get(cqc) {
		return
	}
	format := prm.CqcMiniFormat.Get(cqc)
	require(prm.CapCompression.Get(c.caps.general()), "compression is not offered")
	require(prm.CqcCompressionLayout.Get(cqc) == 0 && (format <= prm.MiniChecksum || format == prm.MiniChecksumStride),
		"this layout or format of compression is not offered")
}

// shared returns the fields that all completions of a session must agree in.
func shared(cqe prm.CQE) prm.CQE {
	cqe.RSSHash, cqe.ByteCount, cqe.Checksum, cqe.WQECounter, cqe.Timestamp = prm.BE32{}, prm.BE32{}, prm.BE16{}, prm.BE16{}, prm.BE64{}
	return cqe
}

// completeReceive reports a frame of a queue that has taken so many strides for it, or 1.
func (m *Model) completeReceive(q *cq, cqe *prm.CQE, strides int) {
	format, s := prm.CqcMiniFormat.Get(q.context), &q.session
	if !prm.CqcCompression.Get(q.context) || cqe.Merged() > 1 || strides > 1 && format != prm.MiniChecksumStride {
		m.complete(q, prm.CQEResponseSend, cqe)
		return
	}
	if len(s.minis) == maxSession || shared(*cqe) != shared(s.title) {
		m.endSession(q)
	}
	if len(s.minis) == 0 {
		s.title = *cqe
	}
	mini := prm.MiniCQE{Result: cqe.RSSHash, ByteCount: cqe.ByteCount}
	if format != prm.MiniHash {
		mini.Result = prm.BE32{cqe.Checksum[0], cqe.Checksum[1], cqe.WQECounter[0], cqe.WQECounter[1]}
	}
	s.minis = append(s.minis, mini)
}

// endSession writes the title last, as that hands the driver all of it.
func (m *Model) endSession(q *cq) (worked bool) {
	title, minis := q.session.title, q.session.minis
	if q.session.minis = minis[:0]; len(minis) == 0 || !m.hasRoom(q, len(minis)) {
		return false
	}
	if title.OpOwn = uint8(prm.CQEResponseSend) << 4; len(minis) > 1 {
		for i := 0; i < len(minis); i += prm.MinisPerEntry {
			clear(m.scratch.cqe[:])
			copy(prm.Array[prm.MiniCQE](m.scratch.cqe[:]), minis[i:])
			slot := (q.producer + uint32(max(i, 1))) & (1<<q.logSize - 1)
			m.usage.PCIe.write(prm.CQESize)
			m.noteFault(q, m.copyPages(&q.memory, uint64(slot+1)*uint64(q.stride)-prm.CQESize, m.scratch.cqe[:], sim.Write))
		}
		title.OpOwn |= prm.CQECompressed
		title.ByteCount.Set(uint32(len(minis)))
		m.usage.Compressed += uint64(len(minis))
	}
	m.writeCompletion(q, &title)
	q.producer += uint32(len(minis) - 1)
	return true
}
