//go:build amd64 || arm64

package sockets

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/netip"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

const keepAlive = 15 * time.Second // package net's

// TCPConn is a net.Conn that behaves as net.TCPConn does.
type TCPConn struct {
	conn
	endpoint           tcpip.Endpoint
	readable, writable waiter.Entry
	// These are fields so that a call allocates nothing. The gates guard them.
	into tcpip.SliceWriter
	from bytes.Reader
}

// newTCP does not add the socket to the stack.
func (s *Stack) newTCP(network string, endpoint tcpip.Endpoint, events *waiter.Queue) *TCPConn {
	const failed = waiter.EventErr | waiter.EventHUp
	c := &TCPConn{conn: s.newConn(network), endpoint: endpoint}
	c.readable = waiter.NewFunctionEntry(waiter.ReadableEvents|failed, func(waiter.EventMask) { c.reading.signal() })
	c.writable = waiter.NewFunctionEntry(waiter.WritableEvents|failed, func(waiter.EventMask) { c.writing.signal() })
	events.EventRegister(&c.readable)
	events.EventRegister(&c.writable)
	return c
}

func (s *Stack) openTCP(network string, like netip.Addr) (*TCPConn, error) {
	s.link.readMTU()
	events := new(waiter.Queue)
	endpoint, err := s.tcp.NewEndpoint(tcp.ProtocolNumber, protocolOf(like), events)
	if err != nil {
		return nil, errnoOf(err)
	}
	c := s.newTCP(network, endpoint, events)
	return c, s.add(c)
}

func (s *Stack) dialTCP(ctx context.Context, network string, source netip.Addr, remote netip.AddrPort) (*TCPConn, error) {
	c, err := s.openTCP(network, source)
	if err != nil {
		return nil, err
	}
	if err := c.connect(ctx, source, remote); err != nil {
		c.end(err)
		return nil, err
	}
	c.established(fullAddress(remote))
	return c, nil
}

func (c *TCPConn) connect(ctx context.Context, source netip.Addr, remote netip.AddrPort) error {
	c.stack.adopt(source)
	local, peer := fullAddress(netip.AddrPortFrom(source, 0)), fullAddress(remote)
	// A bound port serves one peer only, so bind only if TCP would choose another address.
	route, err := c.stack.tcp.FindRoute(nic, tcpip.Address{}, peer.Addr, protocolOf(source), false)
	if err == nil {
		defer route.Release()
	}
	if err != nil || route.LocalAddress() != local.Addr {
		if err := c.endpoint.Bind(local); err != nil {
			return cmp.Or(c.writing.ended(), errnoOf(err))
		}
	}
	err = c.endpoint.Connect(peer)
	if _, started := err.(*tcpip.ErrConnectStarted); !started {
		return cmp.Or(c.writing.ended(), errnoOf(err))
	}
	for c.writing.ended() == nil && c.endpoint.Readiness(waiter.WritableEvents)&waiter.WritableEvents == 0 {
		select {
		case <-c.writing.ready:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return cmp.Or(c.writing.ended(), errnoOf(c.endpoint.LastError()))
}

func (c *TCPConn) established(peer tcpip.FullAddress) {
	local, _ := c.endpoint.GetLocalAddress() // TCP's never fails
	c.local, c.remote = tcpAddr(local), tcpAddr(peer)
	_, _ = c.SetKeepAlivePeriod(keepAlive), c.SetKeepAlive(true) // if it has ended, its first call says so
}

func (c *TCPConn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	for ; ; c.reading.wait() {
		if err := c.reading.err(); err != nil || len(p) == 0 {
			return 0, c.opError("read", err)
		}
		c.into = p
		result, err := c.endpoint.Read(&c.into, tcpip.ReadOptions{})
		c.into = nil
		_, finished := err.(*tcpip.ErrClosedForReceive)
		switch {
		case err == nil:
			c.endpoint.ModerateRecvBuf(result.Count)
			return result.Count, nil
		case finished && c.reading.ended() == nil:
			return 0, io.EOF
		case !wouldBlock(err):
			return 0, c.opError("read", cmp.Or(c.reading.ended(), errnoOf(err)))
		}
	}
}

func (c *TCPConn) Write(p []byte) (written int, _ error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	defer c.from.Reset(nil)
	for {
		if err := c.writing.err(); err != nil {
			return written, c.opError("write", err)
		}
		c.from.Reset(p[written:])
		n, err := c.endpoint.Write(&c.from, tcpip.WriteOptions{Atomic: true})
		switch written += int(n); {
		case err != nil && !wouldBlock(err):
			return written, c.opError("write", cmp.Or(c.writing.ended(), errnoOf(err)))
		case written == len(p):
			return written, nil
		case err != nil:
			c.writing.wait()
		}
	}
}

// Close returns at once, and the stack goes on sending what was written.
func (c *TCPConn) Close() error { return c.closeError(c.end(net.ErrClosed)) }

func (c *TCPConn) end(cause error) bool {
	if !c.endGates(cause) {
		return false
	}
	c.endpoint.Close()
	c.stack.remove(c)
	return true
}

// do changes a socket that is open.
func (c *TCPConn) do(op string, change func() tcpip.Error) error {
	if err := c.reading.ended(); err != nil {
		return c.opError(op, err)
	}
	return c.opError(op, errnoOf(change()))
}

// CloseWrite tells the peer that nothing more will be written.
func (c *TCPConn) CloseWrite() error {
	return c.do("close", func() tcpip.Error { return c.endpoint.Shutdown(tcpip.ShutdownWrite) })
}

// SetNoDelay is that of net.TCPConn. The default is true.
func (c *TCPConn) SetNoDelay(noDelay bool) error {
	return c.do("set", func() tcpip.Error {
		c.endpoint.SocketOptions().SetDelayOption(!noDelay)
		return nil
	})
}

// SetKeepAlive is that of net.TCPConn. The default is true.
func (c *TCPConn) SetKeepAlive(on bool) error {
	return c.do("set", func() tcpip.Error {
		c.endpoint.SocketOptions().SetKeepAlive(on)
		return nil
	})
}

// SetKeepAlivePeriod sets the silence before the first probe, and between probes. The default is
// 15 seconds, and a period that is not positive restores it.
func (c *TCPConn) SetKeepAlivePeriod(d time.Duration) error {
	d = cmp.Or(max(d, 0), keepAlive)
	idle, interval := tcpip.KeepaliveIdleOption(d), tcpip.KeepaliveIntervalOption(d)
	return c.do("set", func() tcpip.Error { return cmp.Or(c.endpoint.SetSockOpt(&idle), c.endpoint.SetSockOpt(&interval)) })
}

func fullAddress(a netip.AddrPort) tcpip.FullAddress {
	if a.Addr().IsUnspecified() {
		return tcpip.FullAddress{Port: a.Port()}
	}
	return tcpip.FullAddress{NIC: nic, Addr: tcpip.AddrFromSlice(a.Addr().AsSlice()), Port: a.Port()}
}

func tcpAddr(a tcpip.FullAddress) *net.TCPAddr {
	ip, _ := netip.AddrFromSlice(a.Addr.AsSlice())
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip.Unmap(), a.Port))
}
