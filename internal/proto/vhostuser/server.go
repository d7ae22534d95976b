package vhostuser

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/unixsock"
)

// retryDelay parts attempts to connect or accept.
const retryDelay = 100 * time.Millisecond

// Config describes a network back end.
type Config struct {
	Path   string
	Client bool // connect to Path, instead of listening on it
	// PeerUser may run the front end, beside this user and root; see unixsock.ParseAccess.
	PeerUser string
	// Features are offered, with FeatureProtocol. FeatureLogAll among them
	// promises that the Handler keeps [Ring.Log].
	Features virtio.Features
	Pairs    int // of rings; 1 to MaxRings/2
	// Discards promises that the Handler heeds [Ring.Disabled].
	Discards bool
	// Notifier, unless nil, is offered to the front end for each ring that starts.
	Notifier *Notifier
}

// Handler is a back end's data path. The Server calls one method at a time.
//
// A ring runs while the front end has both started and enabled it. Whatever
// changes under a running ring, the Server stops it first and starts it again after.
type Handler interface {
	// Start begins serving a ring. All that it refers to stays valid until Stop.
	// An error has the effect of [Ring.Fail], and no Stop follows.
	Start(Ring) error
	// Stop returns once nothing uses the ring, with the next [Ring.Base]. Every
	// buffer before that must have been returned to the front end.
	Stop(index int) (base uint16)
	// Link says why the first pair of rings does not run, or nil once it does.
	Link(down error)
}

// Pinner is a Handler that holds on to memory while no ring runs, as a device's
// DMA mappings do. Each method is called with every ring stopped, just before
// what it names is unmapped.
type Pinner interface {
	UnpinMemory()
	UnpinLog()
}

// Ring is a virtqueue to serve.
type Ring struct {
	Index, Size int
	Features    virtio.Features // as negotiated
	MTU         int             // that the guest was told, or 0
	// Base is where to go on: an index of the available ring, or a position in
	// a packed ring with virtio.PackedWrap.
	Base uint16
	// First marks a ring's first start on a connection. Base may then be stale,
	// as a back end that crashed told the front end nothing.
	First bool
	// Disabled marks a ring on which the guest sends, and that the front end has
	// disabled. Its frames are to be taken and thrown away.
	Disabled bool

	Memory Memory
	Addr   VringAddr
	// The ring's areas, as long as virtio.AreaLens says. Like all of Memory,
	// they can fault: use them under shm.Guard.
	Desc, Driver, Device []byte
	// Kick and Call do not block, and are -1 if the other side is to poll. If the
	// front end makes a write to Call block, the Server frees it and hangs up.
	Kick, Call eventfd.FD
	// Log has a bit for each 4096 bytes of guest addresses, to be set once they
	// are written. It is nil unless the front end is logging.
	Log []byte

	// Fail stops every ring over something that the guest did, until the front
	// end resets the device. Any goroutine may call it, and it does not wait.
	Fail func(cause error)
}

// Server serves one front end at a time, and awaits the next when that leaves.
type Server struct {
	config   Config
	handler  Handler
	access   unixsock.Access
	listener *net.UnixListener // nil for a client
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// Serve starts a back end. A client keeps trying until its socket is there.
func Serve(config Config, handler Handler) (*Server, error) {
	if err := unixsock.CheckPath(config.Path); err != nil {
		return nil, err
	}
	if config.Pairs < 1 || config.Pairs > MaxRings/2 {
		return nil, fmt.Errorf("%d queues: vhost-user has 1 to %d", config.Pairs, MaxRings/2)
	}
	config.Features |= FeatureProtocol
	access, err := unixsock.ParseAccess(config.PeerUser)
	if err != nil {
		return nil, err
	}
	s := &Server{config: config, handler: handler, access: access}
	if !config.Client {
		if s.listener, err = access.Listen("unix", config.Path); err != nil {
			return nil, err
		}
	}
	handler.Link(fmt.Errorf("waiting for a front end on %q", config.Path))
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	s.running.Go(func() { s.run(ctx) })
	return s, nil
}

func (s *Server) run(ctx context.Context) {
	for ctx.Err() == nil {
		conn, err := s.connect(ctx)
		switch {
		case err == nil:
			unhook := context.AfterFunc(ctx, func() { conn.Close() })
			newSession(s.config, s.handler).serve(conn)
			unhook()
			conn.Close()
			if s.listener != nil {
				continue
			}
		case ctx.Err() == nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ECONNREFUSED):
			s.handler.Link(err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryDelay):
		}
	}
}

func (s *Server) connect(ctx context.Context) (*net.UnixConn, error) {
	if s.listener == nil {
		return s.access.Dial(ctx, "unix", s.config.Path)
	}
	return s.access.Accept(s.listener, func(_ *net.UnixConn, why error) { s.handler.Link(why) })
}

// Close stops the rings, lets go of the front end and removes the socket. The
// Handler is not called once it has returned.
func (s *Server) Close() (err error) {
	s.cancel()
	if s.listener != nil {
		err = s.listener.Close()
	}
	s.running.Wait()
	return err
}
