package main

import (
	"time"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

// How long a silent connection is remembered.
const (
	briefTimeout = 30 * time.Second // TCP that is opening or closed
	udpTimeout   = 2 * time.Minute
	tcpTimeout   = 3 * time.Hour // outlasts Linux's keep-alive time
)

// connection is stored under the key of the client's packets to the service.
type connection struct {
	replies table.FlowKey // from the back end to the client
	timeout time.Duration
	macs    [2]packet.MAC      // of the next hop on each side
	flags   [2]packet.TCPFlags // all that each side has sent
}

// track notes a TCP segment from one side, and returns the timeout that now applies.
func (c *connection) track(side int, flags packet.TCPFlags) time.Duration {
	c.flags[side] |= flags
	// A flood of SYNs is never acknowledged by its sender. A reset counts only
	// while it is the last word, since the host may have rejected it.
	both := c.flags[front] & c.flags[back]
	if both&packet.TCPAck == 0 || both&packet.TCPFin != 0 || flags&packet.TCPRst != 0 {
		return briefTimeout
	}
	return tcpTimeout
}

// reopenedBy reports whether a client's segment starts over on the same ports.
func (c *connection) reopenedBy(flags packet.TCPFlags) bool {
	return flags&(packet.TCPSyn|packet.TCPAck) == packet.TCPSyn && c.timeout == briefTimeout
}
