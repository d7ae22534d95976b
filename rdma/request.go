package rdma

// Op is what a request does.
type Op uint8

// What can be sent. A UD queue pair sends only the first two.
const (
	OpSend Op = iota
	OpSendImm
	OpWrite
	OpWriteImm // also takes one of the peer's receives, to deliver Imm
	OpRead
	OpFetchAdd
	OpCompareSwap
	OpMaskedFetchAdd
	OpMaskedCompareSwap
)

// What a receive was used for. These are only in completions.
const (
	OpReceive Op = 128 + iota
	OpReceiveImm
	OpReceiveWriteImm
)

// IsReceive reports whether the operation is of a receive queue.
func (o Op) IsReceive() bool { return o >= OpReceive }

// String returns words such as "compare-swap".
func (o Op) String() string {
	if OpReceive <= o && o <= OpReceiveWriteImm {
		return nameOf(o-OpReceive, "receive", "receive with immediate", "receive of a write with immediate")
	}
	return nameOf(o, "send", "send with immediate", "write", "write with immediate", "read", "fetch-add", "compare-swap",
		"masked fetch-add", "masked compare-swap")
}

// Flags change how a request runs.
type Flags uint16

// The flags.
const (
	// Unsignaled asks for no completion, unless the request fails. Its place in the
	// queue is free only once a later request completes.
	Unsignaled Flags = 1 << iota
	// Fence waits for earlier reads and atomics to finish.
	Fence
	// Solicited wakes a peer that sleeps until such a message.
	Solicited
)

// Send is a request for a send queue. The slices may be reused once it is posted.
type Send struct {
	ID    uint64 // comes back in the completion
	Op    Op
	Flags Flags
	Imm   uint32 // for OpSendImm and OpWriteImm; big-endian on the wire
	// SGEs is the data to send or write, the room for a read, or the 8 aligned
	// bytes that get an atomic's old value, in host order.
	SGEs []SGE
	// Inline replaces SGEs in a send or a write. It is copied while posting, and
	// need not be registered.
	Inline []byte
	Remote Remote // for a write, a read or an atomic
	Dest   Dest   // for a datagram
	Atomic Atomic
}

// Dest is where a datagram goes.
type Dest struct {
	AH        *AH
	QPN, QKey uint32 // the peer's
}

// Receive is a request for a receive queue: room for one message.
type Receive struct {
	ID   uint64 // comes back in the completion
	SGEs []SGE  // the slice may be reused once posted
}

// Completion is the outcome of a request. Unless Status is OK, only ID, QPN, and
// [Op.IsReceive] are meaningful.
type Completion struct {
	ID     uint64
	QPN    uint32 // the number of the queue pair it was posted to
	Len    uint32 // bytes moved
	Imm    uint32 // for OpReceiveImm and OpReceiveWriteImm
	SrcQPN uint32 // a datagram's sender
	Op     Op
	Status Status
}

// Status is how a request ended.
type Status uint8

// The statuses. Any but OK fails the queue pair.
const (
	OK              Status = iota
	Flushed                // not finished, as the queue pair had failed
	LocalLength            // the message did not fit the receive
	LocalProtection        // an SGE is outside its region, or the region lacks a right
	RemoteInvalid          // the peer refused it, as too long or misaligned
	RemoteAccess           // Remote is outside its region, or the region lacks a right
	RemoteOperation        // the peer could not carry it out
	RetryExceeded          // the peer does not answer
	RNRExceeded            // the peer has no receive posted
	DeviceError            // anything else
)

// String returns words such as "remote access error".
func (s Status) String() string {
	return nameOf(s, "ok", "flushed", "local length error", "local protection error", "invalid request", "remote access error",
		"remote operation error", "the peer does not answer", "the peer has no receive posted", "device error")
}
