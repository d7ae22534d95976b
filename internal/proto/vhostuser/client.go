package vhostuser

import (
	"fmt"
	"net"
	"time"
)

// callTimeout is how long a back end may take to answer.
const callTimeout = 10 * time.Second

// Client is a front end's side of a connection. It sends no request after one has
// failed, so a caller makes a series of them and then looks at Err.
type Client struct {
	Conn     *net.UnixConn
	Protocol Protocol // what Greet agreed on
	Err      error
}

// Greet claims the back end, agrees on those of the wanted protocol features that it
// has, and returns the features of its device.
func (c *Client) Greet(wanted Protocol) (features uint64) {
	c.Set(Message{Request: SetOwner})
	if features = c.Get(Message{Request: GetFeatures}); features&uint64(FeatureProtocol) != 0 {
		wanted &= Protocol(c.Get(Message{Request: GetProtocolFeatures}))
		c.Set(U64(SetProtocolFeatures, uint64(wanted)))
		c.Protocol = wanted
	}
	return features
}

// Get sends a request that is answered by a number.
func (c *Client) Get(request Message) (value uint64) {
	if c.Err != nil {
		return 0
	}
	_ = c.Conn.SetDeadline(time.Now().Add(callTimeout)) // Call fails if it is closed
	var reply Message
	if reply, c.Err = Call(c.Conn, request); c.Err == nil {
		if value, c.Err = Decode[uint64](reply); c.Err != nil {
			c.Err = fmt.Errorf("the reply to %v: %w", request.Request, c.Err)
		}
	}
	return value
}

// Set sends a request, and awaits its acknowledgement if the back end gives them.
func (c *Client) Set(request Message) {
	switch {
	case c.Err != nil:
	case c.Protocol&ProtocolReplyAck == 0:
		c.Err = Write(c.Conn, request)
	default:
		if request.Flags |= FlagNeedReply; c.Get(request) != 0 && c.Err == nil {
			c.Err = fmt.Errorf("it refused %v", request.Request)
		}
	}
}

// SetRing sends a request that gives one ring a number.
func (c *Client) SetRing(request Request, ring int, value uint32) {
	c.Set(New(request, VringState{Index: uint32(ring), Num: value}))
}

// SetStatus sets the device's status, if the back end keeps one.
func (c *Client) SetStatus(status uint8) {
	if c.Protocol&ProtocolStatus != 0 {
		c.Set(U64(SetStatus, uint64(status)))
	}
}
