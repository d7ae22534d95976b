package soft

import (
	"sync"

	"github.com/rs/zerolog"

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

// Record sets the link's state, and logs a change unless told to be quiet, as
// when the port is opening or closing.
func (s *LinkState) Record(link ethdev.Link, log zerolog.Logger, quiet bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case link == s.link || quiet:
	case link.Up:
		log.Info().Msg("link up")
	default:
		log.Info().Str("reason", link.Reason).Msg("link down")
	}
	s.link = link
}
