package mlx5model

import (
	"slices"
	"sync"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// maxWireBytes bounds the frames that wait in each direction.
const maxWireBytes = 64 << 20

// wire is the port's cable.
type wire struct {
	unplugged bool
	peer      func(frame []byte) // nil keeps frames in sent
	sent      [][]byte
	sentBytes int

	mu sync.Mutex
	// inbox has frames, each after a 4-byte length. It trades places with spare.
	inbox, spare []byte
}

// Inject queues a copy of a frame, without its FCS, for the next Poll. A short
// one is padded. It reports false if too many are waiting. Unlike the other
// methods it may be called from anywhere, a peer function included.
func (m *Model) Inject(frame []byte) bool {
	w := &m.wire
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.inbox)+len(frame) > maxWireBytes {
		return false
	}
	w.inbox = be.AppendUint32(w.inbox, uint32(max(len(frame), minFrame)))
	w.inbox = pad(append(w.inbox, frame...), len(w.inbox))
	return true
}

// InjectTogether is Inject for frames that are to arrive in one Poll. It must not be
// called from a peer function.
func (m *Model) InjectTogether(frames ...[]byte) {
	m.do(func() {
		for _, frame := range frames {
			m.Inject(frame)
		}
	})
}

// take empties the inbox. Its result is valid until the next call.
func (w *wire) take() []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inbox, w.spare = w.spare[:0], w.inbox
	return w.spare
}

func (m *Model) receiveInjected() (worked bool) {
	for frames := m.wire.take(); len(frames) > 0; worked = true {
		end := 4 + be.Uint32(frames)
		m.receive(frames[4:end])
		frames = frames[end:]
	}
	return worked
}

// putOnWire sends a frame through the port.
func (m *Model) putOnWire(frame []byte) {
	w := &m.wire
	switch {
	case !m.linkUp():
		return
	case len(frame)+fcsSize > int(m.port.mtu):
		m.port.sendErrors.add(frame)
		return
	case w.peer != nil:
		w.peer(frame)
	case w.sentBytes+len(frame) <= maxWireBytes:
		w.sent, w.sentBytes = append(w.sent, slices.Clone(frame)), w.sentBytes+len(frame)
	}
	m.port.sent.count(frame)
}

// Sent returns and forgets the frames that were sent while there was no peer.
func (m *Model) Sent() (frames [][]byte) {
	m.do(func() { frames, m.wire.sent, m.wire.sentBytes = m.wire.sent, nil, 0 })
	return frames
}

// SetPeer passes sent frames to a function, in place of loopback, or with nil
// keeps them for Sent. The function runs inside the model: it must not block,
// keep the frame, or call any method but Inject.
func (m *Model) SetPeer(peer func(frame []byte)) { m.do(func() { m.wire.peer = peer }) }

// Join connects two adapters by a cable.
func Join(a, b *Model) {
	a.SetPeer(func(frame []byte) { b.Inject(frame) })
	b.SetPeer(func(frame []byte) { a.Inject(frame) })
}

// SetLink plugs the cable in or pulls it out, at this end.
func (m *Model) SetLink(up bool) {
	m.do(func() { m.changeLink(func() { m.wire.unplugged = !up }) })
}

func (m *Model) linkUp() bool { return !m.wire.unplugged && !m.port.shutDown }

// changeLink runs change, and raises an event if the link went up or down.
func (m *Model) changeLink(change func()) {
	const down, active, portAt = 1, 4, 8 // in Linux's device.h
	was := m.linkUp()
	if change(); m.linkUp() == was {
		return
	}
	event := prm.EQE{SubType: active}
	if was {
		event.SubType = down
	}
	event.Data[portAt] = 1 << 4
	m.raise(prm.EventPortChange, event)
}
