//go:build amd64 || arm64

package sockets

import (
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A gate is where one direction of a socket waits. Calls take turns through its mutex, so only one
// of them waits at a time, and it needs no select.
type gate struct {
	sync.Mutex
	ready   chan struct{}
	cause   atomic.Pointer[error] // of the socket's end
	expired atomic.Bool

	timing   sync.Mutex
	deadline time.Time
	timer    *time.Timer
}

func newGate() gate { return gate{ready: make(chan struct{}, 1)} }

// signal has the waiting call, or else the next, look again.
func (g *gate) signal() {
	select {
	case g.ready <- struct{}{}:
	default:
	}
}

func (g *gate) wait() { <-g.ready }

// ended returns nil while the socket is open.
func (g *gate) ended() error {
	if cause := g.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// err returns why a call must give up, if it must.
func (g *gate) err() error {
	if err := g.ended(); err != nil || !g.expired.Load() {
		return err
	}
	return os.ErrDeadlineExceeded
}

// end reports false if the gate had ended.
func (g *gate) end(cause error) bool {
	if !g.cause.CompareAndSwap(nil, &cause) {
		return false
	}
	_ = g.setDeadline(time.Time{}) // stops the timer
	g.signal()
	return true
}

func (g *gate) setDeadline(t time.Time) error {
	g.timing.Lock()
	defer g.timing.Unlock()
	if !g.deadline.IsZero() {
		g.timer.Stop()
		g.deadline = time.Time{}
	}
	if err := g.ended(); err != nil || t.IsZero() {
		g.expired.Store(false)
		return err
	}
	now := time.Now()
	left := t.Sub(now)
	if g.expired.Store(left <= 0); left <= 0 {
		g.signal()
		return nil
	}
	if g.deadline = now.Add(left); g.timer == nil {
		g.timer = time.AfterFunc(left, g.expire)
	} else {
		g.timer.Reset(left)
	}
	return nil
}

func (g *gate) expire() {
	g.timing.Lock()
	defer g.timing.Unlock()
	if !g.deadline.IsZero() && time.Until(g.deadline) <= 0 { // or else it has been moved
		g.expired.Store(true)
		g.signal()
	}
}
