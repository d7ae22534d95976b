package kverbs

import (
	"errors"
	"math/bits"

	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/rdma"
)

const (
	retries     = 6    // Soft-RoCE takes 7 to mean without end
	rnrTimer    = 12   // 0.64 ms
	timeoutUnit = 4096 // nanoseconds
)

// QP is the kernel's side of a queue pair. It implements part of rdma.QPBackend.
type QP struct {
	Device *Device
	Config rdma.QPConfig
	Made   uverbs.QP
}

// CreateQP makes a queue pair that accepts receives.
func (pd PD) CreateQP(c rdma.QPConfig, sendCQ, recvCQ uverbs.Handle, caps uverbs.QPCaps, private uverbs.Private) (*QP, error) {
	request := uverbs.CreateQP{PD: pd.Handle, SendCQ: sendCQ, RecvCQ: recvCQ, Caps: caps, Type: uverbs.QPTypeRC}
	first := uverbs.ModifyQP{Mask: uverbs.MaskAccess, Port: port, Access: uverbs.AccessRemoteRead | uverbs.AccessRemoteWrite}
	if pd.Device.Attr.AtomicCap != 0 {
		first.Access |= uverbs.AccessRemoteAtomic
	}
	if c.Transport == rdma.UD {
		request.Type, first = uverbs.QPTypeUD, uverbs.ModifyQP{Mask: uverbs.MaskQKey, Port: port, QKey: c.QKey}
	}
	made, err := pd.Device.CreateQP(request, private)
	if err != nil {
		return nil, err
	}
	qp := &QP{Device: pd.Device, Config: c, Made: made}
	first.Mask |= uverbs.MaskPKeyIndex | uverbs.MaskPort
	if err := qp.enter(uverbs.QPInit, first, nil); err != nil {
		return nil, errors.Join(err, qp.Close())
	}
	return qp, nil
}

func (qp *QP) enter(state uverbs.QPState, m uverbs.ModifyQP, answer []byte) error {
	m.QP, m.State, m.Mask = qp.Made.Handle, state, m.Mask|uverbs.MaskState
	return qp.Device.ModifyQP(m, uverbs.Private{Out: answer})
}

// Number returns the queue pair's number.
func (qp *QP) Number() uint32 { return qp.Made.Number }

// Ready makes the queue pair ready to receive, which fills answer with the
// driver's data, and then to send.
func (qp *QP) Ready(local, peer rdma.Endpoint, answer []byte) error {
	receive, send := uverbs.ModifyQP{}, uverbs.ModifyQP{Mask: uverbs.MaskSendPSN, SendPSN: local.PSN}
	if c := qp.Config; c.Transport == rdma.RC {
		receive = uverbs.ModifyQP{
			Mask: uverbs.MaskDest | uverbs.MaskPathMTU | uverbs.MaskDestQPN | uverbs.MaskRecvPSN | uverbs.MaskMaxDestRdAtomic | uverbs.MaskMinRNRTimer,
			Dest: uverbs.QPDest{
				GID: peer.Addr.As16(), SourceGID: uint8(qp.Device.GID.Index), Global: true, Port: port,
				FlowLabel: c.Route.FlowLabel, HopLimit: c.Route.HopLimit, TrafficClass: c.Route.TrafficClass, SL: c.Route.ServiceLevel,
			},
			PathMTU: uverbs.MTU(bits.Len(uint(local.MTU / 256))), DestQPN: peer.QPN, RecvPSN: peer.PSN,
			MaxDestRdAtomic: uint8(local.Reads), MinRNRTimer: rnrTimer,
		}
		send.Mask |= uverbs.MaskTimeout | uverbs.MaskRetryCount | uverbs.MaskRNRRetry | uverbs.MaskMaxRdAtomic
		send.Timeout = uint8(max(1, bits.Len64(uint64(c.Timeout-1)/timeoutUnit))) // 0 would mean never
		send.RetryCount, send.RNRRetry, send.MaxRdAtomic = retries, uint8(c.RNRRetries), uint8(local.Reads)
	}
	if err := qp.enter(uverbs.QPRTR, receive, answer); err != nil {
		return explainUnreachable(err, peer.Addr)
	}
	return qp.enter(uverbs.QPRTS, send, nil)
}

// Flush moves the queue pair to the error state.
func (qp *QP) Flush() error { return qp.enter(uverbs.QPError, uverbs.ModifyQP{}, nil) }

// Close ends the queue pair.
func (qp *QP) Close() error { return qp.Device.DestroyQP(qp.Made.Handle) }
