package memif

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/unixsock"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

const (
	network = "unixpacket"
	// programName is what we call ourselves to the peer.
	programName = "gopmd"
	// handshakeTime keeps a silent peer from holding a port for ever.
	handshakeTime = 10 * time.Second
)

var errPeerGone = errors.New("the peer went away")

// channel is the control connection of one session. One goroutine reads and
// writes it; any may call abort.
type channel struct {
	conn        *net.UnixConn
	ctx         context.Context
	abort       context.CancelCauseFunc // makes that goroutine's reads and writes fail with a cause
	established func() bool             // ends the time limit of the handshake
}

func newChannel(ctx context.Context, conn *net.UnixConn) channel {
	c := channel{conn: conn}
	c.ctx, c.abort = context.WithCancelCause(ctx)
	timeout := time.AfterFunc(handshakeTime, func() { c.abort(errors.New("the peer did not finish the handshake")) })
	c.established = timeout.Stop
	context.AfterFunc(c.ctx, func() {
		timeout.Stop()
		_ = conn.SetDeadline(time.Unix(1, 0)) // fails only if closed already
	})
	return c
}

func (c channel) explain(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return context.Cause(c.ctx)
	case errors.Is(err, io.EOF), errors.Is(err, unix.ECONNRESET), errors.Is(err, unix.EPIPE):
		return errPeerGone
	}
	return err
}

func (c channel) send(m wire.Message, fds ...int) error {
	return c.explain(unixsock.Write(c.conn, wire.Encode(m), fds...))
}

// receive returns the next message. One that should come with a descriptor
// does, and the caller owns it; otherwise fd is -1.
func (c channel) receive() (m wire.Message, fd int, err error) {
	data := make([]byte, wire.MessageSize+1) // one more, to notice a longer one
	n, fds, err := unixsock.Read(c.conn, data, 1)
	if err != nil {
		return nil, -1, c.explain(err)
	}
	m, err = wire.Decode(data[:n])
	switch m := m.(type) {
	case *wire.AddRegion, *wire.AddRing:
		if len(fds) == 1 {
			return m, fds[0], nil
		}
		err = fmt.Errorf("%T came without its descriptor", m)
	case *wire.Disconnect:
		err = fmt.Errorf("the peer disconnected: %q", wire.Text(m.Reason[:]))
	}
	unixsock.CloseAll(fds)
	return m, -1, err
}

// expect receives a message that must be of type M.
func expect[M wire.Message](c channel) (M, error) {
	m, fd, err := c.receive()
	if fd >= 0 {
		unixsock.CloseAll([]int{fd})
	}
	wanted, ok := m.(M)
	if err == nil && !ok {
		err = fmt.Errorf("the peer sent %T in place of %T", m, wanted)
	}
	return wanted, err
}

// request sends a message and waits for its acknowledgement.
func (c channel) request(m wire.Message, fds ...int) error {
	if err := c.send(m, fds...); err != nil {
		return err
	}
	_, err := expect[*wire.Ack](c)
	return err
}

// awaitEnd waits on an established channel, and returns why it ended.
func (c channel) awaitEnd() error {
	c.established()
	_, err := expect[*wire.Disconnect](c)
	return err
}

func (c channel) close(cause error) {
	c.abort(cause)
	c.disconnect(cause)
	c.conn.Close()
}

// disconnect tells the peer why the connection ends, if that takes no waiting.
func (c channel) disconnect(cause error) {
	var m wire.Disconnect
	wire.SetText(m.Reason[:], cause.Error())
	if raw, err := c.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // the peer may be gone, which is as good
			_ = unix.Send(int(fd), wire.Encode(&m), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		})
	}
}

// awaitHangUp waits, for hangUpTime at most, until the peer has closed its end.
func (c channel) awaitHangUp() {
	if c.conn.SetReadDeadline(time.Now().Add(hangUpTime)) == nil {
		_, _ = io.Copy(io.Discard, c.conn) // however it ends, there is no more to do
	}
}
