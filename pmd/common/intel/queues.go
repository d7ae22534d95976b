package intel

import (
	"cmp"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

// The descriptors of a ring.
const (
	MinDepth     = 64
	DefaultDepth = 512
	MaxDepth     = 4096
)

// largestBatch is how many buffers are worth refilling or freeing at once.
const largestBatch = 64

// Depth returns the number of descriptors in each ring of a port.
func Depth(config ethdev.Config) int { return cmp.Or(config.Depth, DefaultDepth) }

// Needs is an [ethdev.Driver]'s Needs.
func Needs(_ *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	return ethdev.Needs{RingBuffers: 2 * Depth(config)}
}

// Layout describes an adapter's queues.
type Layout struct {
	Rx             RxFormat
	Tx             TxFormat
	RxTail, TxTail func(queue int) int // the offsets of the tail registers
	// BufferLen is what the device is told that a receive buffer holds, at most the
	// pool's DataRoom. Zero means as many whole KiB as fit, up to 16.
	BufferLen int
	// Lenient says that a write to the tail of a disabled queue does no harm, or that the driver
	// never calls Halt. It saves two locked instructions at each doorbell.
	Lenient bool
}

// Queues has a port's rings. Embedded in a Backend, it provides Receiver and Sender.
type Queues struct {
	Rx        []*RxQueue
	Tx        []*TxQueue
	BufferLen int
	memory    *kit.Rings
}

// Open makes the rings and fills those that receive, without touching the device. The
// driver then places and enables each, and calls [RxQueue.Start]. Nothing is sent while
// link is down. Call Free even after an error.
func (qs *Queues) Open(rt *eal.Runtime, setup ethdev.Setup, bar *vfio.BAR, link *kit.LinkState, layout Layout) (err error) {
	const kib = 1024
	depth, width := Depth(setup.Config), 1
	if layout.Rx.Wide {
		width = 2
	}
	qs.BufferLen = cmp.Or(layout.BufferLen, min(setup.Pool.DataRoom()/kib, 16)*kib, kib)
	switch {
	case depth < MinDepth || depth > MaxDepth:
		return fmt.Errorf("%d descriptors: choose %d to %d", depth, MinDepth, MaxDepth)
	case qs.BufferLen > setup.Pool.DataRoom():
		return fmt.Errorf("buffers of %d bytes: give the pool a DataRoom of at least %d", setup.Pool.DataRoom(), qs.BufferLen)
	}
	if qs.memory, err = kit.NewRings(rt.Memory(), setup.RxQueues+setup.TxQueues, false, depth*width*descriptorLen); err != nil {
		return err
	}
	batch := min(largestBatch, depth/4)
	for i := range setup.RxQueues {
		r := &RxQueue{format: layout.Rx, link: link, width: width, bufferLen: qs.BufferLen, batch: batch}
		r.slots = kit.NewRxSlots(setup, depth, 1, r.offer)
		qs.Rx, r.lenient = append(qs.Rx, r), layout.Lenient
		if err := r.open(bar, layout.RxTail(i), qs.memory, i, depth*width); err != nil {
			return err
		}
		if err := r.slots.Prime(); err != nil {
			return err
		}
	}
	for i := range setup.TxQueues {
		t := &TxQueue{format: layout.Tx, link: link, pool: setup.Pool, slots: kit.NewSlots(depth), reports: make([]report, depth), batch: batch}
		qs.Tx, t.lenient = append(qs.Tx, t), layout.Lenient
		if err := t.open(bar, layout.TxTail(i), qs.memory, setup.RxQueues+i, depth); err != nil {
			return err
		}
	}
	return nil
}

// Receiver returns a receive queue.
func (qs *Queues) Receiver(queue int) ethdev.Receiver { return qs.Rx[queue] }

// Sender returns a transmit queue.
func (qs *Queues) Sender(queue int) ethdev.Sender { return qs.Tx[queue] }

// Halt is [Ring.Halt] for every queue.
func (qs *Queues) Halt() {
	for _, r := range qs.Rx {
		r.Halt()
	}
	for _, t := range qs.Tx {
		t.Halt()
	}
}

// Free frees the rings and their buffers. DMA must have ended, and no queue be in use.
func (qs *Queues) Free() error {
	for _, r := range qs.Rx {
		r.empty()
	}
	for _, t := range qs.Tx {
		t.slots.Retire(t.slots.Held(), mbuf.Free)
	}
	if qs.memory == nil {
		return nil
	}
	return qs.memory.Free()
}
