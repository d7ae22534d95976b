//go:build amd64 || arm64

package sockets

import (
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/gopmd/gopmd/packet"
)

const (
	readBuffer                 = 1 << 20
	firstEphemeral, ephemerals = 32768, 28232 // Linux's
)

// Message is a datagram of a batch.
type Message struct {
	// Data is the payload. Reading fills it up to its capacity, and sets its length.
	Data []byte
	// Remote is the peer. Leave it zero when writing to a dialled socket.
	Remote netip.AddrPort
	// Local is where a datagram arrived. When writing, its address is the source, so an
	// answer comes from the address that was asked; if it is zero, the route decides.
	Local netip.AddrPort
}

// UDPConn is a net.PacketConn and a net.Conn that behaves as net.UDPConn does.
type UDPConn struct {
	conn
	bound   binding
	peer    netip.AddrPort
	refused atomic.Bool
	dropped atomic.Uint64
	inbox   struct {
		sync.Mutex
		datagrams
		limit int
	}
	unread datagrams  // guarded by reading
	batch  []Message  // guarded by writing
	named  netip.Addr // likewise: the latest source that was found to be the host's
}

func (s *Stack) openUDP(network string, local, peer netip.AddrPort) (*UDPConn, error) {
	c := &UDPConn{conn: s.newConn(network), peer: peer}
	c.inbox.limit = readBuffer
	if peer.IsValid() {
		c.remote = net.UDPAddrFromAddrPort(peer)
	}
	if !s.bind(c, local) {
		return nil, syscall.EADDRINUSE
	}
	c.local = net.UDPAddrFromAddrPort(c.bound.AddrPort)
	return c, s.add(c)
}

func (s *Stack) bind(c *UDPConn, local netip.AddrPort) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	try := func(port uint16) bool {
		c.bound = newBinding(c.network, netip.AddrPortFrom(local.Addr(), port))
		others := s.udpOn(port)
		if slices.ContainsFunc(others, func(o *UDPConn) bool { return o.bound.overlaps(c.bound) }) {
			return false
		}
		s.udp[port].Store(new(append(slices.Clip(others), c)))
		return true
	}
	if local.Port() != 0 {
		return try(local.Port())
	}
	start := rand.IntN(ephemerals) // the runtime's generator is unpredictable
	for i := range ephemerals {
		if try(uint16(firstEphemeral + (start+i)%ephemerals)) {
			return true
		}
	}
	return false
}

func (s *Stack) udpOn(port uint16) []*UDPConn {
	if list := s.udp[port].Load(); list != nil {
		return *list
	}
	return nil
}

func (s *Stack) findUDP(local, remote netip.AddrPort) *UDPConn {
	for _, c := range s.udpOn(local.Port()) {
		if c.bound.covers(local.Addr()) && (c.peer == remote || !c.peer.IsValid()) {
			return c
		}
	}
	return nil
}

// Close drops what has not been read. What was written is still sent.
func (c *UDPConn) Close() error { return c.closeError(c.end(net.ErrClosed)) }

func (c *UDPConn) end(cause error) bool {
	if !c.endGates(cause) {
		return false
	}
	s, port := c.stack, c.bound.Port()
	s.remove(c)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.udp[port].Store(new(slices.DeleteFunc(slices.Clone(s.udpOn(port)), func(o *UDPConn) bool { return o == c })))
	return true
}

// SetReadBuffer sets how many bytes may wait for the reader, who may have as many more in hand.
// The default is 1 MiB, and a datagram counts 72 bytes more than its payload.
func (c *UDPConn) SetReadBuffer(bytes int) error {
	c.inbox.Lock()
	defer c.inbox.Unlock()
	c.inbox.limit = max(bytes, 1)
	return c.opError("set", c.reading.ended())
}

// Dropped returns how many datagrams were lost because the read buffer was full.
func (c *UDPConn) Dropped() uint64 { return c.dropped.Load() }

// await returns nil once there is something unread. It needs the reading gate.
func (c *UDPConn) await() error {
	for ; ; c.reading.wait() {
		if err := c.failure(&c.reading); err != nil {
			return c.opError("read", err)
		}
		if c.unread.len() == 0 {
			c.inbox.Lock()
			c.unread.swap(&c.inbox.datagrams)
			c.inbox.Unlock()
		}
		if c.unread.len() > 0 {
			return nil
		}
	}
}

// failure also reports, once, that a dialled peer has refused a datagram.
func (c *UDPConn) failure(g *gate) error {
	if err := g.err(); err != nil || !c.refused.Load() || !c.refused.Swap(false) {
		return err
	}
	return syscall.ECONNREFUSED
}

// ReadBatch waits for a datagram, fills the first messages with those that have come, and returns
// their number. What does not fit a message is lost.
func (c *UDPConn) ReadBatch(messages []Message) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if err := c.await(); err != nil {
		return 0, err
	}
	n := min(len(messages), c.unread.len())
	for i := range messages[:n] {
		m := &messages[i]
		d, payload := c.unread.pop()
		m.Data, m.Local, m.Remote = m.Data[:copy(m.Data[:cap(m.Data)], payload)], d.local, d.remote
	}
	return n, nil
}

// ReadFromUDPAddrPort is ReadFrom without an allocation.
func (c *UDPConn) ReadFromUDPAddrPort(p []byte) (int, netip.AddrPort, error) {
	m := [1]Message{{Data: p[:0:len(p)]}}
	_, err := c.ReadBatch(m[:])
	return len(m[0].Data), m[0].Remote, err
}

// ReadFrom returns a *net.UDPAddr.
func (c *UDPConn) ReadFrom(p []byte) (int, net.Addr, error) {
	n, from, err := c.ReadFromUDPAddrPort(p)
	if err != nil {
		return 0, nil, err
	}
	return n, net.UDPAddrFromAddrPort(from), nil
}

func (c *UDPConn) Read(p []byte) (int, error) {
	n, _, err := c.ReadFromUDPAddrPort(p)
	return n, err
}

// WriteBatch sends messages, waiting for room if it must. It returns how many it sent, and an error
// if that is not all.
func (c *UDPConn) WriteBatch(messages []Message) (sent int, _ error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	defer func() { c.batch = slices.Delete(c.batch, 0, len(c.batch)) }()
	var refusal error
	for _, m := range messages {
		if refusal = c.address(&m); refusal != nil {
			refusal = newOpError("write", c.network, c.local, net.UDPAddrFromAddrPort(m.Remote), refusal)
			break
		}
		c.batch = append(c.batch, m)
	}
	for out := &c.stack.laneFor(uint32(c.bound.Port())).outbox; ; c.writing.wait() {
		if err := c.failure(&c.writing); err != nil {
			return sent, c.opError("write", err)
		}
		if sent += out.addDatagrams(c.batch[sent:], &c.writing); sent == len(c.batch) {
			return sent, refusal
		}
	}
}

// address checks a message, and completes its addresses.
func (c *UDPConn) address(m *Message) error {
	switch {
	case c.peer.IsValid() && m.Remote.IsValid():
		return net.ErrWriteToConnected
	case c.peer.IsValid():
		m.Remote = c.peer
	case !m.Remote.IsValid():
		return syscall.EDESTADDRREQ
	}
	zoned, source := m.Remote.Addr().Unmap(), m.Local.Addr().Unmap()
	m.Remote = plain(m.Remote)
	longest := math.MaxUint16 - packet.UDPLen
	if zoned.Is4() {
		longest -= packet.IPv4Len
	}
	named := source.IsValid() && !source.IsUnspecified()
	routed := c.stack.sourceFor(zoned)
	switch {
	case named && (source == routed || source == c.named):
	case named && !c.stack.owns(source):
		return syscall.EADDRNOTAVAIL
	case named:
		c.named = source
	case !c.bound.Addr().IsUnspecified():
		source = c.bound.Addr()
	default:
		source = routed
	}
	switch {
	case len(m.Data) > longest:
		return syscall.EMSGSIZE
	case !routed.IsValid():
		return syscall.ENETUNREACH
	case m.Remote.Port() == 0:
		return syscall.EINVAL
	case source.Is4() != zoned.Is4() || !c.bound.covers(source):
		return syscall.EAFNOSUPPORT
	}
	m.Local = netip.AddrPortFrom(source, c.bound.Port())
	return nil
}

// WriteToUDPAddrPort is WriteTo for a netip.AddrPort.
func (c *UDPConn) WriteToUDPAddrPort(p []byte, to netip.AddrPort) (int, error) {
	n, err := c.WriteBatch([]Message{{Data: p, Remote: to}})
	return n * len(p), err
}

// WriteTo takes a *net.UDPAddr.
func (c *UDPConn) WriteTo(p []byte, addr net.Addr) (int, error) {
	to, ok := addr.(*net.UDPAddr)
	if !ok {
		return 0, c.opError("write", syscall.EINVAL)
	}
	return c.WriteToUDPAddrPort(p, to.AddrPort())
}

func (c *UDPConn) Write(p []byte) (int, error) { return c.WriteToUDPAddrPort(p, netip.AddrPort{}) }
