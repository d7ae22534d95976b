package uverbs

// CoreABI is the version of the commands that all drivers share.
const CoreABI = 6

// Ioctl is _IOWR(0x1b, 1, struct ib_uverbs_ioctl_hdr). Architectures number the
// directions differently, but both together are the top two bits on all.
const Ioctl = 3<<30 | headerSize<<16 | 0x1b<<8 | 1

// DriverID names a kernel driver, which refuses calls that carry another's.
type DriverID uint32

// Method is an object type in the upper half and one of its methods in the lower.
type Method uint32

// The core methods, from ib_user_ioctl_cmds.h.
const (
	MethodInvokeWrite     Method = 0x0000_0000
	MethodGetContext      Method = 0x0000_0003
	MethodQueryGID        Method = 0x0000_0006
	MethodAllocAsyncEvent Method = 0x0010_0000
)

// AttrID names an attribute of a method.
type AttrID uint16

// Their attributes.
const (
	AttrCoreIn    AttrID = 0
	AttrCoreOut   AttrID = 1
	AttrWriteCmd  AttrID = 2
	AttrDriverIn  AttrID = 0x1000
	AttrDriverOut AttrID = 0x1001

	AttrContextVectors AttrID = 0

	AttrGIDPort  AttrID = 0
	AttrGIDIndex AttrID = 1
	AttrGIDFlags AttrID = 2
	AttrGIDEntry AttrID = 3

	AttrAsyncEventFD AttrID = 0
)

// Command is a command of ib_user_verbs.h, which MethodInvokeWrite carries.
type Command uint32

// The commands.
const (
	CmdQueryDevice Command = 1
	CmdQueryPort   Command = 2
	CmdAllocPD     Command = 3
	CmdDeallocPD   Command = 4
	CmdCreateAH    Command = 5
	CmdDestroyAH   Command = 8
	CmdRegMR       Command = 9
	CmdDeregMR     Command = 13
	CmdCreateCQ    Command = 18
	CmdDestroyCQ   Command = 20
	CmdCreateQP    Command = 24
	CmdModifyQP    Command = 26
	CmdDestroyQP   Command = 27
	CmdPostSend    Command = 28
	// CmdModifyQPEx is the form that can return driver data.
	CmdModifyQPEx Command = 1<<31 | CmdModifyQP
)

// Access is what a device may do with registered memory, besides reading it.
type Access uint32

// From enum ib_uverbs_access_flags.
const (
	AccessLocalWrite      Access = 1 << 0
	AccessRemoteWrite     Access = 1 << 1
	AccessRemoteRead      Access = 1 << 2
	AccessRemoteAtomic    Access = 1 << 3
	AccessRelaxedOrdering Access = 1 << 20
)

// QPType is a queue pair's transport.
type QPType uint8

// From enum ib_uverbs_qp_type.
const (
	QPTypeRC QPType = 2
	QPTypeUD QPType = 4
)

// QPState is a queue pair's state.
type QPState uint8

// The states, as verbs.h numbers them.
const (
	QPReset QPState = 0
	QPInit  QPState = 1
	QPRTR   QPState = 2
	QPRTS   QPState = 3
	QPError QPState = 6
)

// QPMask says which fields of a [ModifyQP] count.
type QPMask uint32

// From verbs.h's enum ibv_qp_attr_mask.
const (
	MaskState           QPMask = 1 << 0
	MaskAccess          QPMask = 1 << 3
	MaskPKeyIndex       QPMask = 1 << 4
	MaskPort            QPMask = 1 << 5
	MaskQKey            QPMask = 1 << 6
	MaskDest            QPMask = 1 << 7
	MaskPathMTU         QPMask = 1 << 8
	MaskTimeout         QPMask = 1 << 9
	MaskRetryCount      QPMask = 1 << 10
	MaskRNRRetry        QPMask = 1 << 11
	MaskRecvPSN         QPMask = 1 << 12
	MaskMaxRdAtomic     QPMask = 1 << 13
	MaskMinRNRTimer     QPMask = 1 << 15
	MaskSendPSN         QPMask = 1 << 16
	MaskMaxDestRdAtomic QPMask = 1 << 17
	MaskDestQPN         QPMask = 1 << 20
)

// MTU is a path's MTU as InfiniBand encodes it: 1 is 256 bytes and 5 is 4096.
type MTU uint8

// Bytes returns the payload of a full packet.
func (m MTU) Bytes() int { return 128 << m }

// Values of PortAttr.State, PortAttr.LinkLayer and GIDEntry.Type.
const (
	PortActive        = 4
	LinkLayerEthernet = 2
	GIDTypeRoCEv2     = 2
)

// EventType is the kind of an [AsyncEvent].
type EventType uint32

// From verbs.h's enum ibv_event_type.
const (
	EventCQError        EventType = 0
	EventQPFatal        EventType = 1
	EventQPRequestError EventType = 2
	EventQPAccessError  EventType = 3
	EventDeviceFatal    EventType = 8
	EventPortActive     EventType = 9
	EventPortError      EventType = 10
	EventGIDChange      EventType = 18
)
