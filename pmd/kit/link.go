package kit

import (
	"sync"
	"sync/atomic"

	"github.com/gopmd/gopmd/ethdev"
)

// LinkState is a link that comes and goes, until a fatal error takes it down for
// good. It starts down, provides a Backend's Link, and is safe for concurrent use.
type LinkState struct {
	up    atomic.Bool
	fault atomic.Pointer[error]

	mu   sync.Mutex
	link ethdev.Link
}

// Link returns the state of the link. After Fail, its reason is that error.
func (s *LinkState) Link() ethdev.Link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link
}

// Up is Link().Up, and is cheap enough for every burst.
func (s *LinkState) Up() bool { return s.up.Load() }

// Record sets the link's state, and calls changed, which is Setup.Changed, if that
// is news. It does nothing after Fail.
func (s *LinkState) Record(link ethdev.Link, changed func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if link != s.link && s.Fault() == nil {
		s.link = link
		s.up.Store(link.Up)
		changed()
	}
}

// Fail takes the link down for good, and logs why. Only the first error counts, as
// later ones tend to be its effects.
func (s *LinkState) Fail(cause error, setup *ethdev.Setup) {
	if !s.fault.CompareAndSwap(nil, new(cause)) {
		return
	}
	s.mu.Lock()
	s.link = ethdev.Link{Reason: cause.Error()}
	s.up.Store(false)
	s.mu.Unlock()
	setup.Log.Error().Err(cause).Msg("the port is down until it is opened again")
	setup.Changed()
}

// Fault returns the first error given to Fail, or nil. It is cheap enough for every burst.
func (s *LinkState) Fault() error {
	if err := s.fault.Load(); err != nil {
		return *err
	}
	return nil
}
