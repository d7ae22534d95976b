package rdma

import (
	"io"

	"github.com/rs/zerolog"
)

// Backend is a driver's device. Its methods and those of what it makes are called
// one at a time, but for Poll, PostSend and PostReceive: each of those excludes only
// the other calls that concern the same completion queue. Arguments are checked
// and have their defaults, and nothing is closed while something else uses it.
//
// This interface and those of what it makes never gain methods: what is added
// later is an optional interface, announced in [Capabilities].
type Backend interface {
	// Capabilities is called once.
	Capabilities() Capabilities
	Port() (Port, error)
	NewPD() (PDBackend, error)
	// NewCQ makes room for at least Depth completions, a power of two.
	NewCQ(CQConfig) (CQBackend, error)
	io.Closer
}

// PDBackend is a driver's protection domain.
type PDBackend interface {
	// Register gets memory that will not move. Requests name it by virtual address.
	Register(memory []byte, config MRConfig) (lkey, rkey uint32, mr io.Closer, err error)
	// NewAH gets LoopbackOn or LoopbackOff. Its result is [AH.Backend].
	NewAH(AHConfig) (io.Closer, error)
	// NewQP makes a queue pair that accepts receives. Each queue must hold its depth,
	// a power of two, of the largest requests that the configuration allows.
	NewQP(config QPConfig, send, receive CQBackend) (QPBackend, error)
	io.Closer
}

// CQBackend is a driver's completion queue.
type CQBackend interface {
	// Poll fills the start of completions and returns how many. For a receive, Op
	// is one of the OpReceive values, whatever the status. For a send, Op is any other,
	// Len does not matter, and ID is how many sends the queue pair was given before
	// that one, modulo SendDepth or a multiple of it.
	Poll(completions []Completion) int
	io.Closer
}

// QPBackend is a driver's queue pair. It is given only valid requests that it has
// room for, and need not remember them.
type QPBackend interface {
	Number() uint32
	// Start makes it ready to send. The two ends have the same MTU. A UD queue pair
	// has no peer.
	Start(local, peer Endpoint) error
	// PostSend gets a masked atomic only if those are [Native], and its masks matter.
	// The old value must be in host order by the time Poll reports an atomic.
	PostSend([]Send) error
	PostReceive([]Receive)
	// Flush enters the error state, in which every unfinished request completes.
	// Nothing is posted afterwards.
	Flush() error
	io.Closer
}

// Setup is what a driver needs to open a device.
type Setup struct {
	Config
	Name string         // of the device
	Log  zerolog.Logger // labelled with the driver and the device
}
