package mlx5model

import (
	"encoding/binary"
	"math"
	"sync/atomic"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// The objects of virtio emulation.
const (
	Virtq         Kind = "virtq"
	VirtqCounters Kind = "virtq counters"
)

// noKick stands in the mapped doorbell between stores, since 0 names a queue.
const noKick = math.MaxUint32

// virtq is a guest's split ring. Its context is a prm.NetQ.
type virtq struct {
	object
	index, size       uint16
	key, pd           uint32
	desc, avail, used uint64
	headerLen         int
	counters          *virtqCounters
	events            *qp // firmware's end of the event connection; may be nil

	next, limit uint16 // in the available ring; buffers are used at once, in order
	kicked      bool   // the doorbell has rung since a send ring was last found empty
	eventOwed   bool
	chain       []virtio.SplitDesc
	word        [virtio.DescLen]byte
}

type virtqCounters struct {
	object
	received, completed uint64
}

func (q *virtq) state() uint32 { return prm.NetQState.Get(q.context) }
func (q *virtq) sends() bool   { return q.index%2 == 1 }

func init() {
	rqtMembers[prm.ListOfVirtqs] = Virtq
	addEngine(engine{advertise: advertiseVirtqs, poll: (*Model).pollVirtqs, doorbell: func(m *Model, _ int, value []byte) {
		switch len(value) {
		case 4:
			m.kick(binary.NativeEndian.Uint32(value))
		case 2: // a guest's own, through a host notifier
			m.kick(uint32(binary.LittleEndian.Uint16(value)))
		default:
			m.complain("a write of %d bytes to the virtio doorbell", len(value))
		}
	}})
	addGeneralObject(prm.ObjectVirtq, generalObject{
		kind: Virtq, in: prm.GeneralIn.Size + prm.NetQ.Size,
		create: (*call).createVirtq, modify: (*call).modifyVirtq, query: (*call).queryVirtq,
	})
	addGeneralObject(prm.ObjectVirtqCounters, generalObject{
		kind: VirtqCounters, in: prm.GeneralIn.Size + prm.VirtqCounters.Size&^3, // DPDK sends whole words
		create: func(c *call) { c.add(VirtqCounters, new(virtqCounters), prm.VirtqCounters.New()) },
		query:  (*call).queryVirtqCounters,
	})
}

// advertiseVirtqs gives each umem a size of its own, so that a mix-up is refused.
func advertiseVirtqs(m *Model, c Capabilities) {
	if !m.profile.vdpa {
		return
	}
	page := c.Page(prm.CapTypeVirtio)
	setFlags(page, prm.VirtioCapTSOIPv4, prm.VirtioCapTSOIPv6, prm.VirtioCapTxCsum, prm.VirtioCapRxCsum)
	setFields(page, map[prm.Field]uint32{
		prm.VirtioCapQueueType: 1 << prm.VirtqSplit, prm.VirtioCapEventMode: 1<<prm.VirtqNoEvents | 1<<prm.VirtqEventsByQP,
		prm.VirtioCapUmem1A: 128, prm.VirtioCapUmem1B: 4096, prm.VirtioCapUmem2A: 32, prm.VirtioCapUmem2B: 8192,
		prm.VirtioCapUmem3A: 8, prm.VirtioCapUmem3B: 64,
	})
	// Without this page Linux lets nobody subscribe to a virtq's changes.
	events := c.Page(prm.CapTypeEvents)
	prm.CapEvents.Set(c.general(), true)
	be.PutUint64(prm.EventCapOfObjects.In(events),
		1<<prm.EventObjectChange|1<<prm.EventCQError|1<<prm.EventQueueFatal|1<<prm.EventQueueInvalid|1<<prm.EventQueueAccess)
	be.PutUint64(prm.EventCapOfFunction.In(events), 1<<prm.EventPortChange)
}

func (c *call) createVirtq() {
	caps, netq := c.caps[prm.CapTypeVirtio], c.in[prm.GeneralIn.Size:][:prm.NetQ.Size]
	context := prm.NetQContext.In(netq)
	q := &virtq{
		index: uint16(prm.VirtqIndex.Get(context)), size: uint16(prm.VirtqSize.Get(context)),
		key: prm.VirtqKey.Get(context), pd: use[*object](c, PD, prm.VirtqPD.Get(context)).id,
		desc: prm.VirtqDesc.Get(context), avail: prm.VirtqAvailable.Get(context), used: prm.VirtqUsed.Get(context),
		next: uint16(prm.NetQUsedIndex.Get(netq)), headerLen: 10, counters: &virtqCounters{object: object{context: prm.VirtqCounters.New()}},
	}
	if q.limit = q.next; prm.VirtqVersion1.Get(context) {
		require(prm.VirtioCapVersion1.Get(caps), "virtio 1 is not offered")
		q.headerLen = 12
	}
	for asked, offered := range map[prm.Flag]prm.Flag{
		prm.NetQTSOIPv4: prm.VirtioCapTSOIPv4, prm.NetQTSOIPv6: prm.VirtioCapTSOIPv6,
		prm.NetQTxCsum: prm.VirtioCapTxCsum, prm.NetQRxCsum: prm.VirtioCapRxCsum,
	} {
		require(!asked.Get(netq) || offered.Get(caps), "an offload is not offered")
	}
	require(prm.VirtqType.Get(context) == prm.VirtqSplit && virtio.CheckRingSize(int(q.size), false) == nil, "not a split ring of a power of two")
	require(uint32(q.index) < prm.VirtioCapMaxQueues.Get(caps), "queue_index %d is too high", q.index)
	require(prm.NetQState.Get(netq) == prm.VirtqInit && !prm.NetQLogEnable.Get(netq), "a virtq starts in INIT, without a log")
	require(prm.NetQAvailableIndex.Get(netq) == uint32(q.next), "buffers in flight cannot be taken over")
	require(q.desc%16 == 0 && q.avail%2 == 0 && q.used%4 == 0, "the ring is misaligned")
	for _, other := range c.virtqs {
		require(other.index != q.index, "queue_index %d is taken", q.index)
	}
	use[resource](c, TIS, prm.NetQTIS.Get(netq))
	desc, avail, used := virtio.AreaLens(int(q.size), false)
	c.useKey(q.key, q.desc, uint64(desc), localRead(q.pd))
	c.useKey(q.key, q.avail, uint64(avail), localRead(q.pd))
	c.useKey(q.key, q.used, uint64(used), localWrite(q.pd))
	for i, u := range prm.VirtqUmems {
		size, needed := uint64(u.Size.Get(context)), u.Needed(caps, uint32(q.size))
		require(size >= needed, "umem %d has %d bytes, and needs %d", i+1, size, needed)
		require(!c.umemPages(u.ID.Get(context), u.Offset.Get(context), size).readOnly, "umem %d is read-only", i+1)
	}
	if id := prm.VirtqCounterID.Get(context); id != 0 {
		q.counters = use[*virtqCounters](c, VirtqCounters, id)
	}
	mode := prm.VirtqEventMode.Get(context)
	require(prm.VirtioCapEventMode.Get(caps)>>mode&1 != 0, "event_mode %d is not offered", mode)
	if mode == prm.VirtqEventsByQP {
		q.events = use[*qp](c, QP, prm.VirtqEventQPN.Get(context))
		require(q.events.send == nil && c.eventReceiver(q) != nil, "the event QP has a send ring, or is not connected to one that receives")
	}
	c.add(Virtq, q, netq)
	m := c.Model
	if len(m.virtqs) == 0 {
		m.takeKick()
	}
	m.virtqs = append(m.virtqs, q)
	q.release = func() { m.virtqs = without(m.virtqs, q) }
}

// useKey is use for a key that must allow an access.
func (c *call) useKey(key uint32, address, n uint64, a access) {
	k, _, err := c.checkKey(key, address, n, a)
	require(err == nil, "%v", err)
	c.uses = append(c.uses, &k.object)
}

func (c *call) modifyVirtq() {
	q, given := find[*virtq](c, Virtq, prm.GeneralID.Get(c.in)), c.in[prm.GeneralIn.Size:]
	fields, from, to := prm.NetQModify.Get(given), q.state(), prm.NetQState.Get(given)
	require(fields != 0 && fields&^(prm.ModifyVirtqState|prm.ModifyVirtqLog|prm.ModifyVirtqLogEnable) == 0, "modify_field_select %#x is not offered", fields)
	state, log, enable := fields&prm.ModifyVirtqState != 0, fields&prm.ModifyVirtqLog != 0, fields&prm.ModifyVirtqLogEnable != 0
	if state && (from > prm.VirtqReady || to != from+1) {
		refuse(prm.StatusBadResourceState, "a virtq cannot go from state %d to %d", from, to)
	}
	require(from == prm.VirtqReady || !log && !enable, "the model takes a log only on a ready virtq, where DPDK sets it")
	if log {
		require(prm.NetQLogPage.Get(given) == 0 && prm.NetQLogSize.Get(given) != 0, "the log is empty, or vhost_log_page is set")
		c.useKey(prm.NetQLogKey.Get(given), prm.NetQLogAddr.Get(given), uint64(prm.NetQLogSize.Get(given)), localWrite(q.pd))
		require(lookUp[*mkey](c.Model, Mkey, prm.NetQLogKey.Get(given)>>8).mode() == prm.AccessModeKLM, "the log's key is not a wrapped one")
	}
	require(!enable || !prm.NetQLogEnable.Get(given) || log || prm.NetQLogSize.Get(q.context) != 0, "there is no log to enable")
	if log {
		q.refer(append(c.uses, q.uses...))
		copyFields(q.context, given, prm.NetQLogKey, prm.NetQLogSize)
		prm.NetQLogAddr.Set(q.context, prm.NetQLogAddr.Get(given))
	}
	if enable {
		copyFields(q.context, given, prm.NetQLogEnable.Field())
	}
	if state {
		copyFields(q.context, given, prm.NetQState)
	}
}

func (c *call) queryVirtq() {
	q, out := find[*virtq](c, Virtq, prm.GeneralID.Get(c.in)), c.out[prm.GeneralOut.Size:]
	copy(out, q.context)
	setFields(out, map[prm.Field]uint32{prm.NetQAvailableIndex: uint32(q.next), prm.NetQUsedIndex: uint32(q.next)})
}

func (c *call) queryVirtqCounters() {
	counters, out := find[*virtqCounters](c, VirtqCounters, prm.GeneralID.Get(c.in)), c.out[prm.GeneralOut.Size:]
	copy(out, counters.context)
	prm.VirtqReceived.Set(out, counters.received)
	prm.VirtqCompleted.Set(out, counters.completed)
}

// takeKick returns and clears what was stored in the mapped doorbell.
func (m *Model) takeKick() uint32 {
	mapped := m.bus.Doorbells(0)
	if mapped == nil {
		return noKick
	}
	return atomic.SwapUint32(&shm.View[uint32](mapped, endUAR*prm.UARSize, 1)[0], noKick)
}

// kick counts for every queue, as one store to the doorbell can hide another.
func (m *Model) kick(index uint32) {
	if index >= prm.VirtioCapMaxQueues.Get(m.caps.Page(prm.CapTypeVirtio)) {
		m.complain("the virtio doorbell was rung for queue %#x", index)
		return
	}
	for _, q := range m.virtqs {
		q.kicked = q.kicked || q.state() == prm.VirtqReady
	}
}

func (m *Model) pollKick() {
	if index := m.takeKick(); index != noKick {
		m.kick(index)
	}
}

func (m *Model) pollVirtqs() (worked bool) {
	if len(m.virtqs) == 0 {
		return false
	}
	m.pollKick()
	for _, q := range m.virtqs {
		if q.sends() && q.kicked && q.state() == prm.VirtqReady {
			m.failVirtq(q, m.sendFromGuest(q))
			worked = true
		}
	}
	for _, q := range m.virtqs {
		if q.eventOwed && q.state() == prm.VirtqReady {
			m.failVirtq(q, m.sendEvent(q))
		}
	}
	return worked
}

// eventReceiver returns the driver's end of the event connection, if that is up.
func (m *Model) eventReceiver(q *virtq) *qp {
	peer := lookUp[*qp](m, QP, prm.QpcRemoteQPN.Get(q.events.context))
	if q.events.state() != prm.QPStateRTS || peer == nil || peer.receive == nil || prm.QpcRemoteQPN.Get(peer.context) != q.events.id ||
		peer.state() != prm.QPStateRTR && peer.state() != prm.QPStateRTS {
		return nil
	}
	return peer
}

// failVirtq stops a queue, unless err is nil. The values of error_type are not
// public, so it stays 0 and the counters tell the cause.
func (m *Model) failVirtq(q *virtq, err error) {
	if err == nil {
		return
	}
	m.complain("virtq %d: %v", q.index, err)
	prm.NetQState.Set(q.context, prm.VirtqError)
	var event prm.EQE
	prm.ObjectEventType.Set(event.Data[:], prm.ObjectVirtq)
	prm.ObjectEventID.Set(event.Data[:], q.id)
	m.raise(prm.EventObjectChange, event)
}
