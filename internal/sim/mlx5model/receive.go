package mlx5model

import (
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// Bits of prm.CQE.HeaderTypes.
const (
	headerIPv6, headerIPv4 = 1 << 2, 2 << 2
	headerTCP, headerUDP   = 1 << 4, 2 << 4
	headerFragment         = 1 << 7
)

// receive takes a frame from the wire.
func (m *Model) receive(bytes []byte) {
	switch {
	case !m.linkUp():
	case len(bytes)+fcsSize > int(m.port.mtu):
		m.port.tooLong++
	default:
		m.port.received.count(bytes)
		if m.takeRoCE(bytes) || m.receiveThroughPartner(bytes) || m.switchFrame(bytes, source{vport: prm.VportUplink}) {
			return
		}
		f := &m.scratch.received
		f.parse(bytes)
		m.steer(f)
	}
}

func (q *rq) deliver(m *Model, f *frame) {
	if prm.RqcState.Get(q.context) != prm.QueueReady {
		return
	}
	var cqe prm.CQE
	data := f.bytes
	if !prm.RqcKeepVLAN.Get(q.context) && be.Uint16(data[etherTypeAt:]) == typeVLAN {
		cqe.HeaderTypes, cqe.VLAN = prm.CQEVLANStripped, prm.BE16(data[ethernetSize:])
		m.scratch.bare = append(append(m.scratch.bare[:0], data[:etherTypeAt]...), data[etherTypeAt+vlanSize:]...)
		data = m.scratch.bare
	}
	cqe.UserIndex.Set(prm.RqcUserIndex.Get(q.context))
	cqe.Timestamp.Set(m.timestamp(prm.RqcTSFormat.Get(q.context)))
	if f.report(&cqe); !m.merge(q, f, data, &cqe) {
		m.store(q, data, &cqe, 1)
	}
}

// store puts a packet that stands for so many frames in a queue's buffers, and completes it.
func (m *Model) store(q *rq, data []byte, cqe *prm.CQE, frames int) {
	if m.skipShortRow(q, len(data)); !m.hasBuffer(q.queue) {
		if counter := lookUp[*queueCounter](m, QueueCounter, prm.RqcCounterSet.Get(q.context)); counter != nil {
			counter.outOfBuffer += uint32(frames)
		}
		return
	}
	var err error
	counter, taken := q.queue.consumer, 1
	if q.queue.strides.count > 0 {
		taken, err = m.fillStrides(q.queue, data, cqe)
	} else {
		counter, err = m.fill(q.queue, data)
		cqe.WQECounter.Set(counter)
		cqe.ByteCount.Set(uint32(len(data)))
	}
	if m.faults.receive != 0 {
		err, m.faults.receive = failure{syndrome: m.faults.receive}, 0
	}
	if err == nil {
		m.completeReceive(q.cq, cqe, taken)
		return
	}
	syndrome := m.blame(&q.object, counter, err)
	if syndrome != prm.SyndromeLocalLength {
		prm.RqcState.Set(q.context, prm.QueueError)
	}
	failed := prm.CQE{UserIndex: cqe.UserIndex, WQECounter: cqe.WQECounter}
	failed.OpcodeQPN.Set(q.id)
	m.completeInError(q.cq, prm.CQEResponseError, &failed, syndrome)
}

// report puts what the parser and steering found in a completion.
func (f *frame) report(cqe *prm.CQE) {
	cqe.OpcodeQPN.Set(f.tag)
	cqe.RSSHash.Set(f.hash)
	cqe.RSSHashType, cqe.Checks = f.hashType, prm.CQEL2OK
	cqe.Checksum.Set(onesSum(0, f.network))
	if f.networkOK() {
		cqe.Checks |= prm.CQEL3OK
	}
	if f.transportOK() {
		cqe.Checks |= prm.CQEL4OK
	}
	switch f.version {
	case 4:
		cqe.HeaderTypes |= headerIPv4
	case 6:
		cqe.HeaderTypes |= headerIPv6
	}
	const ack = 0x10
	switch tcp := packet.TCP(f.transport); {
	case f.fragment:
		cqe.HeaderTypes |= headerFragment
	case f.transport == nil:
	case f.protocol == protocolUDP:
		cqe.HeaderTypes |= headerUDP
	case tcp.Flags()&ack == 0:
		cqe.HeaderTypes |= headerTCP
	case tcp.HeaderLen() >= len(tcp):
		cqe.HeaderTypes |= prm.CQEBareACK
	default:
		cqe.HeaderTypes |= prm.CQEDataACK
	}
}
