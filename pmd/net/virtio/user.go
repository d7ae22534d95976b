package virtio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/unixsock"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	userDriver   = "net_virtio_user"
	maxUserPairs = vhostuser.MaxRings / 2

	// The pause before each new attempt to connect doubles between these.
	shortestPause = 5 * time.Millisecond
	longestPause  = 500 * time.Millisecond
)

// UserOptions describes a net_virtio_user port. Only Socket is required.
type UserOptions struct {
	Name string // of the port; made up if empty
	// Socket (path) names the vhost-user socket.
	Socket string
	// Server listens on Socket, for a back end that connects.
	Server bool
	// PeerUser (peer-user) may run the back end, beside this user and root: a
	// name, a number or "any".
	PeerUser string
	// SharePool (share-pool) saves a copy each way, by giving the back end the
	// data of Config.Pool. It can then read or change any packet of that pool, of
	// any port, at any time: use it only with a back end that is trusted.
	SharePool bool
	// Mbps is the speed that the link reports.
	Mbps  int
	Rings Rings
}

func init() {
	ethdev.Register(ethdev.Driver{Name: userDriver, Needs: userNeeds, Limits: userLimits, Open: openUserArgs})
	ethdev.Register(ethdev.Driver{Name: "virtio_user", Needs: userNeeds, Limits: userLimits, Open: openUserArgs}) // DPDK's guides use this alias
}

func openUserArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	o, pairs, controlQueue := UserOptions{Name: args.Name()}, maxUserPairs, false
	args.AllowOctal()
	args.Text("path", &o.Socket)
	args.Bool("server", &o.Server)
	args.Text("peer-user", &o.PeerUser)
	args.Bool("share-pool", &o.SharePool)
	args.Int("queues", &pairs, 1, maxUserPairs)
	args.Bool("cq", &controlQueue) // in DPDK it ends inside the front end; no back end sees it
	args.Func("iface", func(string) error { return errors.New("only vhost-user is supported: use net_tap to reach the kernel") })
	readArgs(args, &o.Rings, &o.Mbps, &config)
	if err := args.Err(); err != nil {
		return nil, err
	}
	if wanted := max(config.Queues, config.RxQueues, config.TxQueues); wanted > pairs && pairs < maxUserPairs {
		return nil, fmt.Errorf("%s: %d queues are wanted, but queues=%d: raise that or leave it out", o.Name, wanted, pairs)
	}
	return OpenUser(rt, o, config)
}

// OpenUser opens a net_virtio_user port. Its link comes up once the back end is
// there (see [ethdev.Port.WaitLink]), and again whenever that has been restarted.
func OpenUser(rt *eal.Runtime, o UserOptions, config ethdev.Config) (*ethdev.Port, error) {
	if o.SharePool {
		config = kit.Reserve(config, 2*cmp.Or(o.Rings.Size, config.Depth, defaultRingSize)).ForPeer(o.Socket)
	}
	return ethdev.NewPort(rt, userDriver, o.Name, config, func(setup ethdev.Setup) (ethdev.Backend, error) {
		if err := o.check(setup); err != nil {
			return nil, err
		}
		access, err := unixsock.ParseAccess(o.PeerUser)
		if err != nil {
			return nil, err
		}
		d, err := newDevice(rt, o.Rings, setup)
		if err != nil {
			return nil, err
		}
		u := &userDevice{device: d, options: o, access: access}
		return kit.Start(u, u.open)
	})
}

func (o UserOptions) check(setup ethdev.Setup) error {
	if o.Socket == "" {
		return errors.New("no socket is named: add path=SOCKET")
	}
	if err := setup.Pool.CheckForPeer(); o.SharePool && err != nil {
		return err
	}
	if setup.Queues > maxUserPairs {
		return fmt.Errorf("%d queues: vhost-user has at most %d", setup.Queues, maxUserPairs)
	}
	// These are known by name, as they exist only once their module is loaded.
	if o.Socket == "/dev/vhost-net" || strings.HasPrefix(o.Socket, "/dev/vhost-vdpa-") {
		return fmt.Errorf("%q is the kernel's device, which is not supported: name a vhost-user socket, or use net_tap to reach the kernel", o.Socket)
	}
	return unixsock.CheckPath(o.Socket)
}

// userDevice is a port whose device is whichever back end is on its socket.
type userDevice struct {
	*device
	kit.Settings
	options  UserOptions
	access   unixsock.Access
	listener *net.UnixListener // a server's
	// The events outlive sessions, so that no queue ever uses a closed one.
	events       []eventfd.FD
	kicks, calls []eventfd.FD // its halves, by ring
	unguard      func()
	latest       atomic.Pointer[session]
}

func (u *userDevice) open() (err error) {
	var info ethdev.Info
	if !u.rings.NoOffloads {
		info.Offloads = mbuf.OffloadChecksum | mbuf.OffloadSegmentation
	}
	hoped, _ := u.choose(^virtio.Features(0))
	info.MaxMTU = min(kit.MaxMTU, u.longestFrame(hoped, u.rings.Size)-ethdev.FrameOverhead)
	u.Settings = kit.NewSettings(info)
	rings := 2 * u.setup.Queues
	for range 2 * rings {
		event, err := eventfd.New()
		if err != nil {
			return err
		}
		u.events = append(u.events, event)
	}
	u.kicks, u.calls = u.events[:rings], slices.Clone(u.events[rings:])
	guard := new(eventfd.Guard)
	guard.Add(u.events...)
	u.unguard = guard.Watch(u.jammed)
	for i, rx := range u.receivers {
		rx.interrupt = u.calls[virtio.NetRxRing(u.queueOf(i))]
		u.calls[virtio.NetRxRing(i)] = rx.interrupt
	}
	if u.options.Server {
		if u.listener, err = u.access.Listen("unix", u.options.Socket); err != nil {
			return err
		}
	}
	u.setLink(u.waiting())
	u.running.Go(func() { kit.Redial(u.ctx, shortestPause, longestPause, u.attempt) })
	return nil
}

func (u *userDevice) waiting() ethdev.Link {
	return ethdev.Link{Reason: fmt.Sprintf("waiting for a back end on %q", u.options.Socket)}
}

func (u *userDevice) jammed() {
	if s := u.latest.Load(); s != nil {
		s.fail(errJammed)
	}
}

// attempt runs one session, and returns the pause before the next, as kit.Redial takes it.
func (u *userDevice) attempt() time.Duration {
	switch s, err := u.runSession(); {
	case errors.Is(err, errAbsent):
		u.setLink(u.waiting())
	case err != nil:
		u.setLink(ethdev.Link{Reason: err.Error()})
	case errors.Is(context.Cause(s.ctx), errWentAway):
		return shortestPause
	default: // it broke the rules, and is likely to again
		return longestPause
	}
	return 0
}

// runSession connects, and returns the session once it has ended.
func (u *userDevice) runSession() (s *session, err error) {
	t := &socket{device: u}
	if u.listener != nil {
		t.Conn, err = u.access.Accept(u.listener, func(_ *net.UnixConn, why error) { u.setLink(ethdev.Link{Reason: why.Error()}) })
	} else {
		t.Conn, err = u.access.Dial(u.ctx, "unix", u.options.Socket)
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
		return nil, errAbsent
	} else if err != nil {
		return nil, err
	}
	defer t.Conn.Close()
	keep := context.AfterFunc(u.ctx, func() { t.Conn.Close() }) // cuts a stalled handshake short
	s, err = u.connect(t)
	if keep(); err != nil {
		return nil, fmt.Errorf("the back end on %q: %w", u.options.Socket, err)
	}
	if len(s.rx) < u.setup.Queues {
		u.setup.Log.Warn().Int("queues", len(s.rx)).Msg("the back end has fewer queues, so the rest stay down: give both ends the same number")
	}
	u.setLink(ethdev.Link{Up: true, Mbps: u.options.Mbps})
	return s, u.serve(t, s)
}

func (u *userDevice) Stop() (err error) {
	if u.cancel(errStopped); u.listener != nil {
		err = u.listener.Close()
	}
	u.halt()
	return err
}

func (u *userDevice) Close() error {
	if u.unguard != nil {
		u.unguard()
	}
	for _, event := range u.events {
		event.Close()
	}
	return u.device.Close()
}
