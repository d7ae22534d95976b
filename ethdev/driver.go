package ethdev

import (
	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Backend is the control side of a driver. The Port calls its methods, and those
// of the optional interfaces, one at a time, while its queues may be running.
//
// A Backend may also be an [MTUSetter], [MACSetter], [FilterSetter], [LinkSetter],
// [RSSSetter], [DropCounter], [CounterReader] or [Restarter].
type Backend interface {
	// Info is read at opening, after a setter and after [Setup.Changed].
	Info() Info
	// Link is read whenever a program asks. Neither may change the device.
	Link() Link
	// Receiver and Sender are called once for each queue, when the port opens or starts again.
	Receiver(queue int) Receiver
	Sender(queue int) Sender
	// Stop ends what the world can see: it stops DMA and goroutines, and lets
	// go of peers and names. A queue may still be inside its last burst, so
	// whatever the queues use must stay valid.
	Stop() error
	// Close follows Stop, once no queue is leased. It frees all that is left,
	// including buffers in rings.
	Close() error
}

// Receiver is a driver's receive queue. One goroutine at a time calls it. It
// may also be a [Waker] or a [Releaser].
type Receiver interface {
	// Receive stores packets, with their Port set, in a prefix of bufs, which
	// is not empty. It returns their number and total length, and never blocks.
	Receive(q *Queue, bufs []mbuf.Buf) (n, bytes int)
}

// Sender is a driver's transmit queue. One goroutine at a time calls it. It may
// also be a [PlainSender], a [Releaser] or a [SentCounter].
type Sender interface {
	// Send takes a prefix of bufs and returns its length, without blocking. What
	// it takes must leave without any further call, or go to [Queue.Discard].
	//
	// The packets are within the MTU and need only the device's Offloads. They
	// may be of any pool, chained (with empty segments) or read-only. An empty
	// burst is a chance to free buffers that the device has finished with.
	//
	// A Sender with several outputs may reorder different flows, to put what it does
	// not take last, unless [Queue.Captured].
	Send(q *Queue, bufs []mbuf.Buf) int
}

// PlainSender is a Sender that can check packets as it reads them, which saves the
// Port a pass over the burst.
type PlainSender interface {
	// SendPlain gets bursts that are not empty, and that nobody has checked. It may
	// take a whole one, as Send would, and return its total length, if no packet needs
	// an offload, lacks an Ethernet header or exceeds [Queue.MaxFrame]. Otherwise it
	// takes nothing and returns 0, and the burst goes to Send.
	SendPlain(q *Queue, bufs []mbuf.Buf) (bytes int)
}

// SentCounter is a Sender that learns only after Send whether a packet has left.
// The Port reports its count in place of what Send took, so that a packet that
// is lost later never counts as sent. Such a loss goes to [Queue.Count].
type SentCounter interface {
	// Sent returns the totals that are known to have left. They never fall, and
	// must come right without another Send. It is called from any goroutine, one at
	// a time, while the queue may be running, until just before [Backend.Close].
	Sent() (packets, bytes uint64)
}

// UnsentCounter is a SentCounter whose ring may still hold packets when the device goes.
type UnsentCounter interface {
	// Unsent follows the last call of Sent. It returns how many packets have been counted
	// neither as sent nor as lost, and the Port counts them as [TxLinkDown].
	Unsent() int
}

// Releaser is a Receiver or Sender with work to do, such as flushing a file,
// when its lease ends. The queue may be leased again afterwards.
type Releaser interface {
	Release(q *Queue)
}

// Waker is a Receiver that can be slept on.
type Waker interface {
	// Arm asks to be woken by arriving packets, and then reports whether some
	// are already there. If not, fd becomes readable when one comes; -1 means
	// that there is nothing to wait on for now. The descriptor must stay open
	// until Disarm. Arm may be called again before that.
	Arm(q *Queue) (fd int, ready bool)
	// Disarm ends the request and makes fd unreadable again.
	Disarm(q *Queue)
}

// MTUSetter is a Backend whose MTU can change. The Port has checked the range.
type MTUSetter interface {
	SetMTU(mtu int) error
}

// MACSetter is a Backend whose address can change.
type MACSetter interface {
	SetMAC(mac packet.MAC) error
}

// FilterSetter is a Backend that can filter frames. It opens with a filter of only
// AllMulticast, and keeps its filter when its address changes.
type FilterSetter interface {
	// SetFilter has the device pass at least the frames that f passes, and reports whether
	// it passes no others. If it does, the Port removes them. The lists are checked, sorted
	// and the device's to keep, and VLANs includes 0 unless it is empty. After an error,
	// the Port sets the old filter again.
	SetFilter(f Filter) (exact bool, err error)
}

// PromiscuousSetter is a simpler [FilterSetter], for a device that is either promiscuous
// or passes at least its own address and all multicast. It is never taken to be exact.
type PromiscuousSetter interface {
	SetPromiscuous(on bool) error
}

// LinkSetter is a Backend that can show its peer a link that is down. If the error
// wraps [errors.ErrUnsupported], the Port only stops the traffic.
type LinkSetter interface {
	SetLinkUp(up bool) error
}

// CounterReader is a Backend with counters of its own.
type CounterReader interface {
	// Counters returns the readings by names such as "rx_crc_errors", leaving out any that
	// cannot be read. They may start from any value, and one that falls has restarted at 0.
	Counters() map[string]uint64
}

// Restarter is a Backend that would lose something by being closed and opened again, as a
// file's reader would lose its place. Any other is restarted in that way, through the
// function that was given to [NewPort].
type Restarter interface {
	// Restart changes the queues, while none is leased. The pool may be another too. The
	// Port then calls Receiver and Sender, whose [SentCounter] starts at 0. After a
	// failure, Restart, or Stop and Close, must still work.
	Restart(Setup) error
}

// RSSSetter is a Backend with receive-side scaling.
type RSSSetter interface {
	// RSS returns the settings in force, in slices that nobody changes.
	RSS() RSS
	// SetRSS gets settings that are complete, checked and the device's to keep.
	SetRSS(RSS) error
}

// DropCounter is a Backend that loses packets where its queues cannot see it.
type DropCounter interface {
	// Drops returns the totals since the device was opened.
	Drops() map[DropReason]uint64
}

// Setup is what a driver needs to open a device.
type Setup struct {
	// Config has been checked. RxQueues and TxQueues are filled in, and Queues
	// is the larger. The Port applies MTU, MAC, RSS and Filter once the device is open.
	Config
	Name string         // of the port
	Port uint16         // its number, for received packets
	Log  zerolog.Logger // labelled with the driver and the port
	// Changed tells the Port that the device's Info or Link may have changed by
	// itself. The Port soon reads both again and logs the difference. Any goroutine
	// may call it, with any lock held; it does not block.
	Changed func()
}
