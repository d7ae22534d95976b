// Package cable has what the models of network adapters share: the cable, and
// offloads on plain bytes, which share no mistake with those that drivers do on buffers.
package cable

import (
	"cmp"
	"slices"
	"sync"
)

const (
	// length is how many frames wait for a receiver before the sender must.
	length = 256
	// maxCollected is how many frames wait for Collect before more are discarded.
	maxCollected = 4096
	maxArriving  = 1 << 16
)

// End is a model's end of a cable that loses nothing: frames wait until the receiver
// has buffers. The zero value is plugged in, and collects what is sent. Any goroutine may use it.
type End struct {
	mu                  sync.Mutex
	peer                *End
	arriving, collected [][]byte
	unplugged           bool
	err                 error
}

func (e *End) locked(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
}

// Join lays a cable between two ends. An end that is joined to itself is a loop.
func Join(a, b *End) {
	a.locked(func() { a.peer = b })
	b.locked(func() { b.peer = a })
}

// Inject has a copy of a frame arrive. It reports false if 65536 are waiting.
func (e *End) Inject(frame []byte) (taken bool) {
	e.locked(func() {
		if taken = len(e.arriving) < maxArriving; taken {
			e.arriving = append(e.arriving, slices.Clone(frame))
		}
	})
	return taken
}

// Collect returns the frames sent since the last call, up to the first 4096, by an end that is not joined.
func (e *End) Collect() (frames [][]byte) {
	e.locked(func() { frames, e.collected = e.collected, nil })
	return frames
}

// SetLink plugs the cable in, or pulls it out.
func (e *End) SetLink(up bool) { e.locked(func() { e.unplugged = !up }) }

// Up reports whether the cable is plugged in.
func (e *End) Up() (up bool) {
	e.locked(func() { up = !e.unplugged })
	return up
}

// Object records a rule that a driver has broken.
func (e *End) Object(err error) { e.locked(func() { e.err = cmp.Or(e.err, err) }) }

// Err returns the first error given to Object.
func (e *End) Err() (err error) {
	e.locked(func() { err = e.err })
	return err
}

// Room returns how many more frames may be sent for now. It may be negative.
func (e *End) Room() int {
	var peer *End
	room := length
	if e.locked(func() { peer = e.peer }); peer != nil {
		peer.locked(func() { room -= len(peer.arriving) })
	}
	return room
}

// Send puts frames on the cable, which then owns them.
func (e *End) Send(frames ...[]byte) {
	var peer *End
	e.locked(func() {
		if peer = e.peer; e.unplugged {
			frames = nil
		} else if peer == nil {
			e.collected = append(e.collected, frames[:min(len(frames), maxCollected-len(e.collected))]...)
		}
	})
	if peer != nil {
		peer.locked(func() { peer.arriving = append(peer.arriving, frames...) })
	}
}

// Deliver offers up to so many waiting frames to receive, which reports false to keep one
// waiting. It reports whether any went. Frames are lost while the cable is out.
// Only the model calls it.
func (e *End) Deliver(most int, receive func(frame []byte) bool) (worked bool) {
	var waiting [][]byte
	e.locked(func() { waiting = e.arriving })
	n, up := 0, e.Up()
	for n < min(most, len(waiting)) && (!up || receive(waiting[n])) {
		n++
	}
	e.locked(func() {
		clear(e.arriving[:n]) // or the array would keep them alive
		e.arriving = e.arriving[n:]
	})
	return n > 0
}
