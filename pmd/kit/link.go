package kit

import (
	"sync"

	"github.com/gopmd/gopmd/ethdev"
)

// LinkState is a link that comes and goes with a peer. It provides a Backend's
// Link, and is safe for concurrent use.
type LinkState struct {
	mu   sync.Mutex
	link ethdev.Link
}

func (s *LinkState) Link() ethdev.Link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link
}

// Record sets the link's state, and calls changed, which is Setup.Changed, if that is news.
func (s *LinkState) Record(link ethdev.Link, changed func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if link != s.link {
		s.link = link
		changed()
	}
}
