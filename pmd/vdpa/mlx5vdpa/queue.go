package mlx5vdpa

import (
	"errors"
	"fmt"
	"math"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/vdpa"
)

// queue is one run of a ring.
type queue struct {
	vdpa.Ring
	virtq    mlx5.Object
	counters mlx5.Object // nil if firmware has none
	events   *eventPath  // nil if the guest polls
	changes  *mlx5.Subscription
	parts    mlx5.Closers
}

func (q *queue) receives() bool { return q.Index%2 == 0 }

// objectCommand starts a command on a general object, and returns its body too.
func objectCommand(op prm.Opcode, objectType uint32, object mlx5.Object, size int) (in, body []byte) {
	in = prm.GeneralIn.Command(op, size)
	prm.GeneralType.Set(in, objectType)
	if object != nil {
		prm.GeneralID.Set(in, object.Number())
	}
	return in, in[prm.GeneralIn.Size:]
}

func query(objectType uint32, object mlx5.Object, layout prm.Layout) ([]byte, error) {
	in, _ := objectCommand(prm.OpQueryGeneralObject, objectType, object, 0)
	out := make([]byte, prm.GeneralOut.Size+inWords(layout))
	return out[prm.GeneralOut.Size:], object.Query(in, out)
}

// inWords rounds a layout's size up, as commands are made of 32-bit words.
func inWords(layout prm.Layout) int { return (layout.Size + 3) &^ 3 }

func (d *device) Start(ring vdpa.Ring) (err error) {
	if err := d.admitMTU(ring.MTU); err != nil {
		return err
	}
	q := &queue{Ring: ring}
	defer q.parts.CloseIfFailed(&err)
	if err := d.createVirtq(q); err != nil {
		return err
	}
	if q.changes, err = d.adapter.Subscribe(q.virtq, prm.EventObjectChange); err != nil {
		return err
	}
	q.parts.Push(q.changes)
	if err := q.setState(prm.VirtqReady); err != nil {
		return err
	}
	// DPDK gives a log only to a ready queue. No frame is steered to this one yet.
	if q.Log {
		if err := q.startLogging(d.log); err != nil {
			return err
		}
	}
	if err := d.startRelay(q); err != nil {
		return err
	}
	d.queues[q.Index] = q
	if q.receives() {
		if err := d.steer(); err != nil {
			d.queues[q.Index] = nil
			return errors.Join(err, d.steer())
		}
	}
	return nil
}

func (d *device) createVirtq(q *queue) (err error) {
	caps, features := d.adapter.Caps().Page(prm.CapTypeVirtio), virtio.Features(q.Features)
	in, netq := objectCommand(prm.OpCreateGeneralObject, prm.ObjectVirtq, nil, prm.NetQ.Size)
	prm.NetQTSOIPv4.Set(netq, features.Has(virtio.NetHostTSO4))
	prm.NetQTSOIPv6.Set(netq, features.Has(virtio.NetHostTSO6))
	prm.NetQTxCsum.Set(netq, features.Has(virtio.NetChecksum))
	prm.NetQRxCsum.Set(netq, features.Has(virtio.NetGuestChecksum))
	prm.NetQTIS.Set(netq, d.tis.Number())
	prm.NetQAvailableIndex.Set(netq, uint32(q.Base))
	prm.NetQUsedIndex.Set(netq, uint32(q.Base))
	context := prm.NetQContext.In(netq)
	prm.VirtqType.Set(context, prm.VirtqSplit)
	prm.VirtqVersion1.Set(context, features.Has(virtio.Version1))
	prm.VirtqIndex.Set(context, uint32(q.Index))
	prm.VirtqSize.Set(context, uint32(q.Size))
	prm.VirtqDesc.Set(context, q.Desc)
	prm.VirtqAvailable.Set(context, q.Available)
	prm.VirtqUsed.Set(context, q.Used)
	prm.VirtqKey.Set(context, d.memory.key)
	prm.VirtqPD.Set(context, d.adapter.PD())
	for _, u := range prm.VirtqUmems {
		size := u.Needed(caps, uint32(q.Size))
		if size > math.MaxInt32/2 {
			return fmt.Errorf("firmware wants %d bytes for a ring of %d descriptors: use a smaller ring", size, q.Size)
		}
		memory, err := d.adapter.NewQueueMemory(int(size))
		if err != nil {
			return err
		}
		q.parts.Push(memory)
		u.ID.Set(context, memory.Umem)
		u.Size.Set(context, uint32(size))
	}
	if q.Call >= 0 || prm.VirtioCapEventMode.Get(caps)>>prm.VirtqNoEvents&1 == 0 {
		if q.events, err = d.newEventPath(&q.parts, q.Size); err != nil {
			return err
		}
		prm.VirtqEventMode.Set(context, prm.VirtqEventsByQP)
		prm.VirtqEventQPN.Set(context, q.events.firmware.Number())
	}
	if prm.CapGeneralObjTypes.Get(d.adapter.Caps().Page(prm.CapTypeGeneral))>>prm.ObjectVirtqCounters&1 != 0 {
		in, _ := objectCommand(prm.OpCreateGeneralObject, prm.ObjectVirtqCounters, nil, inWords(prm.VirtqCounters))
		if q.counters, err = d.create(&q.parts, in); err != nil {
			return err
		}
		prm.VirtqCounterID.Set(context, q.counters.Number())
	}
	q.virtq, err = d.create(&q.parts, in)
	return err
}

// modify changes the fields of a prm.NetQ that fill sets.
func (q *queue) modify(fields uint64, fill func(netq []byte)) error {
	in, netq := objectCommand(prm.OpModifyGeneralObject, prm.ObjectVirtq, q.virtq, prm.NetQ.Size)
	prm.NetQModify.Set(netq, fields)
	prm.VirtqIndex.Set(prm.NetQContext.In(netq), uint32(q.Index))
	fill(netq)
	return q.virtq.Modify(in, prm.Out.New())
}

func (q *queue) setState(state uint32) error {
	return q.modify(prm.ModifyVirtqState, func(netq []byte) { prm.NetQState.Set(netq, state) })
}

// startLogging leaves vhost_log_page 0, as DPDK does.
func (q *queue) startLogging(log *mlx5.Key) error {
	err := q.modify(prm.ModifyVirtqLog, func(netq []byte) {
		prm.NetQLogKey.Set(netq, log.Value)
		prm.NetQLogAddr.Set(netq, log.Addr)
		prm.NetQLogSize.Set(netq, uint32(log.Len))
	})
	if err != nil {
		return err
	}
	return q.modify(prm.ModifyVirtqLogEnable, func(netq []byte) { prm.NetQLogEnable.Set(netq, true) })
}

func (d *device) Stop(index int) (used uint16, err error) {
	q := d.queues[index]
	d.queues[index] = nil
	if q.receives() {
		err = d.steer()
	}
	used, suspendErr := q.suspend()
	countErr := q.addCounters(&d.totals[index])
	err = errors.Join(err, suspendErr, countErr, q.parts.Close())
	q.interrupt() // for buffers whose event was still on its way
	return used, err
}

// suspend returns the used index. The available index may be past buffers that
// were only fetched, which the next run must take again.
func (q *queue) suspend() (used uint16, err error) {
	refusal := q.setState(prm.VirtqSuspended)
	netq, err := query(prm.ObjectVirtq, q.virtq, prm.NetQ)
	if err == nil && prm.NetQState.Get(netq) == prm.VirtqError {
		refusal = nil // it had stopped already
	}
	return uint16(prm.NetQUsedIndex.Get(netq)), errors.Join(refusal, err)
}

func (d *device) RingStats(index int) (total vdpa.RingStats, err error) {
	total = d.totals[index]
	if q := d.queues[index]; q != nil {
		err = q.addCounters(&total)
	}
	return total, err
}

func (q *queue) addCounters(total *vdpa.RingStats) error {
	if q.counters == nil {
		return nil
	}
	c, err := query(prm.ObjectVirtqCounters, q.counters, prm.VirtqCounters)
	if err != nil {
		return err
	}
	total.Taken += prm.VirtqReceived.Get(c)
	total.Completed += prm.VirtqCompleted.Get(c)
	total.BadDescriptors += uint64(prm.VirtqBadDescriptors.Get(c))
	total.LongChains += uint64(prm.VirtqLongChains.Get(c))
	total.InvalidBuffers += uint64(prm.VirtqInvalidBuffers.Get(c))
	total.CompletionErrors += uint64(prm.VirtqErrorCQEs.Get(c))
	return nil
}
