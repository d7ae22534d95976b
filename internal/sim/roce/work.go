package roce

// Op is what a work request or a completion does.
type Op uint8

const (
	Send Op = iota
	Write
	Read
	CompareSwap
	FetchAdd
	MaskedCompareSwap
	MaskedFetchAdd
	// Local is a request that the model has done itself, such as a no-op. It
	// only completes, in its turn.
	Local
	// Received and Written complete a receive: by a send, or by a write with an immediate.
	Received
	Written
)

// fetches reports whether the answer carries data, which an acknowledgement cannot stand for.
func (op Op) fetches() bool { return op >= Read && op <= MaskedFetchAdd }

// Status is how a work request ended.
type Status uint8

const (
	Success Status = iota
	LocalLength
	LocalOperation
	LocalProtection
	Flushed
	BadResponse
	RemoteInvalid
	RemoteAccess
	RemoteOperation
	RetriesExceeded
	RNRRetriesExceeded
)

// Access is a use of memory, or a set of them. A local read needs no right.
type Access uint8

const (
	LocalRead Access = 0
	// The others have the values of verbs' access flags.
	LocalWrite   Access = 1
	RemoteWrite  Access = 2
	RemoteRead   Access = 4
	RemoteAtomic Access = 8
)

// Span is a piece of registered memory.
type Span struct {
	Addr     uint64
	Key, Len uint32
}

// Operands are those of an atomic. Value is swapped in or added. For
// MaskedFetchAdd, ValueMask marks the top bit of each field.
type Operands struct{ Value, Compare, ValueMask, CompareMask uint64 }

func (o Operands) apply(op opcode, old uint64) uint64 {
	switch op {
	case opFetchAdd, opMaskedFetchAdd:
		return (old&^o.ValueMask + o.Value&^o.ValueMask) ^ (old^o.Value)&o.ValueMask
	case opCompareSwap:
		o.ValueMask, o.CompareMask = 1<<64-1, 1<<64-1
	}
	if (old^o.Compare)&o.CompareMask != 0 {
		return old
	}
	return old&^o.ValueMask | o.Value&o.ValueMask
}

// Request is a decoded entry of a send queue.
type Request struct {
	Index uint32 // the model's; it comes back in the completion
	Op    Op
	// Status is set for an entry that the model could not decode. It fails in its turn.
	Status                      Status
	Signaled, Fenced, Solicited bool

	// The data is in Local, or else Inline. An atomic's old value goes to Local
	// in host byte order.
	Local  []Span
	Inline []byte

	HasImmediate bool
	Immediate    uint32
	Remote       Span // its Len is not used
	Operands     Operands

	// For a datagram.
	To       Address
	QP, QKey uint32
	Loopback bool // deliver it to this engine, whatever its address
}

// Receive is a decoded entry of a receive queue.
type Receive struct {
	Index uint32
	Local []Span
}

// Completion reports a request that was signaled or failed, or any receive.
type Completion struct {
	Index        uint32
	Op           Op
	Status       Status
	Len          uint32 // for a datagram, with the 40 bytes before it
	HasImmediate bool
	Immediate    uint32
	Solicited    bool
	// Of a received datagram.
	From Address
	QP   uint32
}

// Queues is a device model's side of one queue pair.
type Queues interface {
	// NextRequest and NextReceive take the oldest entry that is posted.
	NextRequest() (Request, bool)
	NextReceive() (Receive, bool)
	Complete(Completion)
	// Failed says that the queue pair is now in error, and whether a completion has said so.
	Failed(cause Status, reported bool)

	// Permits reports whether this queue pair may use all of a span in that way.
	Permits(Span, Access) bool
	// ReadMemory and WriteMemory copy len(p) bytes at a permitted span's start.
	// They report false if the memory is not there after all.
	ReadMemory(s Span, p []byte) bool
	WriteMemory(s Span, p []byte) bool
	// Modify atomically replaces the 64-bit number at a permitted span.
	Modify(s Span, change func(old uint64) uint64) (old uint64, ok bool)
}

func totalLen(spans []Span) (n uint64) {
	for _, s := range spans {
		n += uint64(s.Len)
	}
	return n
}

// transfer copies between p and the spans, from offset on in them. They must be long enough.
func transfer(q Queues, spans []Span, offset uint32, p []byte, access Access) bool {
	for _, s := range spans {
		if offset >= s.Len {
			offset -= s.Len
			continue
		}
		if len(p) == 0 {
			break
		}
		s = Span{Addr: s.Addr + uint64(offset), Key: s.Key, Len: min(s.Len-offset, uint32(len(p)))}
		move := q.ReadMemory
		if access&(LocalWrite|RemoteWrite) != 0 {
			move = q.WriteMemory
		}
		if !q.Permits(s, access) || !move(s, p[:s.Len]) {
			return false
		}
		p, offset = p[s.Len:], 0
	}
	return true
}
