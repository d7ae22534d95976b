package virtio

import (
	"runtime"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
)

// fullReachesDevices says that barrier.Full orders accesses as a device sees them too.
const fullReachesDevices = runtime.GOARCH == "amd64" || runtime.GOARCH == "386"

func (r *ring) wantsKick() bool {
	switch {
	case r.platform && !fullReachesDevices:
		return true // its request cannot be read safely, and a spare kick is allowed
	case r.isPacked:
		return virtio.LE16(barrier.LoadAcquire16(&r.packed.Device.Flags)) != virtio.EventDisable
	case r.eventIndex:
		return virtio.NeedEvent(virtio.LE16(barrier.LoadAcquire16(r.split.AvailEvent)), r.offered, r.offered-uint16(r.unannounced))
	}
	return virtio.LE16(barrier.LoadAcquire16(&r.split.Used.Flags))&virtio.SplitSuppress == 0
}

// notify follows publish, and wakes a device that is not polling.
func (r *ring) notify() {
	barrier.Full() // either the device sees what was published, or we see its request
	r.kickIfWanted()
	r.unannounced = 0
}

// kickIfWanted is notify without the fence, so it can miss a request that is
// being made. Then unannounced stays above zero.
func (r *ring) kickIfWanted() {
	if r.wantsKick() {
		r.kick()
		r.unannounced = 0
	}
}

// setInterrupts asks the device for an interrupt when it next uses a chain, or for none.
func (r *ring) setInterrupts(on bool) {
	flags, event := uint16(0), r.used
	if !on {
		flags = virtio.SplitSuppress // and virtio.EventDisable
		event--                      // just passed, so the furthest away
	}
	switch {
	case r.isPacked:
		barrier.StoreRelease16(&r.packed.Driver.Flags, virtio.LE16(flags))
	case r.eventIndex:
		barrier.StoreRelease16(r.split.UsedEvent, virtio.LE16(event))
	default:
		barrier.StoreRelease16(&r.split.Avail.Flags, virtio.LE16(flags))
	}
}

func (rx *receiver) Arm(q *ethdev.Queue) (fd int, ready bool) {
	r := rx.current()
	switch {
	case r != nil && r.session.ended.Load():
		return -1, true
	case r == nil || rx.faulted:
		return int(rx.interrupt), false
	}
	rx.refill(q, r, true)
	r.setInterrupts(true)
	barrier.Full() // either the device sees the request, or we see its entry
	if n, err := r.finished(1); n > 0 || err != nil {
		return -1, true
	}
	if r.Room() > 0 {
		return -1, false // no interrupt tells of buffers returning to the pool
	}
	return int(rx.interrupt), false
}

func (rx *receiver) Disarm(*ethdev.Queue) {
	if rx.ring != nil {
		rx.ring.setInterrupts(false)
	}
	rx.interrupt.Clear()
}
