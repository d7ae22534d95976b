//go:build amd64 || arm64

package sockets

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
)

// conn is what TCP's and UDP's sockets have in common.
type conn struct {
	stack            *Stack
	network          string
	local, remote    net.Addr
	reading, writing gate
}

func (s *Stack) newConn(network string) conn {
	return conn{stack: s, network: network, reading: newGate(), writing: newGate()}
}

// LocalAddr returns a *net.TCPAddr or a *net.UDPAddr.
func (c *conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr is like LocalAddr. It is nil for a UDP socket that was not dialled.
func (c *conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline is that of net.Conn.
func (c *conn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline is that of net.Conn.
func (c *conn) SetReadDeadline(t time.Time) error { return c.opError("set", c.reading.setDeadline(t)) }

// SetWriteDeadline is that of net.Conn.
func (c *conn) SetWriteDeadline(t time.Time) error { return c.opError("set", c.writing.setDeadline(t)) }

func (c *conn) endGates(cause error) bool { return c.reading.end(cause) && c.writing.end(cause) }

// closeError is the result of Close, given that of ending the socket.
func (c *conn) closeError(wasOpen bool) error {
	if wasOpen {
		return nil
	}
	return c.opError("close", net.ErrClosed)
}

func (c *conn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	if c.remote == nil {
		return newOpError(op, c.network, nil, c.local, err)
	}
	return newOpError(op, c.network, c.local, c.remote, err)
}

func newOpError(op, network string, source, addr net.Addr, err error) error {
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // only a bare one lacks its call
		err = os.NewSyscallError(cmp.Or(map[string]string{"dial": "connect", "listen": "bind"}[op], op), errno)
	}
	return &net.OpError{Op: op, Net: network, Source: source, Addr: addr, Err: err}
}

func wouldBlock(err tcpip.Error) bool {
	_, blocks := err.(*tcpip.ErrWouldBlock)
	return blocks
}

// errnoOf returns what Linux would have.
func errnoOf(err tcpip.Error) error {
	switch err.(type) {
	case nil:
		return nil
	case *tcpip.ErrConnectionRefused:
		return syscall.ECONNREFUSED
	case *tcpip.ErrConnectionReset:
		return syscall.ECONNRESET
	case *tcpip.ErrConnectionAborted, *tcpip.ErrAborted:
		return syscall.ECONNABORTED
	case *tcpip.ErrClosedForSend:
		return syscall.EPIPE
	case *tcpip.ErrPortInUse:
		return syscall.EADDRINUSE
	case *tcpip.ErrBadLocalAddress, *tcpip.ErrNoPortAvailable:
		return syscall.EADDRNOTAVAIL
	case *tcpip.ErrTimeout:
		return syscall.ETIMEDOUT
	case *tcpip.ErrNotConnected:
		return syscall.ENOTCONN
	case *tcpip.ErrHostUnreachable:
		return syscall.EHOSTUNREACH
	case *tcpip.ErrNetworkUnreachable:
		return syscall.ENETUNREACH
	}
	return errors.New(err.String())
}

// A binding is the local addresses and the port that a socket receives on.
type binding struct {
	netip.AddrPort
	dual bool // the address is ::, and covers IPv4 too
}

func newBinding(network string, local netip.AddrPort) binding {
	return binding{local, local.Addr() == netip.IPv6Unspecified() && !strings.HasSuffix(network, "6")}
}

func (b binding) covers(a netip.Addr) bool {
	own := b.Addr()
	return b.dual || own == a || own.IsUnspecified() && own.Is4() == a.Is4()
}

func (b binding) overlaps(other binding) bool {
	return b.Port() == other.Port() && (b.covers(other.Addr()) || other.covers(b.Addr()))
}
