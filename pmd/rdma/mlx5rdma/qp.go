package mlx5rdma

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"

	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/rdma"
)

const (
	onlyPort   = 1
	maxRetries = 7
	// rnrDelay is the code for 0.64 ms.
	rnrDelay = 12
)

type qp struct {
	*mlx5.QP
	device         *device
	config         rdma.QPConfig
	sendCQ, recvCQ *cq

	// ordinals has, for the block at which a request starts, how many came before it.
	ordinals         []uint16
	posted, finished uint16
	scatter          []mlx5.Entry
}

func (d *domain) NewQP(config rdma.QPConfig, send, recv rdma.CQBackend) (_ rdma.QPBackend, err error) {
	q := &qp{device: d.device, config: config, sendCQ: send.(*cq), recvCQ: recv.(*cq), scatter: make([]mlx5.Entry, 0, config.ReceiveSGEs)}
	blocks := mlx5.Blocks(max(atomicSegments, headerSegments+max(config.SendSGEs, inlineSegments(config.Inline))))
	if most := d.device.limits.MaxDepth * mlx5.Blocks(atomicSegments) / blocks; config.SendDepth > most {
		return nil, fmt.Errorf("a send queue holds %d requests of that size: lower SendDepth, SendSGEs or Inline", most)
	}
	q.QP, err = d.hca.NewQP(mlx5.QPConfig{
		SendBlocks: config.SendDepth * blocks, ReceiveEntries: config.ReceiveDepth, ReceiveSegments: config.ReceiveSGEs,
		SendCQ: q.sendCQ.queue, ReceiveCQ: q.recvCQ.queue, UAR: q.sendCQ.uar,
	})
	if err != nil {
		return nil, err
	}
	if err := q.Modify(prm.OpResetToInitQP, q.allowAccess); err != nil {
		return nil, errors.Join(err, q.QP.Close())
	}
	q.ordinals = make([]uint16, q.Send.Size())
	return q, nil
}

// allowAccess leaves what the peer may do to the memory keys.
func (q *qp) allowAccess(qpc []byte) {
	prm.PathPort.Set(prm.QpcPath.In(qpc), onlyPort)
	prm.QpcMigration.Set(qpc, prm.QPMigrated)
	prm.QpcRemoteRead.Set(qpc, true)
	prm.QpcRemoteWrite.Set(qpc, true)
	if limits := q.device.limits; limits.Atomics == rdma.Native {
		prm.QpcRemoteAtomic.Set(qpc, true)
		if prm.QpcAtomicMode.Set(qpc, prm.AtomicModePlain); limits.MaskedAtomics == rdma.Native {
			prm.QpcAtomicMode.Set(qpc, prm.AtomicMode8Bytes)
		}
	}
}

func (q *qp) Start(local, peer rdma.Endpoint) error {
	d := q.device
	mac, err := d.resolve(peer.Addr, d.options.NextHop)
	if err != nil {
		return err
	}
	q.enrol()
	logReads := uint32(bits.Len(uint(local.Reads)) - 1)
	err = q.Modify(prm.OpInitToRTRQP, func(qpc []byte) {
		prm.PathRemoteMAC.Set(prm.QpcPath.In(qpc), mac)
		q.describePath(prm.QpcPath.In(qpc), peer)
		prm.QpcMTU.Set(qpc, uint32(bits.Len(uint(local.MTU/256))))
		prm.QpcLogMsgMax.Set(qpc, prm.CapLogMaxMsg.Get(d.hca.Caps().Page(prm.CapTypeGeneral)))
		prm.QpcRemoteQPN.Set(qpc, peer.QPN)
		prm.QpcNextRcvPSN.Set(qpc, peer.PSN)
		prm.QpcLogRraMax.Set(qpc, uint32(bits.Len(uint(local.Reads-1)))) // rounded up, as the peer may use them all
		prm.QpcMinRNRNak.Set(qpc, rnrDelay)
	})
	if err != nil {
		return err
	}
	return q.Modify(prm.OpRTRToRTSQP, func(qpc []byte) {
		const unit = 4096 // ns, which the code doubles; a code of 0 is no timeout
		prm.PathAckTimeout.Set(prm.QpcPath.In(qpc), uint32(max(1, bits.Len64(uint64(q.config.Timeout-1)/unit))))
		prm.QpcRetryCount.Set(qpc, maxRetries)
		prm.QpcRNRRetry.Set(qpc, uint32(q.config.RNRRetries))
		prm.QpcNextSendPSN.Set(qpc, local.PSN)
		prm.QpcLogSraMax.Set(qpc, logReads)
	})
}

func (q *qp) describePath(path []byte, peer rdma.Endpoint) {
	const firstPort, portBits = 0xc000, 14
	route, gid := q.config.Route, peer.Addr.As16()
	flow := cmp.Or(route.FlowLabel, q.Number()*peer.QPN)
	copy(prm.PathRemoteGID.In(path), gid[:])
	prm.PathPort.Set(path, onlyPort)
	prm.PathSrcAddrIndex.Set(path, q.device.source.Index)
	prm.PathUDPSport.Set(path, firstPort|(flow^flow>>portBits))
	prm.PathFlowLabel.Set(path, route.FlowLabel)
	prm.PathHopLimit.Set(path, uint32(route.HopLimit))
	prm.PathTrafficClass.Set(path, uint32(route.TrafficClass))
	prm.PathDSCP.Set(path, uint32(route.TrafficClass>>2))
	prm.PathPriority.Set(path, uint32(route.ServiceLevel))
}

// enrol makes the queue pair known to its completion queues, which are not being
// polled during Start and Flush.
func (q *qp) enrol() { q.sendCQ.qps[q.Number()], q.recvCQ.qps[q.Number()] = q, q }

func (q *qp) Flush() error {
	q.enrol()
	if err := q.QP.Flush(); !errors.Is(err, mlx5.ErrFailed) { // then polling flushes
		return err
	}
	return nil
}

func (q *qp) Close() error {
	number := q.Number()
	if err := q.QP.Close(); err != nil {
		return err
	}
	for _, c := range []*cq{q.sendCQ, q.recvCQ} {
		delete(c.qps, number)
		c.last = nil
	}
	return nil
}
