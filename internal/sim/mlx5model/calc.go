package mlx5model

import (
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// maxCalcBytes bounds the vectors of one calculation. It is the model's own limit.
const maxCalcBytes = 16 << 20

func init() { addRequest(QP, prm.WQESend, prm.OpmodCalc, (*Model).calculate) }

// calculate multiplies vectors by a matrix, and gives the result to the next
// receive of the peer, which is on this function.
func (m *Model) calculate(r *request) error {
	if !prm.CapVectorCalc.Get(m.caps.general()) || len(r.body) != (prm.CalcSegments-1)*prm.SegmentSize {
		return fail(prm.SyndromeLocalOperation, "vector calc is not offered, or the request has not %d segments", prm.CalcSegments)
	}
	seg := prm.View[prm.CalcSeg](r.body)
	columns, chunk, err := m.calcShape(seg)
	if err != nil {
		return err
	}
	peer := lookUp[*qp](m, QP, prm.QpcRemoteQPN.Get(r.queue.owner.context))
	if peer == nil || peer.receive == nil || peer.state() != prm.QPStateRTR && peer.state() != prm.QPStateRTS {
		return fail(prm.SyndromeRetryExceeded, "the peer cannot receive")
	}
	if !m.hasBuffer(peer.receive) {
		return errNotYet
	}
	size := int(seg.VectorSize.Get())
	matrix, vectors := make([]byte, int(seg.Vectors)*columns), make([]byte, int(seg.Vectors)*size)
	if err := m.copyKey(seg.MatrixKey.Get(), seg.MatrixAddr.Get(), matrix, localRead(r.queue.pd)); err != nil {
		return err
	}
	if err := m.copyKey(seg.VectorKey.Get(), seg.VectorAddr.Get(), vectors, localRead(r.queue.pd)); err != nil {
		return err
	}
	result := make([]byte, columns*size)
	for i, coefficient := range matrix {
		products := multiples(coefficient)
		for at, symbol := range vectors[i/columns*size:][:size] {
			result[(at/chunk*columns+i%columns)*chunk+at%chunk] ^= products[symbol]
		}
	}
	return m.deliverResult(peer, result)
}

// calcShape refuses what firmware does not offer, and what is not public.
func (m *Model) calcShape(seg *prm.CalcSeg) (columns, chunk int, err error) {
	const chunkBits = 7
	caps, size := m.caps.Page(prm.CapTypeVectorCalc), seg.VectorSize.Get()
	outputs := slices.Index(append(seg.Ops[:], 0), 0)
	for i, op := range seg.Ops {
		if op != 0 && (i >= outputs || op != prm.CalcXor || !prm.CalcOpXor.Get(prm.VectorCalcCapCalc[i].In(caps))) {
			return 0, 0, fail(prm.SyndromeLocalOperation, "calculator %d cannot do operation %d", i, op)
		}
	}
	switch chunk = prm.CalcChunk << (seg.Mode & chunkBits); {
	case seg.Mode&^chunkBits != prm.CalcMatrix|prm.CalcByteSymbols || !prm.VectorCalcCapMatrix.Get(caps):
		err = fail(prm.SyndromeLocalOperation, "mode %#x is not offered", seg.Mode)
	case outputs == 0 || seg.Vectors == 0 || uint32(seg.Vectors) > prm.VectorCalcCapMaxVecCount.Get(caps):
		err = fail(prm.SyndromeLocalOperation, "there are %d vectors and %d outputs", seg.Vectors, outputs)
	case uint32(seg.Mode&chunkBits) > prm.VectorCalcCapMaxChunkSize.Get(caps) || size%uint32(chunk) != 0 || size > maxCalcBytes/uint32(seg.Vectors):
		err = fail(prm.SyndromeLocalLength, "vectors of %d bytes cannot go in chunks of %d", size, chunk)
	}
	return prm.CalcColumns(outputs), chunk, err
}

func (m *Model) deliverResult(to *qp, result []byte) error {
	counter, err := m.fill(to.receive, result)
	var cqe prm.CQE
	cqe.UserIndex.Set(prm.QpcUserIndex.Get(to.context))
	cqe.OpcodeQPN.Set(to.id)
	cqe.WQECounter.Set(counter)
	if err != nil {
		m.completeInError(to.receiveCQ, prm.CQEResponseError, &cqe, m.blame(&to.object, counter, err))
		return failure{syndrome: prm.SyndromeRemoteOperation}
	}
	cqe.ByteCount.Set(uint32(len(result)))
	m.complete(to.receiveCQ, prm.CQEResponseSend, &cqe)
	return nil
}

// multiples returns c times each element of GF(2^8). The polynomial is that of
// Jerasure and ISA-L; an adapter's is unconfirmed.
func multiples(c byte) (products [256]byte) {
	const polynomial = 0x11d
	for x := 1; x < len(products); x++ {
		half := products[x/2]
		products[x] = half<<1 ^ half>>7*(polynomial&0xff) ^ byte(x&1)*c
	}
	return products
}
