package vhostuser

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/sys/unixsock"
)

// replyTimeout drops a front end that sends requests and reads no replies.
const replyTimeout = 10 * time.Second

var (
	errNotStarted   = errors.New("the front end is connected, but has not started its rings")
	errDisconnected = errors.New("the front end disconnected")
	errJammed       = errors.New("the front end filled the counter of an eventfd")
)

// session is the state of one connection.
type session struct {
	config  Config
	handler Handler
	guard   eventfd.Guard // has the rings' descriptors that are written to

	mu       sync.Mutex // against fail
	features virtio.Features
	protocol Protocol
	status   virtio.Status
	mtu      int
	memory   Memory
	log      shm.Mapping
	rings    []vring
	channel  []int // the socket for our requests, if there is one
	broken   error // keeps every ring stopped
	down     error // as last told to the handler
	runs     int   // how often a ring was started
}

// vring is what the front end has said about one ring.
type vring struct {
	size              int
	addr              *VringAddr
	base              uint16
	kick, call, fault eventfd.FD
	started, enabled  bool
	// disabled says that the front end asked for that. A ring that only has yet to
	// be enabled keeps its frames, so that a restart loses none.
	disabled  bool
	ranBefore bool
	run       int // which start the handler is serving; 0 if none
}

func newSession(config Config, handler Handler) *session {
	s := &session{config: config, handler: handler, rings: make([]vring, 2*config.Pairs)}
	for i := range s.rings {
		s.rings[i] = vring{kick: -1, call: -1, fault: -1}
	}
	return s
}

// serve answers requests until the connection ends or one of them is bad.
func (s *session) serve(conn *net.UnixConn) {
	var jammed atomic.Bool
	defer s.guard.Watch(func() { jammed.Store(true); conn.Close() })()
	s.report(errNotStarted)
	var err error
	for err == nil {
		err = s.answer(conn)
	}
	if jammed.Load() {
		err = errJammed
	} else if errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) {
		err = errDisconnected
	}
	s.end(err)
}

func (s *session) answer(conn *net.UnixConn) error {
	request, err := Read(conn)
	if err != nil {
		return err
	}
	reply, err := s.handle(request)
	if reply == nil {
		return err
	}
	reply.Flags = FlagReply
	_ = conn.SetWriteDeadline(time.Now().Add(replyTimeout)) // if it is closed, Write says so
	if failed := Write(conn, *reply); err == nil {
		err = failed
	}
	return err
}

// handle obeys a request, closes its descriptors, and returns its reply, if any.
func (s *session) handle(request Message) (*Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reply, err := s.dispatch(&request)
	unixsock.CloseAll(request.FDs)
	var failed uint64
	if err != nil {
		failed, err = 1, fmt.Errorf("the front end's %v: %w", request.Request, err)
	} else {
		s.settle()
	}
	if reply == nil && request.Flags&FlagNeedReply != 0 {
		reply = new(U64(request.Request, failed))
	}
	return reply, err
}

func (s *session) end(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopAll()
	for i := range s.rings {
		r := &s.rings[i]
		replace(&r.kick, -1)
		s.replaceGuarded(&r.call, -1)
		s.replaceGuarded(&r.fault, -1)
	}
	s.dropMemory()
	s.dropLog()
	unixsock.CloseAll(s.channel)
	if s.broken != nil {
		cause = fmt.Errorf("%w; then %w", s.broken, cause)
	}
	s.report(cause)
}

func replace(fd *eventfd.FD, with int) {
	if *fd >= 0 {
		fd.Close()
	}
	*fd = eventfd.FD(with)
}

func (s *session) replaceGuarded(fd *eventfd.FD, with int) {
	s.guard.Remove(*fd)
	if replace(fd, with); with >= 0 {
		s.guard.Add(*fd)
	}
}

func (s *session) dropMemory() {
	if p, ok := s.handler.(Pinner); ok {
		p.UnpinMemory()
	}
	s.memory.unmap()
}

func (s *session) dropLog() {
	if p, ok := s.handler.(Pinner); ok {
		p.UnpinLog()
	}
	if s.log.Bytes != nil {
		_ = s.log.Close() // it is mapped
		s.log = shm.Mapping{}
	}
}

func (s *session) report(down error) {
	if down != s.down { //nolint:errorlint // the very same one is no news
		s.down = down
		s.handler.Link(down)
	}
}

// settle starts the rings that should run.
func (s *session) settle() {
	if !slices.ContainsFunc(s.rings, func(r vring) bool { return r.started }) {
		s.broken = nil
	}
	for i := range s.rings {
		r := &s.rings[i]
		wanted := s.enabled(i) || s.config.Discards && r.disabled && i == virtio.NetTxRing(i/2)
		if s.broken == nil && r.run == 0 && r.started && wanted && r.addr != nil && s.memory != nil {
			if err := s.start(i); err != nil {
				s.breakDown(i, err)
			}
		}
	}
	switch {
	case s.broken != nil:
		s.report(s.broken)
	case s.rings[0].run != 0 && s.rings[1].run != 0 && s.enabled(1):
		s.report(nil)
	default:
		s.report(errNotStarted)
	}
}

func (s *session) enabled(index int) bool {
	return s.rings[index].enabled || !s.features.Has(FeatureProtocol)
}

func (s *session) start(index int) error {
	r, packed := &s.rings[index], s.features.Has(virtio.RingPacked)
	if err := virtio.CheckRingSize(r.size, packed); err != nil {
		return err
	}
	s.runs++
	run := s.runs
	ring := Ring{
		Index: index, Size: r.size, Features: s.features, MTU: s.mtu, Base: r.base, First: !r.ranBefore, Disabled: !s.enabled(index),
		Memory: s.memory, Addr: *r.addr, Kick: r.kick, Call: r.call,
		Fail: func(cause error) { go s.fail(index, run, cause) },
	}
	desc, driver, device := virtio.AreaLens(r.size, packed)
	ring.Desc, _ = s.memory.Area(r.addr.Desc, desc)
	ring.Driver, _ = s.memory.Area(r.addr.Avail, driver)
	ring.Device, _ = s.memory.Area(r.addr.Used, device)
	if ring.Desc == nil || ring.Driver == nil || ring.Device == nil {
		return errors.New("it lies outside the guest's memory")
	}
	if s.features.Has(FeatureLogAll) {
		ring.Log = s.log.Bytes
	}
	if err := s.handler.Start(ring); err != nil {
		return err
	}
	r.run, r.ranBefore = run, true
	s.offerNotifier(index)
	return nil
}

func (s *session) stop(index int) {
	if r := &s.rings[index]; r.run != 0 {
		r.base, r.run = s.handler.Stop(index), 0
	}
}

// stopAll ends with the first receive ring, so that answers have somewhere to go
// for as long as anything is sent.
func (s *session) stopAll() {
	for i := range slices.Backward(s.rings) {
		s.stop(i)
	}
}

// fail ignores a run that is over: if the cause is still there, the next one finds it.
func (s *session) fail(index, run int, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rings[index].run == run {
		s.breakDown(index, cause)
		s.report(s.broken)
	}
}

func (s *session) breakDown(index int, cause error) {
	s.stopAll()
	s.broken = fmt.Errorf("ring %d is stopped until the guest resets its device: %w", index, cause)
	if fd := s.rings[index].fault; fd >= 0 {
		fd.SignalShared()
	}
}
