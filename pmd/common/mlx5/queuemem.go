package mlx5

import (
	"fmt"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// recordSize gives a doorbell record a cache line to itself.
const recordSize = 64

// QueueMemory is a zeroed ring and its doorbell record, in one umem.
type QueueMemory struct {
	// Ring starts the umem, on a page boundary.
	Ring []byte
	// Record holds counters at the prm.Record offsets.
	Record       []byte
	RecordOffset uint64
	Umem         uint32

	device *Device
	block  *hugepage.Block
	umem   Resource
}

// NewQueueMemory allocates and registers a ring of size bytes.
func (d *Device) NewQueueMemory(size int) (m *QueueMemory, err error) {
	if size < 0 {
		return nil, fmt.Errorf("a ring cannot have %d bytes", size)
	}
	at, page := roundUp(size, recordSize), d.tuning.PageSize
	block, err := d.alloc(roundUp(at+recordSize, page), page)
	if err != nil {
		return nil, err
	}
	undo := Closers{CloserFunc(block.Free)}
	defer undo.CloseIfFailed(&err)
	all := block.Bytes()
	umem, err := d.RegisterUmem(all, LocalWrite)
	if err != nil {
		return nil, err
	}
	return &QueueMemory{all[:size:size], all[at : at+recordSize], uint64(at), umem.Number(), d, block, umem}, nil
}

// Counter returns the counter at one of the prm.Record offsets.
func (m *QueueMemory) Counter(offset int) *prm.BE32 { return prm.View[prm.BE32](m.Record[offset:]) }

// DescribeWQ fills in the prm.WQ of an SQ or RQ whose cyclic ring is all of
// m.Ring, in entries of stride bytes. An RQ has no UAR.
func (m *QueueMemory) DescribeWQ(wq []byte, stride int, uar *UAR) {
	prm.WQType.Set(wq, prm.WQCyclic)
	prm.WQPD.Set(wq, m.device.PD())
	if uar != nil {
		prm.WQUARPage.Set(wq, uar.Number())
	}
	prm.WQLogStride.Set(wq, log2(stride))
	prm.WQLogSize.Set(wq, log2(len(m.Ring)/stride))
	prm.WQLogPageSize.Set(wq, m.device.logQueuePage())
	prm.WQUmemValid.Set(wq, true)
	prm.WQUmemID.Set(wq, m.Umem)
	prm.WQDBRUmemValid.Set(wq, true)
	prm.WQDBRUmemID.Set(wq, m.Umem)
	prm.WQDBRAddr.Set(wq, m.RecordOffset)
}

func (d *Device) logQueuePage() uint32 { return log2(d.tuning.PageSize) - prm.PageShift }

// Close frees the memory, once its queue is destroyed. If firmware will not let
// go of it, it stays until the function closes. A second call does nothing.
func (m *QueueMemory) Close() error {
	block := m.block
	if block == nil {
		return nil
	}
	m.block = nil
	err := m.umem.Close()
	if err == nil {
		return block.Free()
	}
	m.device.mu.Lock()
	defer m.device.mu.Unlock()
	m.device.stranded = append(m.device.stranded, block)
	return err
}
