//go:build amd64 || arm64

// Package sockets gives Go's TCP and UDP sockets on a port, so that net/http and other servers and
// clients run on it unchanged:
//
//	stack, err := sockets.Open(rt, sockets.Config{Addresses: []netip.Prefix{address}})
//	if err != nil {
//		return err
//	}
//	defer stack.Close()
//	listener, err := stack.Listen("tcp", ":80")
//	if err != nil {
//		return err
//	}
//	return http.Serve(listener, handler)
//
// Deadlines, contexts and errors behave as in package net. TCP is gVisor's netstack. UDP is this
// package's own, and the rest is package host's. The package builds on amd64 and arm64.
package sockets

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ip/host"
)

// linger bounds how long [Stack.Close] waits for peers to take what was written.
const linger = 5 * time.Second

// Config describes the stack that [Open] makes.
type Config struct {
	// Port is the port to use, with a goroutine for each of its queues. Open it with
	// host.OpenPorts. If it is nil, Open opens the one device that the command line names,
	// with one queue, and [Stack.Close] closes it.
	Port *ethdev.Port
	// Addresses are the stack's own, each with the length of its network, as in 192.0.2.1/24.
	Addresses []netip.Prefix
	// Gateways lead to other networks. Give at most one for each IP version.
	Gateways []netip.Addr
}

// Stack makes sockets. Its methods, and those of its sockets, are safe for concurrent use.
type Stack struct {
	host    *host.Host
	tcp     *stack.Stack
	link    link
	adopted sync.Map // the netip.Addr that TCP has been told are its own
	lanes   []*lane
	serving atomic.Int32 // lanes that have a worker
	drops   drops
	udp     [1 << 16]atomic.Pointer[[]*UDPConn] // by port; changed under mu

	mu        sync.Mutex
	sockets   map[socket]struct{}
	listeners map[socket]binding
	ended     error // why there are no more sockets

	release func() error // what Open made
	forget  func()
	closing func() error
}

type drops struct {
	header, checksum, readerBehind, sendQueue, noBuffer, unsent *eal.Counter
}

// A socket ends with a cause, which its calls then return. It reports false if it had ended.
type socket interface{ end(cause error) bool }

// Open returns a stack that has a port to itself. Ordinary goroutines poll the port, taking turns
// with the program's, and sleep while it is idle. The runtime's workers stay free for other work.
func Open(rt *eal.Runtime, config Config) (_ *Stack, err error) {
	if len(config.Addresses) == 0 {
		return nil, errors.New("sockets: give an address, with the length of its network, such as 192.0.2.1/24")
	}
	var hc host.Config
	for _, prefix := range config.Addresses {
		hc.Addresses = append(hc.Addresses, host.Address{Prefix: prefix})
	}
	for _, gateway := range config.Gateways {
		hc.Routes = append(hc.Routes, host.DefaultRoute(gateway))
	}
	ports, closePorts := []*ethdev.Port{config.Port}, func() error { return nil }
	if config.Port == nil {
		if ports, err = ethdev.OpenAll(rt, ethdev.Config{ExtraBuffers: host.ExtraBuffers}); err != nil {
			return nil, err
		}
		closePorts = func() (err error) {
			for _, port := range ports {
				err = errors.Join(err, port.Close())
			}
			return err
		}
	}
	if len(ports) != 1 {
		return nil, errors.Join(fmt.Errorf("sockets: name one device with --vdev or -a, not %d", len(ports)), closePorts())
	}
	h, err := host.New(rt, ports, hc)
	if err != nil {
		return nil, errors.Join(err, closePorts())
	}
	s, err := newStack(rt, h)
	if err != nil {
		return nil, errors.Join(err, h.Close(), closePorts())
	}
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	s.release = func() error {
		stop()
		return errors.Join(<-stopped, h.Close(), closePorts())
	}
	var next atomic.Int32
	s.serving.Store(1)
	go func() {
		err := h.RunUnpinned(ctx, func(w *host.Worker) error {
			s.lanes[next.Add(1)-1].poll(w)
			return nil
		})
		s.serving.Store(0)
		s.endSockets(err)
		stopped <- err
	}()
	return s.closeWith(rt)
}

// New returns a stack on a host whose workers the program runs. Each of them must call
// [Stack.Exchange] on every turn. Close the stack before the host.
func New(rt *eal.Runtime, h *host.Host) (*Stack, error) {
	s, err := newStack(rt, h)
	if err != nil {
		return nil, err
	}
	return s.closeWith(rt)
}

func newStack(rt *eal.Runtime, h *host.Host) (*Stack, error) {
	s := &Stack{host: h, sockets: map[socket]struct{}{}, listeners: map[socket]binding{}, release: func() error { return nil }, forget: func() {}, drops: drops{
		header: rt.DropReason("bad_transport_header"), checksum: rt.DropReason("bad_checksum"),
		readerBehind: rt.DropReason("udp_reader_behind"), sendQueue: rt.DropReason("send_queue_full"),
		noBuffer: rt.DropReason("no_buffer"), unsent: rt.DropReason("unsent_at_exit"),
	}}
	s.closing = sync.OnceValue(s.close)
	for range h.Workers() {
		s.lanes = append(s.lanes, &lane{stack: s, nextID: uint16(rand.Uint32()), backlogs: make([]backlog, len(h.Ports()))})
	}
	return s, s.startTCP()
}

func (s *Stack) closeWith(rt *eal.Runtime) (*Stack, error) {
	forget, err := rt.OnClose(s.closing)
	if err != nil {
		return nil, errors.Join(err, s.closing())
	}
	s.forget = forget
	return s, nil
}

// Close closes every socket. While workers run, it waits up to five seconds for peers to take what
// was written, and then resets the connections that remain. It returns the port's failure, if that
// ended the stack. Closing the runtime closes the stack too.
func (s *Stack) Close() error {
	s.forget()
	return s.closing()
}

func (s *Stack) close() error {
	s.endSockets(nil)
	s.await(linger, func() bool { return !slices.ContainsFunc(s.tcp.RegisteredEndpoints(), isSending) })
	s.tcp.Destroy()
	s.await(time.Second, func() bool { return !slices.ContainsFunc(s.lanes, (*lane).isSending) })
	for _, l := range s.lanes {
		s.drops.unsent.Add(nil, l.outbox.close())
	}
	return s.release()
}

func (s *Stack) await(limit time.Duration, done func() bool) {
	for began := time.Now(); s.serving.Load() > 0 && !done() && time.Since(began) < limit; {
		time.Sleep(2 * time.Millisecond)
	}
}

// isSending reports whether the peer of a closed connection has yet to acknowledge its end.
func isSending(e stack.TransportEndpoint) bool {
	endpoint, ok := e.(*tcp.Endpoint)
	return ok && slices.Contains([]tcp.EndpointState{tcp.StateEstablished, tcp.StateCloseWait, tcp.StateFinWait1, tcp.StateClosing, tcp.StateLastAck}, endpoint.EndpointState())
}

// endSockets has all sockets, present and future, fail with net.ErrClosed and any failure behind it.
func (s *Stack) endSockets(failure error) {
	cause := net.ErrClosed
	if failure != nil {
		cause = fmt.Errorf("%w: %w", cause, failure)
	}
	s.mu.Lock()
	if s.ended == nil {
		s.ended = cause
	}
	open := slices.Collect(maps.Keys(s.sockets))
	s.mu.Unlock()
	for _, c := range open {
		c.end(cause)
	}
}

// add has a socket end with the stack. If the stack has ended, it ends the socket.
func (s *Stack) add(c socket) error {
	s.mu.Lock()
	s.sockets[c] = struct{}{}
	cause := s.ended
	s.mu.Unlock()
	if cause != nil {
		c.end(cause)
	}
	return cause
}

func (s *Stack) remove(c socket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sockets, c)
	delete(s.listeners, c)
}

// poll is the loop of a stack that has a port to itself.
func (l *lane) poll(w *host.Worker) {
	const idleTurnsPerYield = 32 // as a yield may wake another thread
	const segmentsPerYield = 16  // so that peers get the first answers while the rest are made
	l.attach(w)
	defer l.detach()
	for turn, sent := 0, false; w.Running(); turn++ {
		local, _ := w.Receive(0)
		if len(local) == 0 {
			if sent || turn%idleTurnsPerYield == 0 {
				runtime.Gosched()
			}
			sent = l.output()
		}
		for len(local) > 0 {
			several := len(local) > 1
			local = l.input(local, segmentsPerYield)
			runtime.Gosched() // the answers to a burst then leave as a burst
			if several {
				runtime.Gosched() // the scheduler often returns from the first before all have run
			}
			l.output()
			sent = true
		}
	}
}
