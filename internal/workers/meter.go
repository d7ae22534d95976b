package workers

import (
	"sync"
	"time"
)

const (
	// Hold is how long a Meter should watch after a reading: longer than the
	// interval of any monitoring system.
	Hold = 5 * time.Minute
	// warmUp gives the first reading something to show.
	warmUp = 100 * time.Millisecond
)

// Meter watches a crew only while somebody takes readings. It is safe for concurrent use.
type Meter struct {
	crew *Crew
	hold time.Duration

	mu      sync.Mutex
	release func()
	timer   *time.Timer // calls release; nil before the first reading
}

// NewMeter returns a Meter that watches until hold has passed without a reading.
func NewMeter(crew *Crew, hold time.Duration) *Meter { return &Meter{crew: crew, hold: hold} }

// Usage is [Crew.Usage]. If the Meter was not watching, it starts, and waits a moment.
func (m *Meter) Usage() (watched time.Duration, busy []time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.timer == nil || !m.timer.Stop() {
		m.release = m.crew.Watch()
		time.Sleep(warmUp)
	}
	m.timer = time.AfterFunc(m.hold, m.release)
	return m.crew.Usage()
}

// Stop stops watching until the next reading.
func (m *Meter) Stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.timer != nil && m.timer.Stop() {
		m.release()
	}
}
