package memif

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

// session is the shared memory of one connection. It lasts until the control
// goroutine and every queue have let go, so a peer that leaves pulls nothing
// from under a burst.
type session struct {
	regions []region
	rx, tx  []*ring
	abort   func(cause error) // ends the connection; any goroutine may call it
	ended   atomic.Bool
	ip      bool  // the rings carry no Ethernet headers
	loan    *loan // a server's, if the client may be zero-copy

	log     zerolog.Logger
	holders atomic.Int32
	cleanup []func() error
}

// region is a piece of shared memory that descriptors point into.
type region struct {
	addr uintptr
	size uint64
}

func newSession(d *device, c channel) *session {
	s := &session{abort: c.abort, log: d.setup.Log}
	s.holders.Store(1)
	return s
}

func (s *session) addRegion(memory []byte) {
	s.regions = append(s.regions, region{shm.Addr(memory), uint64(len(memory))})
}

func (s *session) ownEventFD(fd eventfd.FD) {
	s.cleanup = append(s.cleanup, func() error { fd.Close(); return nil })
}

// start readies the rings for the queues, once the peer knows them all.
func (s *session) start() error {
	err := shm.ErrFault
	shm.Guard(func() {
		for _, r := range slices.Concat(s.rx, s.tx) {
			if r.regions = s.regions; r.header.Cookie != wire.Cookie {
				err = errors.New("a ring does not start with the memif cookie")
				return
			}
		}
		for _, r := range s.rx {
			r.header.Flags = wire.MaskInterrupt
			if r.bufferSize != 0 {
				r.offerOwnBuffers()
			}
		}
		err = nil
	})
	return err
}

// end tells the queues, asleep or not, that the peer is gone.
func (s *session) end() {
	s.ended.Store(true)
	for _, r := range s.rx {
		r.signal()
	}
}

func (s *session) release() {
	if s.holders.Add(-1) > 0 {
		return
	}
	for _, free := range s.cleanup {
		if err := free(); err != nil {
			s.log.Error().Err(err).Msg("freeing a connection's memory")
		}
	}
}

// inbox passes rings from the control goroutine to a queue's.
type inbox struct {
	ring    *ring   // in use; the queue's goroutine owns it
	others  []*ring // of the same session, which take turns with ring
	turn    int
	waiting atomic.Pointer[ring]
}

// deliver returns the ring before r if the queue never came to it. The caller
// must release that one's session.
func (in *inbox) deliver(r *ring) (unseen *ring) {
	r.session.holders.Add(1)
	return in.waiting.Swap(r)
}

// current returns the ring to use, or nil.
func (in *inbox) current() *ring {
	if in.ring == nil && in.waiting.Load() != nil {
		in.ring = in.waiting.Swap(nil)
		in.others = in.ring.siblings
	}
	return in.ring
}

// rotate puts the next of the queue's rings in use. There must be others.
func (in *inbox) rotate() {
	in.turn = (in.turn + 1) % len(in.others)
	in.ring, in.others[in.turn] = in.others[in.turn], in.ring
}

// retire lets go of the ring in use.
func (in *inbox) retire() {
	in.ring.freeLent()
	if len(in.others) > 0 {
		in.ring, in.others = in.others[0], in.others[1:]
		return
	}
	in.ring.session.release()
	in.ring = nil
}

// fail ends the connection over something that the peer did to the ring in use.
func (in *inbox) fail(cause error) {
	in.ring.session.abort(cause)
	in.retire()
}

func (in *inbox) close() {
	for in.current() != nil {
		in.retire()
	}
}
