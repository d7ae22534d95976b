// Package vhostuser speaks the vhost-user protocol, by which a front end (QEMU,
// or a virtio driver in a process) hands its memory and rings to a back end over
// a Unix socket. Sources: docs/interop/vhost-user.rst of QEMU, and DPDK's
// lib/vhost/vhost_user.h.
//
// [Message], [Read], [Write] and [Call] serve either side. [Server] is a back
// end without a data path: it tells a [Handler] which rings to serve.
package vhostuser

import (
	"fmt"

	"github.com/gopmd/gopmd/internal/abi/virtio"
)

// Feature bits that vhost adds to virtio's.
const (
	FeatureLogAll   virtio.Features = 1 << 26 // VHOST_F_LOG_ALL
	FeatureProtocol virtio.Features = 1 << 30 // VHOST_USER_F_PROTOCOL_FEATURES
)

// Protocol is a set of protocol features (VHOST_USER_PROTOCOL_F_*).
type Protocol uint64

// Protocol features.
const (
	ProtocolMultiQueue Protocol = 1 << 0
	ProtocolLog        Protocol = 1 << 1
	ProtocolReplyAck   Protocol = 1 << 3
	ProtocolMTU        Protocol = 1 << 4
	ProtocolStatus     Protocol = 1 << 16
	// ProtocolHostNotifier is HOST_NOTIFIER, and what it needs: BACKEND_REQ and BACKEND_SEND_FD.
	ProtocolHostNotifier Protocol = 1<<11 | 1<<10 | 1<<5
)

// Request is the type of a message, and of its reply.
type Request uint32

// Requests, with the payload of each. That of a "get" is its reply's.
const (
	GetFeatures         Request = 1 // U64
	SetFeatures         Request = 2 // U64
	SetOwner            Request = 3
	ResetOwner          Request = 4
	SetMemTable         Request = 5  // MemTable, and a descriptor for each region
	SetLogBase          Request = 6  // LogArea, and a descriptor
	SetLogFD            Request = 7  // a descriptor
	SetVringNum         Request = 8  // VringState
	SetVringAddr        Request = 9  // VringAddr
	SetVringBase        Request = 10 // VringState
	GetVringBase        Request = 11 // VringState, both ways
	SetVringKick        Request = 12 // see VringFile
	SetVringCall        Request = 13 // see VringFile
	SetVringErr         Request = 14 // see VringFile
	GetProtocolFeatures Request = 15 // U64
	SetProtocolFeatures Request = 16 // U64
	GetQueueNum         Request = 17 // U64
	SetVringEnable      Request = 18 // VringState
	SetMTU              Request = 20 // U64
	SetBackendReqFD     Request = 21 // a socket for the back end's own requests
	SetStatus           Request = 39 // U64
	GetStatus           Request = 40 // U64
)

var requestNames = map[Request]string{
	GetFeatures: "GET_FEATURES", SetFeatures: "SET_FEATURES", SetOwner: "SET_OWNER", ResetOwner: "RESET_OWNER",
	SetMemTable: "SET_MEM_TABLE", SetLogBase: "SET_LOG_BASE", SetLogFD: "SET_LOG_FD",
	SetVringNum: "SET_VRING_NUM", SetVringAddr: "SET_VRING_ADDR", SetVringBase: "SET_VRING_BASE", GetVringBase: "GET_VRING_BASE",
	SetVringKick: "SET_VRING_KICK", SetVringCall: "SET_VRING_CALL", SetVringErr: "SET_VRING_ERR",
	GetProtocolFeatures: "GET_PROTOCOL_FEATURES", SetProtocolFeatures: "SET_PROTOCOL_FEATURES", GetQueueNum: "GET_QUEUE_NUM",
	SetVringEnable: "SET_VRING_ENABLE", SetMTU: "NET_SET_MTU", SetBackendReqFD: "SET_BACKEND_REQ_FD",
	SetStatus: "SET_STATUS", GetStatus: "GET_STATUS",
}

// String returns the request's name in the specification.
func (r Request) String() string {
	if name, known := requestNames[r]; known {
		return name
	}
	return fmt.Sprint("request ", uint32(r))
}

// Limits of the protocol.
const (
	MaxRegions = 8   // in a memory table
	MaxRings   = 256 // an index has eight bits
)

// VringState is struct vhost_vring_state.
type VringState struct{ Index, Num uint32 }

// VringAddr is struct vhost_vring_addr. Its areas are given in the front end's
// own address space; see [MemRegion].
type VringAddr struct {
	Index, Flags      uint32
	Desc, Used, Avail uint64
	Log               uint64 // the guest address of Used
}

// VringLog in a VringAddr's Flags asks that writes to the used ring be logged.
const VringLog = 1

// MemRegion is a piece of the front end's memory.
type MemRegion struct {
	GuestAddr uint64 // as descriptors give it
	Size      uint64
	UserAddr  uint64 // as a VringAddr gives it
	Offset    uint64 // in its file
}

// LogArea is where in its file the dirty-page bitmap lies.
type LogArea struct{ Size, Offset uint64 }
