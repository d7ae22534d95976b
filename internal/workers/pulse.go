package workers

import (
	"sync"
	"time"
)

// Pulse finds workers that have stopped turning, without waiting for any. It is safe for concurrent use.
type Pulse struct {
	crew *Crew

	mu    sync.Mutex
	asked []question
}

// question is a request to check in, which a worker answers by leaving that epoch.
type question struct {
	epoch uint64
	at    time.Duration
}

// NewPulse returns a Pulse that has asked nothing yet.
func NewPulse(crew *Crew) *Pulse {
	return &Pulse{crew: crew, asked: make([]question, len(crew.workers))}
}

// Take asks each worker to check in, and returns for how long each has left an
// earlier call unanswered. That is zero for a worker that is offline.
func (p *Pulse) Take(at time.Duration) []time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	silent := make([]time.Duration, len(p.asked))
	for i := range p.asked {
		w := &p.crew.workers[i]
		switch epoch := w.epoch.Load(); {
		case epoch&1 == 0:
		case epoch == p.asked[i].epoch:
			silent[i] = at - p.asked[i].at
		default:
			p.asked[i] = question{epoch, at}
			w.Requests.Or(checkIn)
		}
	}
	return silent
}

// Running reports whether a worker has started, and has neither returned nor been told to.
func (c *Crew) Running() bool {
	for i := range c.workers {
		if w := &c.workers[i]; w.thread.Load() != 0 && w.Requests.Load()&stop == 0 {
			return true
		}
	}
	return false
}
