package uverbs

import "encoding/binary"

// The structures of ib_user_verbs.h, padded by hand so that they have one layout
// everywhere. A request's first blank field is the address of its response,
// which an ioctl carries in an attribute instead.

// Encode returns the bytes of a structure of fixed size, in host order.
func Encode[T any](layout T) []byte {
	data, err := binary.Append(nil, binary.NativeEndian, layout)
	if err != nil {
		panic(err) // T is no layout
	}
	return data
}

// Decode is the inverse of Encode. As in Linux, missing bytes read as zero.
func Decode[T any](data []byte) (layout T) {
	whole := Blank[T]()
	copy(whole, data)
	if _, err := binary.Decode(whole, binary.NativeEndian, &layout); err != nil {
		panic(err) // T is no layout
	}
	return layout
}

// Blank returns zeroed room for a T.
func Blank[T any]() []byte { return make([]byte, binary.Size(new(T))) }

// Handle names an object within its context. It is the whole request of
// CmdDeallocPD, CmdDeregMR and CmdDestroyAH, and the whole response of CmdAllocPD
// and CmdCreateAH.
type Handle uint32

// DeviceAttr is ib_uverbs_query_device_resp.
type DeviceAttr struct {
	FirmwareVersion          uint64
	NodeGUID, SystemGUID     [8]byte
	MaxMRSize, PageSizes     uint64
	Vendor, Part, HWVersion  uint32
	MaxQP, MaxQPWR, CapFlags uint32
	MaxSGE, MaxReadSGE       uint32
	MaxCQ, MaxCQE            uint32
	MaxMR, MaxPD             uint32
	MaxQPRdAtomic            uint32
	_                        [2]uint32
	MaxQPInitRdAtomic        uint32
	_                        uint32
	AtomicCap                uint32 // 0 for none
	_                        [8]uint32
	MaxAH                    uint32
	_                        [5]uint32
	MaxPKeys                 uint16
	LocalAckDelay, PortCount uint8
	_                        [4]byte
}

// QueryPort is ib_uverbs_query_port.
type QueryPort struct {
	_    uint64
	Port uint8
	_    [7]byte
}

// PortAttr is ib_uverbs_query_port_resp.
type PortAttr struct {
	CapFlags, MaxMessage uint32
	_                    [2]uint32
	GIDTableLen          uint32
	PKeyTableLen, LID    uint16
	_                    uint16
	State                uint8
	MaxMTU, ActiveMTU    MTU
	_                    [5]byte
	Width, Speed         uint8
	PhysState, LinkLayer uint8
	Flags                uint8
	_                    byte
}

// GIDEntry is ib_uverbs_gid_entry.
type GIDEntry struct {
	GID                        [16]byte
	Index, Port, Type, IfIndex uint32
}

// RegMR is ib_uverbs_reg_mr.
type RegMR struct {
	_                   uint64
	Start, Length, IOVA uint64
	PD                  Handle
	Access              Access
}

// MR is ib_uverbs_reg_mr_resp.
type MR struct {
	Handle     Handle
	LKey, RKey uint32
}

// CreateCQ is ib_uverbs_create_cq.
type CreateCQ struct {
	_               uint64
	Cookie          uint64 // comes back as AsyncEvent.Element
	Entries, Vector uint32
	Channel         int32 // -1 for none
	_               uint32
}

// CQ is ib_uverbs_create_cq_resp.
type CQ struct {
	Handle  Handle
	Entries uint32
}

// Destroy is ib_uverbs_destroy_cq and ib_uverbs_destroy_qp.
type Destroy struct {
	_      uint64
	Handle Handle
	_      uint32
}

// QPCaps is ib_uverbs_qp_cap.
type QPCaps struct {
	SendWR, RecvWR, SendSGE, RecvSGE, Inline uint32
}

// CreateQP is ib_uverbs_create_qp, with no shared receive queue.
type CreateQP struct {
	_                  uint64
	Cookie             uint64 // comes back as AsyncEvent.Element
	PD, SendCQ, RecvCQ Handle
	_                  Handle
	Caps               QPCaps
	SignalAll          bool
	Type               QPType
	_                  [2]byte
}

// QP is ib_uverbs_create_qp_resp.
type QP struct {
	Handle Handle
	Number uint32
	Caps   QPCaps
	_      uint32
}

// QPDest is ib_uverbs_qp_dest.
type QPDest struct {
	GID                               [16]byte
	FlowLabel                         uint32
	LID                               uint16
	_                                 uint16
	SourceGID, HopLimit, TrafficClass uint8
	SL, PathBits, Rate                uint8
	Global                            bool // always, on Ethernet
	Port                              uint8
}

// ModifyQP is ib_uverbs_ex_modify_qp, which starts with ib_uverbs_modify_qp.
type ModifyQP struct {
	Dest                            QPDest
	_                               [32]byte
	QP                              Handle
	Mask                            QPMask
	QKey, RecvPSN, SendPSN, DestQPN uint32
	Access                          Access
	PKeyIndex                       uint16
	_                               uint16
	State                           QPState
	_                               uint8
	PathMTU                         MTU
	_                               [2]uint8
	MaxRdAtomic, MaxDestRdAtomic    uint8
	MinRNRTimer, Port               uint8
	Timeout, RetryCount, RNRRetry   uint8
	_                               [12]byte
}

// AHAttr is ib_uverbs_ah_attr.
type AHAttr struct {
	GID                               [16]byte
	FlowLabel                         uint32
	SourceGID, HopLimit, TrafficClass uint8
	_                                 byte
	LID                               uint16
	SL, PathBits, Rate                uint8
	Global                            bool // always, on Ethernet
	Port                              uint8
	_                                 byte
}

// CreateAH is ib_uverbs_create_ah.
type CreateAH struct {
	_    [2]uint64
	PD   Handle
	_    uint32
	Attr AHAttr
}

// PostSend is ib_uverbs_post_send.
type PostSend struct {
	_                           uint64
	QP                          Handle
	Requests, SGEs, RequestSize uint32
}

// sendRequestSize is that of ib_uverbs_send_wr. Linux checks it even for none.
const sendRequestSize = 56

// AsyncEvent is ib_uverbs_async_event_desc.
type AsyncEvent struct {
	Element uint64 // a queue's cookie, or a port's number
	Type    EventType
	_       uint32
}
