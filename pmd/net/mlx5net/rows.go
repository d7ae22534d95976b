package mlx5net

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// This file is multi-packet receive. Each entry of the ring points at a row of strides,
// and a frame takes as many as it needs. Frames are copied out, so a packet that the
// program keeps holds up neither the ring nor its neighbours.

const (
	defaultLogStrides, defaultLogStrideSize = 6, 11 // as in DPDK
	maxLogStrides                           = 13
	// minRows keeps most of a ring open while one row is being emptied.
	minRows = 4
)

// errNoBuffer leaves a frame waiting in its row.
var errNoBuffer = errors.New("the pool is empty")

// rowShape is the size of a multi-packet ring.
type rowShape struct{ count, logStrides, logStrideSize int }

// bytes returns the size of one row.
func (s rowShape) bytes() int { return min(s.count, 1) << (s.logStrides + s.logStrideSize) }

// chooseRows gives a ring at least depth strides.
func chooseRows(caps []byte, o Options, depth, maxDepth int) (rowShape, error) {
	least := prm.LogStridesBase
	if prm.CapFewStrides.Get(caps) {
		least = prm.MinLogStrides
	}
	s := rowShape{logStrideSize: cmp.Or(o.LogStrideSize, defaultLogStrideSize)}
	least = max(least, prm.MinLogStridingEntry-s.logStrideSize)
	s.logStrides = cmp.Or(o.LogStrides, max(defaultLogStrides, least))
	switch {
	case !prm.CapStridingRQ.Get(caps):
		return s, fmt.Errorf("multi-packet receive is an %w on this adapter: drop mprq_en and lro", errors.ErrUnsupported)
	case s.logStrideSize < prm.MinLogStrideSize || s.logStrideSize > prm.MaxLogStrideSize:
		return s, fmt.Errorf("mprq_log_stride_size is %d: choose from %d to %d", s.logStrideSize, prm.MinLogStrideSize, prm.MaxLogStrideSize)
	case s.logStrides < least || s.logStrides > maxLogStrides || minRows<<s.logStrides > maxDepth:
		return s, fmt.Errorf("mprq_log_stride_num is %d: with strides of %d bytes on this adapter, choose from %d to %d",
			s.logStrides, 1<<s.logStrideSize, least, min(maxLogStrides, bits.Len(uint(maxDepth/minRows))-1))
	}
	s.count = max(depth>>s.logStrides, minRows)
	return s, nil
}

// rows is the memory of a multi-packet ring.
type rows struct {
	rowShape
	memory []byte
	used   int // strides of the oldest row
	port   uint16
	merges bool
}

// addRows makes r a full multi-packet ring, and says so in its prm.WQ.
func (d *device) addRows(r *rxRing, wq []byte) error {
	shape := d.limits.rows
	memory, err := d.adapter.NewQueueMemory(shape.count * shape.bytes())
	if err != nil {
		return fmt.Errorf("making the memory for multi-packet receive: %w", err)
	}
	r.parts.Push(memory)
	key, err := d.adapter.Register(memory.Ring, mlx5.LocalWrite, mlx5.AfterCompletion)
	if err != nil {
		return err
	}
	r.parts.Push(key)
	r.rows = &rows{rowShape: shape, memory: memory.Ring, port: d.setup.Port, merges: d.options.LRO}
	for i := range shape.count {
		r.scatter[2*i+1].Set(uint32(shape.bytes()), key.Value, key.Addr+uint64(i*shape.bytes()))
	}
	r.Next = uint16(shape.count)
	prm.WQType.Set(wq, prm.WQCyclicStriding)
	prm.WQLogStrides.Set(wq, uint32(shape.logStrides-prm.LogStridesBase)&0xf)
	prm.WQLogStrideSize.Set(wq, uint32(shape.logStrideSize-prm.MinLogStrideSize))
	return nil
}

// copyOut returns a copy of a completion's frame, or a zero Buf if it has none or is dropped.
func (r *rxRing) copyOut(q *ethdev.Queue, c *prm.CQE) (b mbuf.Buf, _ error) {
	w, word := r.rows, c.ByteCount.Get()
	first, strides, length := int(c.WQECounter.Get()), int(word&prm.StrideCountMask>>prm.StrideCountShift), int(word&prm.StrideLengthMask)
	filler, all := word&prm.StrideFiller != 0, 1<<w.logStrides
	switch {
	case r.Held() == 0 || !filler && r.Slot(c.WQEID.Get()) != r.Slot(r.Tail):
		return b, fmt.Errorf("the adapter completed receive entry %d out of turn", c.WQEID.Get())
	// Only LRO may complete a row's strides out of order.
	case strides == 0 || w.used+strides > all || !filler && (first+strides > all || first != w.used && !w.merges):
		return b, fmt.Errorf("the adapter claims %d strides from number %d, with %d of %d used", strides, first, w.used, all)
	case !filler && (length == 0 || length > strides<<w.logStrideSize):
		return b, fmt.Errorf("the adapter claims to have received %d bytes into %d", length, strides<<w.logStrideSize)
	case !filler:
		var ok bool
		if b, ok = q.Cache().Alloc(); !ok {
			return b, errNoBuffer
		}
		if reason, lost := w.fill(q, b, w.memory[r.Slot(r.Tail)*w.bytes()+first<<w.logStrideSize:][:length], c); lost {
			q.Count(reason, 1)
			q.Cache().Free(b)
			b = mbuf.Buf{}
		}
	}
	if w.used += strides; w.used == all {
		w.used = 0
		r.Tail++
	}
	r.skip(strides)
	return b, nil
}

func (w *rows) fill(q *ethdev.Queue, b mbuf.Buf, frame []byte, c *prm.CQE) (_ ethdev.DropReason, lost bool) {
	var merged mergedPacket
	longest := len(frame)
	if w.merges && c.Merged() > 1 {
		if !merged.mend(frame, c) {
			return ethdev.RxError, true
		}
		longest = merged.headers + merged.segmentSize
	}
	if longest > q.MaxFrame() {
		return ethdev.RxTooLong, true
	}
	if !q.Cache().Write(b, frame) { // waiting might never end, in a small pool
		return ethdev.RxMissed, true
	}
	b.SetPort(w.port)
	if annotate(b, c); merged.segmentSize > 0 {
		b.SetUnfinishedChecksum(merged.transport, tcpChecksumAt)
		b.SetSegmentSize(uint16(merged.segmentSize))
	}
	return 0, false
}
