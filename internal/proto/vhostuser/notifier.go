package vhostuser

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/unixsock"
)

// Notifier is a page of a file, to whose start a guest can write a ring's index in
// place of a kick. The file stays open until the Server is closed.
type Notifier struct {
	FD     int
	Offset uint64
}

// BackendHostNotifier is the back end's request that passes a Notifier, with a
// NotifierArea and a descriptor. Its number is not one of the front end's.
const BackendHostNotifier Request = 3

// NotifierArea is where in its file a ring's Notifier lies.
type NotifierArea struct{ Ring, Size, Offset uint64 }

func (s *session) setChannel(m *Message) error {
	if s.protocol&ProtocolHostNotifier == 0 {
		return errors.New("requests from the back end were not negotiated")
	}
	if err := m.wantFDs(1); err != nil {
		return err
	}
	unixsock.CloseAll(s.channel)
	s.channel, m.FDs = m.FDs, nil
	return nil
}

// offerNotifier waits for nothing, since QEMU reads no request while it awaits a reply.
// A front end that misses or refuses the offer goes on kicking.
func (s *session) offerNotifier(ring int) {
	if s.channel == nil || s.protocol&ProtocolHostNotifier != ProtocolHostNotifier {
		return
	}
	n := s.config.Notifier
	offer := New(BackendHostNotifier, NotifierArea{uint64(ring), uint64(os.Getpagesize()), n.Offset})
	_ = unix.Sendmsg(s.channel[0], offer.Bytes(), unix.UnixRights(n.FD), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}
