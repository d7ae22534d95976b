package memif

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/sys/unixsock"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

// admit checks a client that has asked for this port.
func (d *device) admit(m *wire.Init) error {
	switch {
	case m.Version != wire.Version:
		return fmt.Errorf("memif version %#x is not %#x", m.Version, wire.Version)
	case m.Mode != wire.ModeEthernet && m.Mode != wire.ModeIP:
		return errors.New("only the Ethernet and IP modes are supported")
	case d.options.IP && m.Mode != wire.ModeIP:
		return errors.New("the server has mode=ip, and the client does not")
	case d.options.Secret != "" && !secretMatches(wire.Text(m.Secret[:]), d.options.Secret):
		return errors.New("the secret is wrong or missing")
	}
	return nil
}

// secretMatches also takes as much of a full-length secret as most clients send.
func secretMatches(given, secret string) bool {
	if len(given) == shortSecret {
		secret = secret[:min(len(secret), shortSecret)]
	}
	return subtle.ConstantTimeCompare([]byte(given), []byte(secret)) == 1
}

// accept runs the session of an admitted client, and returns why it ended.
func (d *device) accept(c channel, client *wire.Init) error {
	defer context.AfterFunc(d.ctx, func() { c.abort(errStopped) })()
	h := handshake{session: newSession(d, c)}
	defer h.session.release()
	h.session.ip = client.Mode == wire.ModeIP
	for done := false; !done; {
		if err := c.send(&wire.Ack{}); err != nil {
			return err
		}
		m, fd, err := c.receive()
		if err != nil {
			return err
		}
		switch m := m.(type) {
		case *wire.AddRegion:
			err = h.addRegion(m, fd)
		case *wire.AddRing:
			err = h.addRing(m, fd)
		case *wire.Connect:
			done, err = true, h.session.start()
		default:
			err = fmt.Errorf("the client sent %T during the handshake", m)
		}
		if err != nil {
			return err
		}
	}
	var m wire.Connected
	wire.SetText(m.Name[:], d.setup.Name)
	if err := c.send(&m); err != nil {
		return err
	}
	return d.serve(h.session, c, wire.Text(client.Name[:]))
}

// handshake is a server's session being described by its client.
type handshake struct {
	session *session
	mapped  [][]byte
}

func (h *handshake) addRegion(m *wire.AddRegion, fd int) error {
	defer unixsock.CloseAll([]int{fd})
	if int(m.Index) != len(h.mapped) || m.Index >= maxRegions {
		return fmt.Errorf("region %d is out of order, or past the limit of %d", m.Index, maxRegions)
	}
	mapping, err := shm.Map(fd, 0, m.Size)
	if err != nil {
		return fmt.Errorf("region %d: %w", m.Index, err)
	}
	h.session.cleanup = append(h.session.cleanup, mapping.Close)
	h.session.addRegion(mapping.Bytes)
	if h.mapped = append(h.mapped, mapping.Bytes); m.Index == poolRegion {
		h.session.loan = new(loan)
	}
	return nil
}

func (h *handshake) addRing(m *wire.AddRing, fd int) error {
	s := h.session
	s.ownEventFD(eventfd.FD(fd))
	rings := &s.tx
	if m.Flags&wire.RingToServer != 0 {
		rings = &s.rx
	}
	switch {
	case int(m.Index) >= maxRings:
		return fmt.Errorf("ring %d is past the limit of %d", m.Index, maxRings)
	case int(m.Index) != len(*rings):
		return fmt.Errorf("ring %d is out of order", m.Index)
	case int(m.Region) >= len(h.mapped):
		return fmt.Errorf("ring %d is in unknown region %d", m.Index, m.Region)
	case m.Log2Size > maxLog2RingSize:
		return fmt.Errorf("ring %d has 2^%d slots, over the limit of 2^%d", m.Index, m.Log2Size, maxLog2RingSize)
	case eventfd.FD(fd).Foreign():
		return fmt.Errorf("ring %d's interrupt is not an eventfd", m.Index)
	case m.PrivateHeaderSize != 0:
		return errors.New("private headers are not supported")
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return fmt.Errorf("ring %d's interrupt: %w", m.Index, err)
	}
	r, err := newRing(s, h.mapped[m.Region], m.Offset, 1<<m.Log2Size, true, eventfd.FD(fd))
	if err != nil {
		return err
	}
	*rings = append(*rings, r)
	return nil
}
