// Package hns holds the layouts of HiSilicon's RoCE engines, HIP08 and HIP09: the
// kernel driver's private data (hns-abi.h), and the queue entries and doorbells
// (rdma-core's hns_roce_u_hw_v2.h). The driver and the model both read it.
package hns

import "github.com/gopmd/gopmd/eal/pci"

// Vendor is Huawei's PCI vendor id.
const Vendor = 0x19e5

// IDs returns the PCI functions that have a RoCE engine.
func IDs() (ids []pci.ID) {
	for _, device := range []uint16{0xa222, 0xa223, 0xa224, 0xa225, 0xa226, 0xa227, 0xa228, 0xa22f} {
		ids = append(ids, pci.ID{Vendor: Vendor, Device: device})
	}
	return ids
}

// Hardware versions, as a device query reports them.
const (
	HIP08 = 0x100
	HIP09 = 0x130
)

// The structures below travel in host order, through uverbs.Encode and Decode.

// AllocContext is hns_roce_ib_alloc_ucontext.
type AllocContext struct {
	Config uint32
	_      uint32
}

// ConfigExtSGE, asked for and granted, makes inline data count in the size of the
// extended ring.
const ConfigExtSGE = 1 << 0

// Context is hns_roce_ib_alloc_ucontext_resp. Older kernels fill only its start.
type Context struct {
	QPTableSize, CQESize, SRQTableSize uint32
	_                                  uint32
	Config, MaxInline                  uint32
	_                                  [8]byte
}

// PD is hns_roce_ib_alloc_pd_resp.
type PD struct{ Number uint32 }

// CreateCQ is hns_roce_ib_create_cq.
type CreateCQ struct {
	Buffer, Record uint64
	CQESize        uint32
	_              uint32
}

// CQ is hns_roce_ib_create_cq_resp.
type CQ struct{ Number, Flags uint64 }

// CQRecordDoorbell in CQ.Flags means that the record replaces the register.
const CQRecordDoorbell = 1 << 0

// CreateQP is hns_roce_ib_create_qp, without its optional congestion settings.
type CreateQP struct {
	Buffer, RecvRecord         uint64
	LogSendDepth, LogSendEntry uint8
	_                          [6]byte
	SendRecord                 uint64
}

// QP is hns_roce_ib_create_qp_resp.
type QP struct{ Flags, DirectOffset uint64 }

// Bits of QP.Flags.
const (
	QPRecvRecord    = 1 << 0 // the record replaces the receive doorbell
	QPSendRecord    = 1 << 1 // the kernel reads the record when it flushes
	QPOwnerDoorbell = 1 << 2 // the engine may take an entry before its doorbell
	QPDirectWQE     = 1 << 5
)

// ModifiedQP is hns_roce_ib_modify_qp_resp.
type ModifiedQP struct {
	TCMode, Priority uint8
	_                [6]byte
}

// AH is hns_roce_ib_create_ah_resp. Older kernels leave it zero.
type AH struct {
	MAC              [6]byte
	Priority, TCMode uint8
}

// TCModeDSCP means that the kernel's priority replaces the service level.
const TCModeDSCP = 1
