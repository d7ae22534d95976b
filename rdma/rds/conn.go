package rds

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Transport is what carries a socket's datagrams.
type Transport int

// The transports.
const (
	Auto       Transport = iota // the kernel's choice for the address
	InfiniBand                  // RoCE too; the only one that can run atomics
	TCP
)

// From linux/rds.h.
const soTransport, transportIB, transportTCP = 8, 0, 2

// maxNotifications is how many one Receive returns. The rest wait for the next.
const maxNotifications = 64

// Conn is a bound RDS socket over IPv4. Any goroutine may use it, and Close ends
// the calls that are waiting.
type Conn struct {
	file *os.File
	raw  syscall.RawConn
}

// Config describes a socket. The zero value works.
type Config struct {
	Transport Transport

	_ [0]func() // not comparable, so that it can gain a list
}

// Listen binds a socket to an address of this host.
func Listen(address netip.AddrPort, config Config) (*Conn, error) {
	local, err := sockaddr(address)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Socket(unix.AF_RDS, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("rds: making a socket: %w; load the modules with modprobe -a rds_tcp rds_rdma", err)
	}
	switch config.Transport {
	case Auto:
	case InfiniBand:
		err = unix.SetsockoptInt(fd, unix.SOL_RDS, soTransport, transportIB)
	case TCP:
		err = unix.SetsockoptInt(fd, unix.SOL_RDS, soTransport, transportTCP)
	default:
		err = unix.EINVAL
	}
	if err == nil {
		err = unix.Bind(fd, local)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("rds: binding to %v: %w; use a free port, and an address of this host that a loaded transport serves", address, err), unix.Close(fd))
	}
	c := &Conn{file: os.NewFile(uintptr(fd), "rds")}
	if c.raw, err = c.file.SyscallConn(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func sockaddr(address netip.AddrPort) (*unix.SockaddrInet4, error) {
	if ip := address.Addr().Unmap(); ip.Is4() {
		return &unix.SockaddrInet4{Addr: ip.As4(), Port: int(address.Port())}, nil
	}
	return nil, fmt.Errorf("rds: %v: use an IPv4 address", address)
}

// Send sends a datagram.
func (c *Conn) Send(to netip.AddrPort, payload []byte) error { return c.send(to, payload, nil) }

// SendAtomic runs an atomic on the peer's memory, and sends it a datagram, which
// may be empty. The error wraps [errors.ErrUnsupported] if the transport has no atomics.
func (c *Conn) SendAtomic(to netip.AddrPort, payload []byte, a Atomic) error {
	control, err := a.AppendControl(nil)
	if err != nil {
		return err
	}
	if err = c.send(to, payload, control); errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("%w; only the InfiniBand transport has atomics: use it, or Atomic.Request", err)
	}
	return err
}

func (c *Conn) send(to netip.AddrPort, payload, control []byte) error {
	peer, err := sockaddr(to)
	if err != nil {
		return err
	}
	waitErr := c.raw.Write(func(fd uintptr) bool {
		err = sendmsg(fd, payload, control, peer)
		return !errors.Is(err, unix.EAGAIN)
	})
	if err = cmp.Or(waitErr, err); err != nil {
		return fmt.Errorf("rds: sending to %v: %w", to, err)
	}
	return nil
}

// Message is a datagram, or else notifications.
type Message struct {
	From          netip.AddrPort
	Len           int // of the datagram; what exceeds the buffer is lost
	Notifications []Notification
}

// Receive waits for a datagram, which it copies to buffer, or for notifications.
func (c *Conn) Receive(buffer []byte) (m Message, err error) {
	const notificationSize = 16
	control := make([]byte, maxNotifications*unix.CmsgSpace(notificationSize))
	var controlLen int
	var from unix.Sockaddr
	waitErr := c.raw.Read(func(fd uintptr) bool {
		m.Len, controlLen, _, from, err = unix.Recvmsg(int(fd), buffer, control, unix.MSG_TRUNC|unix.MSG_DONTWAIT)
		return !errors.Is(err, unix.EAGAIN)
	})
	if err = cmp.Or(waitErr, err); err != nil {
		return Message{}, fmt.Errorf("rds: receiving: %w", err)
	}
	if peer, ok := from.(*unix.SockaddrInet4); ok {
		m.From = netip.AddrPortFrom(netip.AddrFrom4(peer.Addr), uint16(peer.Port))
	}
	m.Notifications, err = ParseNotifications(control[:controlLen])
	return m, err
}

// SetDeadline bounds waiting in Send, SendAtomic and Receive, as for a net.Conn.
func (c *Conn) SetDeadline(t time.Time) error { return c.file.SetDeadline(t) }

// Close closes the socket.
func (c *Conn) Close() error { return c.file.Close() }
