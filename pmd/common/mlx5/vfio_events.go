package mlx5

import (
	"context"
	"encoding/binary"
	"io"
	"sync"

	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// logEvents leaves room for an event from each of a thousand armed queues.
const logEvents = 11

// eventQueue takes all of a function's events, on one interrupt vector.
type eventQueue struct {
	number   uint32
	uar      int // offset in the BAR
	ring     []byte
	consumed uint32

	mu          sync.Mutex
	subscribers map[eventSource]map[eventfd.FD]bool
}

// eventSource is a kind of event, and the number of the object that it is about.
type eventSource struct {
	event  prm.EventType
	object uint32
}

// anyObject is no object's number, as those have 24 bits.
const anyObject = ^uint32(0)

func (v *vfioBackend) startEvents() error {
	interrupts, err := v.device.EnableInterrupts(vfio.MSIX, 1)
	if err != nil {
		return err
	}
	uar, err := v.create(prm.In.Command(prm.OpAllocUAR, 0), prm.Out.New())
	if err != nil {
		return err
	}
	v.shutdown.Push(uar)
	logSize := max(6, min(logEvents, prm.CapLogMaxEQSize.Get(v.general)))
	block, err := v.allocHeld(prm.EQESize<<logSize, 1<<prm.PageShift)
	if err != nil {
		return err
	}
	q := &v.events
	q.uar, q.ring = int(uar.Number())*prm.UARSize, block.Bytes()
	for i := range 1 << logSize {
		prm.Array[prm.EQE](q.ring)[i].Owner = 1
	}

	pages := block.Size() >> prm.PageShift
	in := prm.CreateEQIn.Command(prm.OpCreateEQ, pages*8)
	for i := range pages {
		prm.Array[prm.BE64](prm.CreateEQPAS.In(in))[i].Set(block.IOVA(i << prm.PageShift))
	}
	mask := uint64(1<<prm.EventPageRequest | 1<<prm.EventPortChange | 1<<prm.EventCQError |
		1<<prm.EventQueueFatal | 1<<prm.EventQueueInvalid | 1<<prm.EventQueueAccess)
	if prm.CapGeneralObjTypes.Get(v.general)>>prm.ObjectVirtq&1 != 0 {
		mask |= 1 << prm.EventObjectChange
	}
	binary.BigEndian.PutUint64(prm.CreateEQMask.In(in), mask)
	eqc := prm.CreateEQContext.In(in)
	prm.EqcLogSize.Set(eqc, logSize)
	prm.EqcUARPage.Set(eqc, uar.Number())
	eq, err := v.create(in, prm.Out.New())
	if err != nil {
		return err
	}
	v.shutdown.Push(eq)
	q.number = eq.Number()

	v.background(func(ctx context.Context) {
		for ctx.Err() == nil {
			v.drainEvents()
			if interrupts[0].Wait(ctx) != nil {
				return
			}
		}
	})
	return nil
}

// drainEvents handles up to a ring of events, and arms the queue. If more are
// there by then, the adapter interrupts at once.
func (v *vfioBackend) drainEvents() {
	q := &v.events
	size := uint32(len(q.ring) / prm.EQESize)
	report := func(register int) { v.registers.Write32(q.uar+register, q.number<<24|q.consumed&counterMask) }
	for range size {
		entry := q.ring[q.consumed&(size-1)*prm.EQESize:][:prm.EQESize]
		if ownerBit(entry) != (q.consumed&size != 0) {
			break
		}
		v.handleEvent(*prm.View[prm.EQE](entry))
		if q.consumed++; q.consumed%(size/4) == 0 {
			report(prm.UARUpdateEQ)
		}
	}
	report(prm.UARArmEQ)
}

func (v *vfioBackend) handleEvent(e prm.EQE) {
	// Queue pairs have their number where completion queues do.
	object := prm.CompletionEventCQN.Get(e.Data[:])
	switch e.Type {
	case prm.EventPageRequest:
		v.servePages(prm.PageEventFunctionID.Get(e.Data[:]), int(int32(prm.PageEventCount.Get(e.Data[:]))))
		return
	case prm.EventObjectChange:
		object = prm.ObjectEventID.Get(e.Data[:])
	case prm.EventCQError:
		object = prm.CQErrorEventCQN.Get(e.Data[:])
		fallthrough
	case prm.EventQueueFatal, prm.EventQueueInvalid, prm.EventQueueAccess:
		v.log.Warn().Uint8("event", uint8(e.Type)).Uint32("queue", object).Msg("a queue has failed")
	}
	q := &v.events
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, number := range [...]uint32{object, anyObject} {
		for fd := range q.subscribers[eventSource{e.Type, number}] {
			fd.Signal()
		}
	}
}

// wakeAll lets those who sleep on an event find that none will come.
func (q *eventQueue) wakeAll() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, fds := range q.subscribers {
		for fd := range fds {
			fd.Signal()
		}
	}
}

func (v *vfioBackend) eqn() (uint32, error) { return v.events.number, nil }

func (v *vfioBackend) subscribe(object Object, event prm.EventType, fd eventfd.FD) (io.Closer, error) {
	source := eventSource{event, anyObject}
	if object != nil {
		source.object = object.Number()
	}
	q := &v.events
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.subscribers == nil {
		q.subscribers = map[eventSource]map[eventfd.FD]bool{}
	}
	if q.subscribers[source] == nil {
		q.subscribers[source] = map[eventfd.FD]bool{}
	}
	q.subscribers[source][fd] = true
	return CloserFunc(func() error {
		q.mu.Lock()
		defer q.mu.Unlock()
		if delete(q.subscribers[source], fd); len(q.subscribers[source]) == 0 {
			delete(q.subscribers, source)
		}
		return nil
	}), nil
}
