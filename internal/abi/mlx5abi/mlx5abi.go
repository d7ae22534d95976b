// Package mlx5abi is the part of the uverbs ABI that is private to Linux's
// mlx5_ib, from mlx5-abi.h and mlx5_user_ioctl_cmds.h.
package mlx5abi

import "github.com/gopmd/gopmd/internal/sys/uverbs"

// Version is the driver's ABI version.
const Version = 1

// Methods.
const (
	QueryPort uverbs.Method = 0x0000_1000 // from Linux 5.14

	General   uverbs.Method = 0x1000_1000
	QueryEQN  uverbs.Method = 0x1000_1002
	Subscribe uverbs.Method = 0x1000_1003

	CreateObject  uverbs.Method = 0x1001_1000
	DestroyObject uverbs.Method = 0x1001_1001
	ModifyObject  uverbs.Method = 0x1001_1002
	QueryObject   uverbs.Method = 0x1001_1003

	RegUmem        uverbs.Method = 0x1002_1000
	DeregUmem      uverbs.Method = 0x1002_1001
	CreateMatcher  uverbs.Method = 0x1003_1000
	DestroyMatcher uverbs.Method = 0x1003_1001
	AllocEventFD   uverbs.Method = 0x1005_1000
	AllocVAR       uverbs.Method = 0x1006_1000
	DestroyVAR     uverbs.Method = 0x1006_1001
	AllocUAR       uverbs.Method = 0x1008_1000
	DestroyUAR     uverbs.Method = 0x1008_1001
	CreateFlow     uverbs.Method = 0x0009_1000
	DestroyFlow    uverbs.Method = 0x0009_1001
)

// Attributes.
const (
	// Self is the object that a method makes, uses or destroys.
	Self uverbs.AttrID = 0x1000

	GeneralIn  uverbs.AttrID = 0x1000
	GeneralOut uverbs.AttrID = 0x1001
	ObjectIn   uverbs.AttrID = 0x1001
	ObjectOut  uverbs.AttrID = 0x1002

	PortNumber uverbs.AttrID = 0x1000
	PortResult uverbs.AttrID = 0x1001

	EQNVector uverbs.AttrID = 0x1000
	EQNNumber uverbs.AttrID = 0x1001

	EventFDFlags     uverbs.AttrID = 0x1001
	SubscribeChannel uverbs.AttrID = 0x1000
	SubscribeObject  uverbs.AttrID = 0x1001
	SubscribeTypes   uverbs.AttrID = 0x1002
	SubscribeEventfd uverbs.AttrID = 0x1003

	UmemAddress   uverbs.AttrID = 0x1001
	UmemLength    uverbs.AttrID = 0x1002
	UmemAccess    uverbs.AttrID = 0x1003
	UmemID        uverbs.AttrID = 0x1004
	UmemPageSizes uverbs.AttrID = 0x1005

	MatcherMask     uverbs.AttrID = 0x1001
	MatcherType     uverbs.AttrID = 0x1002
	MatcherCriteria uverbs.AttrID = 0x1003
	MatcherTable    uverbs.AttrID = 0x1005
	FlowValue       uverbs.AttrID = 0x1001
	FlowDest        uverbs.AttrID = 0x1003
	FlowMatcher     uverbs.AttrID = 0x1004
	FlowFlags       uverbs.AttrID = 0x1009

	VAROffset uverbs.AttrID = 0x1001
	VARLength uverbs.AttrID = 0x1002
	VARPage   uverbs.AttrID = 0x1003

	UARType   uverbs.AttrID = 0x1001
	UAROffset uverbs.AttrID = 0x1002
	UARLength uverbs.AttrID = 0x1003
	UARPage   uverbs.AttrID = 0x1004
)

// Values of attributes and fields.
const (
	ContextDevX      = 1 << 0 // ContextRequest.Flags
	Lib4KUAR         = 1 << 0 // ContextRequest.LibCaps
	LibDynamicUAR    = 1 << 1
	HasDumpFillMkey  = 1 << 1 // ContextResponse.Mask
	CoreClockPage    = 5 << 8 // to map, in pages
	EventOmitData    = 1 << 0 // EventFDFlags
	FlowNormal       = 0      // MatcherType, whose data is a 16-bit priority
	UARWriteCombined = 0      // UARType
	UARUncached      = 1
	PortHasVport     = 1 << 0 // PortInfo.Flags
	PortHasRegC0     = 1 << 4
	PortHasOwner     = 1 << 5
	TableReceive     = 0 // MatcherTable
	TableFDB         = 2
	FlowToKernel     = 1 << 0 // FlowFlags
)

// ContextRequest is mlx5_ib_alloc_ucontext_req_v2.
type ContextRequest struct {
	Registers     uint32 // at least 1, even if UARs are allocated later
	_             uint32
	Flags         uint32
	_             uint32
	MaxCQEVersion uint8
	_             [7]byte
	LibCaps       uint64
}

// ContextResponse is mlx5_ib_alloc_ucontext_resp.
type ContextResponse struct {
	_            [36]byte
	Mask         uint32
	_            [28]byte
	DumpFillMkey uint32
}

// PortInfo is mlx5_ib_uapi_query_port.
type PortInfo struct {
	Flags            uint64
	Vport            uint16
	_                uint16
	Owner            uint16 // the vhca_id of its e-switch
	_                [18]byte
	RegC0, RegC0Mask uint32
}
