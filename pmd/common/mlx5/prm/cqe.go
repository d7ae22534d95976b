package prm

import "fmt"

// CQE is a completion.
type CQE struct {
	_           [2]byte
	WQEID       BE16  `c:"wqe_id"`
	LROFlags    uint8 `linux:"lro.tcppsh_abort_dupack"`
	LROMinTTL   uint8 `linux:"lro.min_ttl"`
	LROWindow   BE16  `linux:"lro.tcp_win"`
	LROAck      BE32  `linux:"lro.ack_seq_num"`
	RSSHash     BE32  `linux:"rss_hash_result"`
	RSSHashType uint8 `linux:"rss_hash_type"`
	_           [3]byte
	Checksum    BE16  `linux:"check_sum"`
	SLID        BE16  `c:"slid"`
	FlagsRQPN   BE32  `c:"flags_rqpn"`
	Checks      uint8 `c:"hds_ip_ext"`
	HeaderTypes uint8 `c:"l4_hdr_type_etc"`
	VLAN        BE16  `c:"vlan_info"`
	UserIndex   BE32  `c:"srqn_uidx"` // in the low 24 bits
	Immediate   BE32  `c:"imm_inval_pkey"`
	_           [4]byte
	ByteCount   BE32  `c:"byte_cnt"`
	Timestamp   BE64  `c:"timestamp"`
	OpcodeQPN   BE32  `c:"sop_drop_qpn"` // the request's opcode, then the queue or flow tag
	WQECounter  BE16  `c:"wqe_counter"`
	Signature   uint8 `c:"signature"`
	OpOwn       uint8 `c:"op_own"`
}

// ErrorCQE is a completion whose opcode is CQERequestError or CQEResponseError.
type ErrorCQE struct {
	_              [32]byte
	UserIndex      BE32 `c:"srqn"`
	_              [18]byte
	VendorSyndrome uint8       `c:"vendor_err_synd"`
	Syndrome       CQESyndrome `c:"syndrome"`
	OpcodeQPN      BE32        `c:"s_wqe_opcode_qpn"`
	WQECounter     BE16        `c:"wqe_counter"`
	Signature      uint8       `c:"signature"`
	OpOwn          uint8       `c:"op_own"`
}

// EQE is an event. Its Data is laid out as the Event layouts say.
type EQE struct {
	_       uint8
	Type    EventType `linux:"type"`
	_       uint8
	SubType uint8 `linux:"sub_type"`
	_       [28]byte
	Data    [28]byte `linux:"data"`
	_       [3]byte
	Owner   uint8 `linux:"owner"`
}

// Sizes of the entries in bytes.
const (
	CQESize = 64
	EQESize = 64
)

var (
	_ = segment[CQE]("mlx5_cqe64")
	_ = segment[ErrorCQE]("mlx5_err_cqe")
	_ = segment[EQE]("mlx5_eqe")
)

// Bits of CQE.Checks, and of HeaderTypes.
const (
	CQEL2OK         = 1 << 0
	CQEL3OK         = 1 << 1
	CQEL4OK         = 1 << 2
	CQEVLANStripped = 1 << 0
)

// CQEOpcode is the kind of a completion.
type CQEOpcode uint8

// The kinds of completion.
const (
	CQERequest          CQEOpcode = 0
	CQEResponseWriteImm CQEOpcode = 1
	CQEResponseSend     CQEOpcode = 2
	CQEResponseSendImm  CQEOpcode = 3
	CQERequestError     CQEOpcode = 13
	CQEResponseError    CQEOpcode = 14
	CQEInvalid          CQEOpcode = 15
)

// CQEUnused is the OpOwn of an entry that the device has never written.
const CQEUnused = uint8(CQEInvalid)<<4 | 1

// Opcode returns the kind of completion.
func (c *CQE) Opcode() CQEOpcode { return CQEOpcode(c.OpOwn >> 4) }

// Failed reports whether c is an ErrorCQE.
func (c *CQE) Failed() bool { return c.Opcode()-CQERequestError < 2 }

// QPN returns the number of the queue.
func (c *CQE) QPN() uint32 { return c.OpcodeQPN.Get() & 0xffffff }

// Syndrome returns the cause of a failure.
func (c *CQE) Syndrome() CQESyndrome { return CQESyndrome(c.Timestamp[7]) }

// VendorSyndrome returns firmware's own code for a failure.
func (c *CQE) VendorSyndrome() uint8 { return c.Timestamp[6] }

// CQESyndrome is why a work request failed.
type CQESyndrome uint8

// The causes of failure.
const (
	SyndromeLocalLength     CQESyndrome = 0x01
	SyndromeLocalOperation  CQESyndrome = 0x02
	SyndromeLocalProtection CQESyndrome = 0x04
	SyndromeFlushed         CQESyndrome = 0x05
	SyndromeBind            CQESyndrome = 0x06
	SyndromeBadResponse     CQESyndrome = 0x10
	SyndromeLocalAccess     CQESyndrome = 0x11
	SyndromeRemoteInvalid   CQESyndrome = 0x12
	SyndromeRemoteAccess    CQESyndrome = 0x13
	SyndromeRemoteOperation CQESyndrome = 0x14
	SyndromeRetryExceeded   CQESyndrome = 0x15
	SyndromeRNRExceeded     CQESyndrome = 0x16
	SyndromeRemoteAborted   CQESyndrome = 0x22
)

var syndromeNames = map[CQESyndrome]string{
	SyndromeLocalLength:     "local length error",
	SyndromeLocalOperation:  "local operation error",
	SyndromeLocalProtection: "local protection error",
	SyndromeFlushed:         "flushed",
	SyndromeBind:            "memory bind error",
	SyndromeBadResponse:     "bad response",
	SyndromeLocalAccess:     "local access error",
	SyndromeRemoteInvalid:   "invalid remote request",
	SyndromeRemoteAccess:    "remote access error",
	SyndromeRemoteOperation: "remote operation error",
	SyndromeRetryExceeded:   "too many retries",
	SyndromeRNRExceeded:     "receiver not ready",
	SyndromeRemoteAborted:   "aborted by the peer",
}

func (s CQESyndrome) String() string { return nameOf(syndromeNames, s, "syndrome") }

func nameOf[T ~uint8 | ~uint16](names map[T]string, v T, kind string) string {
	if name, ok := names[v]; ok {
		return name
	}
	return fmt.Sprintf("%s %#x", kind, uint16(v))
}

// EventType is the kind of an event, and its bit in an event queue's mask.
type EventType uint8

// The kinds of event.
const (
	EventCompletion   EventType = 0x00
	EventCQError      EventType = 0x04
	EventQueueFatal   EventType = 0x05
	EventPortChange   EventType = 0x09
	EventCommand      EventType = 0x0a
	EventPageRequest  EventType = 0x0b
	EventQueueInvalid EventType = 0x10
	EventQueueAccess  EventType = 0x11
	EventObjectChange EventType = 0x27
)
