package hnssim

import (
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sim/roce"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

type queuePair struct {
	context           *context
	transport         *roce.QP
	number, pd        uverbs.Handle
	cookie            uint64
	datagram          bool
	signalAll         bool
	state             uverbs.QPState
	sendCQ, receiveCQ *completionQueue
	direct            *page // for doorbells and whole requests; nil on HIP08

	send, extended, receive ring
	sendRecord              uint64 // addresses of the record doorbells
	receiveRecord           uint64
	rung                    bool // a doorbell has announced requests that are not all taken
}

// ring is a part of a queue pair's buffer.
type ring struct {
	addr          uint64
	depth, stride uint32
	taken         uint32
}

func (r *ring) at(index uint32) uint64 { return r.addr + uint64(index%r.depth*r.stride) }

func (r *ring) end() uint64 {
	return (r.addr + uint64(r.depth*r.stride) + hardwarePage - 1) &^ (hardwarePage - 1)
}

func (c *context) createQP(r *uverbs.Request) (err error) {
	request, memory := in[uverbs.CreateQP](r), private[qpRequest](r)
	qp := &queuePair{context: c, pd: request.PD, cookie: request.Cookie, datagram: request.Type == uverbs.QPTypeUD, signalAll: request.SignalAll,
		sendCQ: c.cqs[request.SendCQ], receiveCQ: c.cqs[request.RecvCQ], sendRecord: memory.SendDoorbell, receiveRecord: memory.ReceiveDoorbell}
	if request.Type != uverbs.QPTypeRC && (!qp.datagram || c.hip08) {
		return unix.EOPNOTSUPP
	}
	if !c.hasPD(qp.pd) || qp.sendCQ == nil || qp.receiveCQ == nil || !qp.layOut(&request.Caps, memory) {
		return unix.EINVAL
	}
	if !isMapped(qp.send.addr, qp.receive.end()-qp.send.addr) || !isMapped(qp.sendRecord, 4) || qp.receive.depth > 0 && !isMapped(qp.receiveRecord, 4) {
		return unix.EFAULT
	}
	qp.number = c.newHandle()
	flags, directKey := uint64(sendRecordDoorbell), uint64(0)
	if qp.receive.depth > 0 {
		flags |= receiveRecordDoorbell
	}
	if !c.hip08 {
		if qp.direct, err = newPage(directPageSize); err != nil {
			return err
		}
		flags, directKey = flags|ownerDoorbell|directWQE, uint64(qp.number)*directPageSize
	}
	qp.transport = c.engine.NewQP(uint32(qp.number), qp.datagram, qp)
	qp.transport.MTU = c.mtu.Bytes()
	c.qps[qp.number] = qp
	qp.hold(1)
	answer(r, uverbs.AttrCoreOut, uverbs.QP{Handle: qp.number, Number: uint32(qp.number), Caps: request.Caps})
	answer(r, uverbs.AttrDriverOut, [2]uint64{flags, directKey})
	return nil
}

// layOut finds the three rings in the buffer by the kernel's rules, since the
// provider does not say where they are, and rounds caps up.
func (qp *queuePair) layOut(caps *uverbs.QPCaps, memory qpRequest) bool {
	c := qp.context
	if memory.LogStride != wqeShift || memory.LogDepth > 15 || 1<<memory.LogDepth < minDepth || memory.Buffer%hardwarePage != 0 ||
		caps.SendSGE > maxSGE || caps.RecvSGE > 2*maxSGE || caps.RecvWR > maxDepth || (qp.sendRecord|qp.receiveRecord)%4 != 0 {
		return false
	}
	inWQE, perRequest := uint32(sgesInWQE), max(caps.SendSGE, sgesInWQE)-sgesInWQE
	if qp.datagram {
		inWQE, perRequest = 0, max(caps.SendSGE, 1)
	}
	if caps.Inline > 0 {
		caps.Inline = min(powerOfTwoFrom(caps.Inline), c.maxInline())
	}
	if caps.SendSGE = max(caps.SendSGE, 1); c.extendedSGE {
		if forInline := caps.Inline / sgeSize; forInline > inWQE {
			perRequest = max(perRequest, forInline)
		}
		if perRequest > 0 {
			perRequest = powerOfTwoFrom(perRequest)
		}
		caps.SendSGE = min(perRequest+inWQE, maxSGE)
	}
	qp.send = ring{addr: memory.Buffer, depth: 1 << memory.LogDepth, stride: 1 << wqeShift}
	qp.extended = ring{addr: qp.send.end(), stride: sgeSize}
	if perRequest > 0 {
		qp.extended.depth = max(powerOfTwoFrom(perRequest*qp.send.depth), hardwarePage/sgeSize)
	}
	qp.receive = ring{addr: qp.extended.end()}
	if caps.RecvWR > 0 {
		caps.RecvWR, caps.RecvSGE = powerOfTwoFrom(max(caps.RecvWR, minDepth)), powerOfTwoFrom(caps.RecvSGE)
		qp.receive.depth, qp.receive.stride = caps.RecvWR, caps.RecvSGE*sgeSize
	}
	return true
}

func (qp *queuePair) hold(n int) {
	qp.context.pds[qp.pd] += n
	qp.sendCQ.users += n
	qp.receiveCQ.users += n
}

func (c *context) destroyQP(r *uverbs.Request) error {
	qp := c.qps[in[uverbs.Destroy](r).Handle]
	if qp == nil {
		return unix.EINVAL
	}
	qp.destroy()
	return nil
}

func (qp *queuePair) destroy() {
	qp.transport.Destroy()
	qp.direct.close()
	qp.hold(-1)
	delete(qp.context.qps, qp.number)
}

// transition is what a change of state needs and allows, for a connection and for datagrams.
type transition struct{ needs, allows [2]uverbs.QPMask }

// transitions is the part of Linux's qp_state_table that leads to a working queue pair.
var transitions = map[[2]uverbs.QPState]transition{
	{uverbs.QPReset, uverbs.QPInit}: {needs: [2]uverbs.QPMask{
		uverbs.MaskPKeyIndex | uverbs.MaskPort | uverbs.MaskAccess, uverbs.MaskPKeyIndex | uverbs.MaskPort | uverbs.MaskQKey}},
	{uverbs.QPInit, uverbs.QPRTR}: {
		needs:  [2]uverbs.QPMask{uverbs.MaskDest | uverbs.MaskPathMTU | uverbs.MaskDestQPN | uverbs.MaskRecvPSN | uverbs.MaskMaxDestRdAtomic | uverbs.MaskMinRNRTimer},
		allows: [2]uverbs.QPMask{uverbs.MaskAccess | uverbs.MaskPKeyIndex, uverbs.MaskPKeyIndex | uverbs.MaskQKey}},
	{uverbs.QPRTR, uverbs.QPRTS}: {
		needs:  [2]uverbs.QPMask{uverbs.MaskTimeout | uverbs.MaskRetryCount | uverbs.MaskRNRRetry | uverbs.MaskSendPSN | uverbs.MaskMaxRdAtomic, uverbs.MaskSendPSN},
		allows: [2]uverbs.QPMask{uverbs.MaskAccess | uverbs.MaskMinRNRTimer, uverbs.MaskQKey}},
}

func (qp *queuePair) mayChange(m uverbs.ModifyQP) bool {
	t, listed := transitions[[2]uverbs.QPState{qp.state, m.State}]
	kind := 0
	if qp.datagram {
		kind = 1
	}
	needs := t.needs[kind] | uverbs.MaskState
	return (listed || m.State == uverbs.QPReset || m.State == uverbs.QPError) && m.Mask&^t.allows[kind] == needs &&
		(m.Mask&uverbs.MaskPort == 0 || m.Port == 1) && m.PKeyIndex == 0 && max(m.MaxRdAtomic, m.MaxDestRdAtomic) <= maxFetches &&
		(m.Mask&uverbs.MaskPathMTU == 0 || m.PathMTU >= 1 && m.PathMTU <= qp.context.mtu)
}

func (c *context) modifyQP(r *uverbs.Request) (err error) {
	m := in[uverbs.ModifyQP](r)
	var peer roce.Address
	if m.Mask&uverbs.MaskDest != 0 {
		if peer, err = c.resolve(m.Dest.GID, m.Dest.SourceGID, m.Dest.Global); err != nil {
			return err
		}
	}
	qp := c.qps[m.QP]
	if qp == nil || !qp.mayChange(m) {
		return unix.EINVAL
	}
	t := qp.transport
	if m.Mask&uverbs.MaskAccess != 0 {
		t.Access = roce.Access(m.Access)
	}
	if m.Mask&uverbs.MaskQKey != 0 {
		t.QKey = m.QKey
	}
	if m.Mask&uverbs.MaskMinRNRTimer != 0 {
		t.RNRTimer = m.MinRNRTimer
	}
	switch qp.state = m.State; m.State {
	case uverbs.QPRTR:
		if t.StartReceiving(m.RecvPSN); !qp.datagram {
			t.Peer, t.PeerQP, t.MTU = peer, m.DestQPN, m.PathMTU.Bytes()
		}
	case uverbs.QPRTS:
		t.Timeout, t.Retries, t.RNRRetries, t.MaxFetches = m.Timeout, m.RetryCount, m.RNRRetry, int(m.MaxRdAtomic)
		t.StartSending(m.SendPSN)
	case uverbs.QPError:
		qp.flush()
	case uverbs.QPReset:
		t.Reset()
		qp.send.taken, qp.receive.taken, qp.rung = 0, 0, false
	}
	return nil
}

// flush needs no doorbell: the kernel reads the record ones.
func (qp *queuePair) flush() {
	qp.rung = true
	qp.transport.Flush()
}
