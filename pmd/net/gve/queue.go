package gve

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
)

// What a notification block's doorbell takes (gve_desc.h and gve_dqo.h).
const (
	gqiAcknowledge, gqiMask, gqiEvent = 1 << 31, 1 << 30, 1 << 29
	dqoEnable, dqoKeepInterval        = 1 << 0, 3 << 3
	// dqoPolled is what DPDK writes to a queue that has no interrupts: GVE_NO_INT_MODE_DQO.
	dqoPolled = 1 << 30

	noPageList = -1
)

// queue is what the four kinds of queue share.
type queue struct {
	// The device reads requests, and writes results. GQI sends without the latter.
	requests, results area
	resources         area // struct gve_queue_resources

	doorbells           barrier.Region
	doorbell, blockBell int // offsets in doorbells
	awake, asleep       uint32
	interrupt           *vfio.Interrupt // nil if there is none
}

func (d *device) allocQueue(q *queue, requests, results int) error {
	err := errors.Join(d.alloc(&q.requests, requests), d.alloc(&q.resources, 64))
	if err == nil && results > 0 {
		err = d.alloc(&q.results, results)
	}
	return err
}

// createTx follows gve_adminq_create_tx_queue.
func (d *device) createTx(q *queue, id, pageList int) error {
	const reserved = 0
	block := id
	return d.create(q, block, opCreateTxQueue, fields{}.u32(id).u32(reserved).u64(q.resources.iova).u64(q.requests.iova).
		u32(pageList).u32(block).u64(q.results.iova).u16(d.described.txRing).u16(len(q.results.bytes)/dqoCompletionLen))
}

// createRx follows gve_adminq_get_create_rx_queue_cmd.
func (d *device) createRx(q *queue, id, pageList, bufferSize int) error {
	const reserved = 0
	block, index, bufferRing := d.blocks/2+id, id, 0
	if d.described.format == formatDQO {
		index, bufferRing = 0, d.described.rxRing
	}
	return d.create(q, block, opCreateRxQueue, fields{}.u32(id).u32(index).u32(reserved).u32(block).u64(q.resources.iova).
		u64(q.results.iova).u64(q.requests.iova).u32(pageList).u16(d.described.rxRing).u16(bufferSize).u16(bufferRing))
}

// create makes a queue, finds its doorbells, and masks its interrupt.
func (d *device) create(q *queue, block, opcode int, body fields) error {
	if err := d.run("creating a queue", opcode, body); err != nil {
		return err
	}
	own, blocks := be.Uint32(q.resources.bytes), be.Uint32(d.blockIndices.bytes[block*blockStride:])
	if last := max(own, blocks); last >= uint32(d.doorbells.Len()/4) {
		return fmt.Errorf("the device gave a queue doorbell %d, which lies outside its BAR", last)
	}
	q.doorbells, q.doorbell, q.blockBell = d.doorbells, 4*int(own), 4*int(blocks)
	if q.awake, q.asleep = gqiMask, gqiAcknowledge|gqiEvent; d.described.format == formatDQO {
		q.awake, q.asleep = dqoPolled|dqoKeepInterval, dqoEnable|dqoKeepInterval
	}
	if d.vectors != nil {
		q.interrupt = d.vectors[block]
	}
	q.doorbells.Write32(q.blockBell, q.awake)
	return nil
}

func (q *queue) ring(value uint32) { q.doorbells.Write32(q.doorbell, value) }

// unmask asks for an interrupt, and returns the descriptor to wait on, or -1. The
// caller then looks at the ring again (gve_napi_poll).
func (q *queue) unmask() int {
	if q.interrupt == nil {
		return -1
	}
	q.doorbells.Write32(q.blockBell, q.asleep)
	barrier.Full()
	return q.interrupt.Fd()
}

// Disarm is half of a receiver's [ethdev.Waker].
func (q *queue) Disarm(*ethdev.Queue) {
	if q.interrupt != nil {
		q.doorbells.Write32(q.blockBell, q.awake)
		q.interrupt.Clear()
	}
}
