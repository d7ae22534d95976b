package mlx5regex

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/internal/proto/span"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/regexdev"
)

const (
	maxSegments = 128
	listSize    = maxSegments * prm.SegmentSize

	jobSegments = 4
	umrSegments = 9 // control, UMR, key context, and a pointer to the list
	// slotBlocks is the most that an operation takes of the send ring.
	slotBlocks = 4
)

// slot is what one job in flight has to itself.
type slot struct {
	metadata *[prm.RegexMetadataSize]byte
	output   *[prm.RegexOutputSize]byte
	list     *[listSize]byte // the entries of key
	key      uint32          // indirect; it joins a scattered input
	length   int             // of the input
	limit    uint16          // the send ring's head after its requests
}

const slotSize = prm.RegexOutputSize + listSize + prm.RegexMetadataSize

// carve shares out page-aligned memory so that each part is aligned to its size.
func carve(slots []slot, memory []byte) {
	n := len(slots)
	for i := range slots {
		slots[i].output = (*[prm.RegexOutputSize]byte)(memory[i*prm.RegexOutputSize:])
		slots[i].list = (*[listSize]byte)(memory[n*prm.RegexOutputSize+i*listSize:])
		slots[i].metadata = (*[prm.RegexMetadataSize]byte)(memory[n*(prm.RegexOutputSize+listSize)+i*prm.RegexMetadataSize:])
	}
}

// post writes an operation's requests. If the status is not Pending it has
// written none, and the operation is over.
func (q *queue) post(op *regexdev.Op, s *slot) regexdev.Status {
	if s.length = op.Len(); s.length == 0 {
		return regexdev.OK // to the adapter a count of 0 means 2 GiB
	}
	input, flags, err := q.input(op, s)
	if err != nil {
		q.Log.Error().Err(err).Msg("the adapter cannot reach a buffer's pool")
		return regexdev.BadBuffer
	}
	first, second := prm.RegexSubsets[0].With(0, 1), uint32(0)
	if g, subsets := op.Groups, &prm.RegexSubsets; g != [4]uint16{} {
		first = subsets[1].With(subsets[0].With(0, uint32(g[0])), uint32(g[1]))
		second = subsets[3].With(subsets[2].With(0, uint32(g[2])), uint32(g[3]))
	}
	send := &q.qp.Send
	send.Data(1).Set(second, q.slotKey, mlx5.AddressOf(s.metadata[:]))
	send.Data(2).Set(uint32(s.length), input.Key, input.Addr)
	send.Data(3).Set(prm.RegexOutputSize, q.slotKey, mlx5.AddressOf(s.output[:]))
	send.Post(prm.WQEMMO, prm.OpmodRegex, jobSegments, flags, first)
	return regexdev.Pending
}

// input returns where a job finds its bytes, and the flags that it then needs.
func (q *queue) input(op *regexdev.Op, s *slot) (at mlx5.Entry, flags uint8, err error) {
	if op.Offset+s.length <= len(op.Src.Bytes()) {
		at.Addr = uint64(op.Src.Addr()) + uint64(op.Offset)
		at.Key, err = q.pools.Lookup(op.Src)
		return at, 0, err
	}
	list, n := prm.Array[prm.DataSeg](s.list[:]), 0
	for p := range span.Pieces(op.Src, op.Offset, s.length) {
		at.Addr = uint64(p.Segment.Addr()) + uint64(p.Offset)
		if at.Key, err = q.pools.Lookup(p.Segment); err != nil {
			return at, 0, err
		}
		list[n].Set(uint32(p.Length), at.Key, at.Addr)
		n++
	}
	if n == 1 {
		return at, 0, nil
	}
	padded := (n + 3) &^ 3
	clear(list[n:padded])
	q.postUMR(s, padded)
	return mlx5.Entry{Key: s.key}, prm.CtrlSmallFence, nil
}

// postUMR gives a slot's key its list by pointer, as a long one would not fit in
// the request.
func (q *queue) postUMR(s *slot, entries int) {
	const mkcAt = prm.BlockSize - prm.SegmentSize
	var body [mkcAt + prm.BlockSize]byte
	umr := prm.View[prm.UMRSeg](body[:])
	umr.KLMOctowords.Set(uint16(entries))
	umr.Mask.Set(prm.UMRMaskLen)
	prm.MkcLen.Set(body[mkcAt:], uint64(s.length))
	send := &q.qp.Send
	send.Copy(prm.SegmentSize, body[:])
	send.Data(umrSegments-1).Set(uint32(entries*prm.SegmentSize), q.slotKey, mlx5.AddressOf(s.list[:]))
	send.Post(prm.WQEUMR, 0, umrSegments, 0, s.key)
}

// decode reads a finished job's response, once, and trusts none of it.
func (q *queue) decode(op *regexdev.Op, s *slot) regexdev.Status {
	word := binary.BigEndian.Uint32(s.metadata[prm.RegexResponseAt+prm.RegexStatus.Offset():]) // it has the counts too
	count := min(int(prm.RegexMatchCount.Of(word)), q.maxMatches)
	for i := range count {
		tuple := s.output[i*prm.RegexMatch.Size:]
		m := regexdev.Match{Rule: prm.RegexMatchRule.Get(tuple), Start: int(prm.RegexMatchStart.Get(tuple)), Length: int(prm.RegexMatchLength.Get(tuple))}
		if m.Start+m.Length > s.length {
			q.Log.Error().Int("start", m.Start).Int("length", m.Length).Int("input", s.length).Msg("the adapter reported a match outside its input")
			op.Matches = op.Matches[:0]
			return regexdev.DeviceError
		}
		op.Matches = append(op.Matches, m)
	}
	op.Overflow = prm.RegexStatus.Of(word)&prm.RegexStatusLimits != 0 || int(max(prm.RegexMatchCount.Of(word), prm.RegexDetectedCount.Of(word))) > count
	return regexdev.OK
}
