package calc

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/klauspost/reedsolomon"

	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	// piece is how much of each vector one request takes.
	piece = 16 << 10
	// patience is for one request, which should take microseconds.
	patience = 30 * time.Second
)

// adapter multiplies by a matrix on a queue pair that is connected to itself.
type adapter struct {
	hca                   *mlx5.Device
	cq                    *mlx5.CQ
	qp                    *mlx5.QP
	maxInputs, maxOutputs int
	// The adapter's view of one request, under key.
	vectors, result, matrix []byte
	key                     uint32
}

// newAdapter leaves what it makes in parts, even if it fails.
func newAdapter(hca *mlx5.Device, parts *mlx5.Closers) (*adapter, error) {
	caps := hca.Caps().VectorCalc
	if caps == nil || !caps.Matrix || !caps.Calc[0].Xor || caps.MaxVectors == 0 {
		return nil, fmt.Errorf("vector calc with a matrix: %w by this firmware", errors.ErrUnsupported)
	}
	a := &adapter{hca: hca, maxInputs: caps.MaxVectors}
	for a.maxOutputs < len(caps.Calc) && caps.Calc[a.maxOutputs].Xor {
		a.maxOutputs++
	}
	vectors, result := a.maxInputs*piece, len(caps.Calc)*piece
	memory, err := hca.NewQueueMemory(vectors + result + a.maxInputs*len(caps.Calc))
	if err != nil {
		return nil, err
	}
	parts.Push(memory)
	key, err := hca.Register(memory.Ring, mlx5.LocalWrite, mlx5.AfterCompletion)
	if err != nil {
		return nil, err
	}
	parts.Push(key)
	a.key, a.vectors, a.result, a.matrix = key.Value, memory.Ring[:vectors], memory.Ring[vectors:][:result], memory.Ring[vectors+result:]
	uar, err := hca.NewUAR()
	if err != nil {
		return nil, err
	}
	parts.Push(uar)
	const depth = 4
	if a.cq, err = hca.NewCQ(mlx5.CQConfig{Entries: 2 * depth, UAR: uar}); err != nil {
		return nil, err
	}
	parts.Push(a.cq)
	if a.qp, err = hca.NewQP(mlx5.QPConfig{SendBlocks: depth, ReceiveEntries: depth, SendCQ: a.cq, ReceiveCQ: a.cq, UAR: uar}); err != nil {
		return nil, err
	}
	parts.Push(a.qp)
	return a, a.qp.ConnectLoopback(a.qp.Number())
}

// selfTest checks a product against software. No capability says whether an
// adapter has 8-bit symbols, nor which polynomial it uses.
func (a *adapter) selfTest() error {
	input := make([]byte, 256)
	for i := range input {
		input[i] = byte(i)
	}
	matrix, want := [][]byte{{0x02}, {0x53}, {0xca}, {0xff}}, make([]byte, len(input))
	outputs := slices.Collect(slices.Chunk(make([]byte, len(matrix)*len(input)), len(input)))
	if _, err := a.multiply(matrix, [][]byte{input}, outputs); err != nil {
		return fmt.Errorf("a trial calculation: %w", err)
	}
	for i, row := range matrix {
		if (reedsolomon.LowLevel{}).GalMulSlice(row[0], input, want); !bytes.Equal(outputs[i], want) {
			return errors.New("a trial calculation gave another result than software: the adapter's field is not GF(2^8) modulo 0x11d")
		}
	}
	return nil
}

// multiply sets each output to the sum of the inputs, weighted by its row of the
// matrix. It returns how many bytes of every output are finished. A lone output
// may be one of the inputs.
func (a *adapter) multiply(matrix, inputs, outputs [][]byte) (done int, err error) {
	for size := len(inputs[0]); done < size; {
		n := min(piece, size-done)
		padded := (n + prm.CalcChunk - 1) &^ (prm.CalcChunk - 1)
		for i, input := range inputs {
			copy(a.vectors[i*padded:], input[done:done+n])
		}
		for first := 0; first < len(matrix); first += a.maxOutputs {
			rows := matrix[first:min(first+a.maxOutputs, len(matrix))]
			if err := a.run(rows, padded); err != nil {
				return done, err
			}
			columns := prm.CalcColumns(len(rows))
			for i := range rows {
				output := outputs[first+i][done : done+n]
				for at := 0; at < n; at += prm.CalcChunk {
					copy(output[at:], a.result[at*columns+i*prm.CalcChunk:][:prm.CalcChunk])
				}
			}
		}
		done += n
	}
	return done, nil
}

// run makes an output for each row, from the vectors of that size.
func (a *adapter) run(rows [][]byte, size int) error {
	columns, inputs := prm.CalcColumns(len(rows)), len(rows[0])
	var request [(prm.CalcSegments - 1) * prm.SegmentSize]byte
	seg := prm.View[prm.CalcSeg](request[:])
	seg.Mode, seg.Vectors = prm.CalcMatrix|prm.CalcByteSymbols, uint8(inputs)
	clear(a.matrix[:inputs*columns])
	for output, row := range rows {
		seg.Ops[output] = prm.CalcXor
		for input, coefficient := range row {
			a.matrix[input*columns+output] = coefficient
		}
	}
	seg.MatrixKey.Set(a.key)
	seg.MatrixAddr.Set(mlx5.AddressOf(a.matrix))
	seg.VectorSize.Set(uint32(size))
	seg.VectorKey.Set(a.key)
	seg.VectorAddr.Set(mlx5.AddressOf(a.vectors))

	a.qp.Receive.Post(mlx5.Entry{Key: a.key, Addr: mlx5.AddressOf(a.result), Len: uint64(columns * size)})
	a.qp.Receive.Ring()
	a.qp.Send.Copy(prm.SegmentSize, request[:])
	a.qp.Send.Post(prm.WQESend, prm.OpmodCalc, prm.CalcSegments, prm.CtrlCompletion, 0)
	a.qp.Send.Ring()
	return a.await(columns * size)
}

// await takes the completions of the request and of its receive.
func (a *adapter) await(resultBytes int) error {
	defer a.cq.Release()
	for start, sent, received := time.Now(), false, false; !sent || !received; {
		late := time.Since(start) > patience
		switch c := a.cq.Next(); {
		case c == nil && a.hca.Err() != nil:
			return a.hca.Err()
		case c == nil && late:
			return fmt.Errorf("the adapter did not finish a calculation in %v", patience)
		case c == nil:
			runtime.Gosched()
		case c.Failed():
			return mlx5.CompletionError(c)
		case c.Opcode() == prm.CQERequest && a.qp.Send.Complete(c.WQECounter.Get()):
			sent = true
		case c.Opcode() == prm.CQEResponseSend && !received && c.ByteCount.Get() == uint32(resultBytes):
			a.qp.Receive.Complete()
			received = true
		default:
			return errors.New("the adapter completed a calculation that it was not given")
		}
	}
	return nil
}
