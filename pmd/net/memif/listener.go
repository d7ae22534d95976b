package memif

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/gopmd/gopmd/internal/sys/unixsock"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

// maxStrangers is how many clients may be connected to a socket without having
// named a port yet. More are turned away, and retry.
const maxStrangers = 256

// listeners holds a runtime's sockets. Server ports with different ids share one.
type listeners struct {
	mu     sync.Mutex // also guards each listener's ports
	byName map[string]*listener
}

type listener struct {
	all       *listeners
	socket    *net.UnixListener
	access    unixsock.Access
	ports     map[uint32]*device
	taken     map[*device]bool // by a client
	strangers chan struct{}
	ctx       context.Context
	cancel    context.CancelCauseFunc
	running   sync.WaitGroup
}

func (all *listeners) join(d *device) (*listener, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	l := all.byName[d.options.Socket]
	if l == nil {
		socket, err := d.access.Listen(network, d.options.Socket)
		if err != nil {
			return nil, err
		}
		if err := d.options.giveAway(); err != nil {
			return nil, errors.Join(err, socket.Close())
		}
		l = &listener{all: all, socket: socket, access: d.access, ports: map[uint32]*device{}, taken: map[*device]bool{}, strangers: make(chan struct{}, maxStrangers)}
		l.ctx, l.cancel = context.WithCancelCause(context.Background())
		l.running.Go(l.listen)
		if all.byName == nil {
			all.byName = map[string]*listener{}
		}
		all.byName[d.options.Socket] = l
	}
	if l.access != d.access {
		return nil, fmt.Errorf("the ports on %q differ in peer-user: give them the same, or a socket each", d.options.Socket)
	}
	if other := l.ports[d.options.ID]; other != nil {
		return nil, fmt.Errorf("%s already serves id %d on %q: choose another id or socket", other.setup.Name, d.options.ID, d.options.Socket)
	}
	l.ports[d.options.ID] = d
	return l, nil
}

// giveAway gives the socket file to its Owner, if any.
func (o Options) giveAway() error {
	if o.Owner == nil {
		return nil
	}
	if o.Owner.GID != -1 && o.PeerUser == "" {
		if err := unixsock.SetMode(o.Socket, 0o660); err != nil {
			return err
		}
	}
	if err := os.Lchown(o.Socket, o.Owner.UID, o.Owner.GID); err != nil {
		return fmt.Errorf("%w: giving a socket away needs CAP_CHOWN", err)
	}
	return nil
}

// leave withdraws a port, and closes the socket after the last.
func (l *listener) leave(d *device) error {
	l.all.mu.Lock()
	delete(l.ports, d.options.ID)
	if len(l.ports) > 0 {
		l.all.mu.Unlock()
		return nil
	}
	delete(l.all.byName, d.options.Socket)
	err := l.socket.Close()
	l.all.mu.Unlock()
	l.cancel(errStopped)
	l.running.Wait()
	return err
}

func (l *listener) listen() {
	for {
		conn, err := l.access.Accept(l.socket, l.refuse)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(slowestRetry) // out of descriptors, until some are closed
			continue
		}
		select {
		case l.strangers <- struct{}{}:
			l.running.Go(func() { l.handle(newChannel(l.ctx, conn)) })
		default:
			conn.Close()
		}
	}
}

// refuse tells another user's client, and the ports that wait for one, why it is turned away.
func (l *listener) refuse(conn *net.UnixConn, why error) {
	channel{conn: conn}.disconnect(why)
	l.all.mu.Lock()
	defer l.all.mu.Unlock()
	for _, d := range l.ports {
		if !l.taken[d] {
			d.setDown(why)
		}
	}
}

func (l *listener) handle(c channel) {
	d, client, err := l.greet(c)
	<-l.strangers
	if err != nil {
		c.close(err)
		return
	}
	defer d.sessions.Done()
	err = d.accept(c, client)
	d.setDown(err)
	l.all.mu.Lock()
	delete(l.taken, d)
	l.all.mu.Unlock()
	c.close(err)
}

// greet finds out which port a client wants, and reserves it.
func (l *listener) greet(c channel) (d *device, client *wire.Init, err error) {
	if err := c.send(hello()); err != nil {
		return nil, nil, err
	}
	m, err := expect[*wire.Init](c)
	if err != nil {
		return nil, nil, err
	}
	l.all.mu.Lock()
	defer l.all.mu.Unlock()
	if d = l.ports[m.ID]; d == nil {
		return nil, nil, fmt.Errorf("no port has id %d: give both ends the same id", m.ID)
	}
	if l.taken[d] {
		return nil, nil, fmt.Errorf("id %d already has a client", m.ID)
	}
	if err := d.admit(m); err != nil {
		d.setDown(fmt.Errorf("a client was refused: %w", err))
		return nil, nil, err
	}
	l.taken[d] = true
	d.sessions.Add(1)
	return d, m, nil
}

// hello offers every ring, whatever the ports have: the client has yet to choose
// one, and some clients take these highest indices for counts.
func hello() *wire.Hello {
	m := &wire.Hello{
		MinVersion: wire.Version, MaxVersion: wire.Version, MaxRegion: maxRegions - 1,
		MaxToClient: maxRings - 1, MaxToServer: maxRings - 1, MaxLog2RingSize: maxLog2RingSize,
	}
	wire.SetText(m.Name[:], programName)
	return m
}
