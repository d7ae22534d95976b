//go:build amd64 || arm64

package sockets

import (
	"cmp"
	"net"
	"net/netip"
	"syscall"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
)

const acceptBacklog = 4096 // Linux's somaxconn

// TCPListener is a net.Listener that behaves as net.TCPListener does.
type TCPListener struct{ c *TCPConn }

func (s *Stack) listenTCP(network string, local netip.AddrPort) (*TCPListener, error) {
	c, err := s.openTCP(network, local.Addr())
	if err != nil {
		return nil, err
	}
	if !local.Addr().IsUnspecified() {
		s.adopt(local.Addr())
	}
	c.endpoint.SocketOptions().SetReuseAddress(true)
	c.endpoint.SocketOptions().SetV6Only(network == "tcp6")
	if err := c.listen(local); err != nil {
		c.end(err)
		return nil, err
	}
	return &TCPListener{c}, nil
}

func (c *TCPConn) listen(local netip.AddrPort) error {
	if err := c.endpoint.Bind(fullAddress(local)); err != nil {
		return errnoOf(err)
	}
	bound, _ := c.endpoint.GetLocalAddress() // TCP's never fails
	local = netip.AddrPortFrom(local.Addr(), bound.Port)
	c.local = net.TCPAddrFromAddrPort(local)
	if !c.stack.reserve(c, newBinding(c.network, local)) {
		return syscall.EADDRINUSE
	}
	return errnoOf(c.endpoint.Listen(acceptBacklog))
}

// reserve reports false if another listener is in the way. Unlike Linux, gVisor would let one on a
// single address take connections from one on all.
func (s *Stack) reserve(c *TCPConn, b binding) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.listeners {
		if b.overlaps(other) {
			return false
		}
	}
	s.listeners[c] = b
	return true
}

// Accept returns a [*TCPConn].
func (l *TCPListener) Accept() (net.Conn, error) {
	g := &l.c.reading
	g.Lock()
	defer g.Unlock()
	for ; ; g.wait() {
		if err := g.err(); err != nil {
			return nil, l.c.opError("accept", err)
		}
		var peer tcpip.FullAddress
		endpoint, events, err := l.c.endpoint.Accept(&peer)
		if wouldBlock(err) {
			continue
		} else if err != nil {
			return nil, l.c.opError("accept", cmp.Or(g.ended(), errnoOf(err)))
		}
		c := l.c.stack.newTCP(l.c.network, endpoint, events)
		c.established(peer)
		if err := l.c.stack.add(c); err != nil {
			return nil, l.c.opError("accept", err)
		}
		return c, nil
	}
}

// Addr returns a *net.TCPAddr.
func (l *TCPListener) Addr() net.Addr { return l.c.local }

// Close resets the connections that have not been accepted, and leaves the others.
func (l *TCPListener) Close() error { return l.c.Close() }

// SetDeadline sets the deadline of Accept.
func (l *TCPListener) SetDeadline(t time.Time) error { return l.c.SetReadDeadline(t) }
