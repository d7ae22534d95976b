package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

const (
	defaultDepth   = 128
	maxDepth       = 1 << 15
	defaultTimeout = 4096 << 14 * time.Nanosecond
	maxRetries     = 7
	max24          = 1<<24 - 1 // queue pair and sequence numbers have 24 bits
)

// Transport is the kind of a queue pair.
type Transport uint8

// The transports.
const (
	RC Transport = iota // a reliable connection to one peer
	UD                  // unreliable datagrams of up to one MTU, to and from anyone
)

// QPConfig describes a queue pair. Only SendCQ is required.
type QPConfig struct {
	Transport Transport
	// Where requests complete. ReceiveCQ defaults to SendCQ.
	SendCQ, ReceiveCQ *CQ
	// How many requests can be unfinished: 128 by default, rounded up to a power of two.
	SendDepth, ReceiveDepth int
	// The most SGEs in a request; 1 by default.
	SendSGEs, ReceiveSGEs int
	// Inline is the most bytes of [Send.Inline].
	Inline int

	// QKey is what a datagram must carry to be received. It has 31 bits.
	QKey uint32

	// The rest is for RC.
	Route Route
	// Timeout is the wait for an acknowledgement, after which a packet is sent again
	// up to six times. It is 67 ms by default, and is rounded up to 4096 ns times
	// a power of two.
	Timeout time.Duration
	// RNRRetries is how often a message is sent again while the peer has no receive
	// posted: 1 to 6 times, or by default 7, which is without end.
	RNRRetries int

	_ [0]func() // not comparable, so that it can gain a list
}

func (c *QPConfig) settle(d *Device) error {
	limits := d.capabilities
	c.ReceiveCQ = cmp.Or(c.ReceiveCQ, c.SendCQ)
	c.SendSGEs, c.ReceiveSGEs = cmp.Or(c.SendSGEs, 1), cmp.Or(c.ReceiveSGEs, 1)
	c.Timeout, c.RNRRetries = cmp.Or(c.Timeout, defaultTimeout), cmp.Or(c.RNRRetries, maxRetries)
	switch {
	case c.Transport > UD:
		return fmt.Errorf("a Transport of %d: choose RC or UD", c.Transport)
	case c.Transport == UD && !limits.UD:
		return errNoUD
	case c.SendCQ == nil || c.SendCQ.device != d || c.ReceiveCQ.device != d:
		return errors.New("a queue pair needs a SendCQ, and its completion queues must be on its own device")
	case c.SendCQ.release == nil || c.ReceiveCQ.release == nil:
		return closedError("completion queue")
	case c.QKey>>31 != 0:
		return fmt.Errorf("a QKey of %#x: those with the top bit set are reserved", c.QKey)
	case c.Timeout < 0 || c.Timeout > time.Hour:
		return fmt.Errorf("a Timeout of %v: choose up to an hour", c.Timeout)
	}
	err := errors.Join(
		settleDepth("SendDepth", &c.SendDepth, defaultDepth, limits.MaxDepth),
		settleDepth("ReceiveDepth", &c.ReceiveDepth, defaultDepth, limits.MaxDepth),
		inRange("SendSGEs", c.SendSGEs, 1, limits.MaxSGEs), inRange("ReceiveSGEs", c.ReceiveSGEs, 1, limits.MaxSGEs),
		inRange("size for Inline", c.Inline, 0, limits.MaxInline), inRange("RNRRetries", c.RNRRetries, 1, maxRetries),
		c.Route.settle())
	if err != nil {
		return err
	}
	needed := map[*CQ]int{c.SendCQ: c.SendDepth}
	needed[c.ReceiveCQ] += c.ReceiveDepth
	for cq, more := range needed {
		if cq.promised+more > cq.depth {
			return fmt.Errorf("a completion queue of depth %d could overflow: give it %d, the sum of its queues' depths", cq.depth, cq.promised+more)
		}
	}
	return nil
}
