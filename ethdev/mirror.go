package ethdev

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/gopmd/gopmd/internal/device/mirror"
	"github.com/gopmd/gopmd/mbuf"
)

// MirrorConfig says what a [Mirror] copies.
type MirrorConfig struct {
	Rx, Tx bool
	// SnapLen is the most bytes kept of a packet: at most, and by default, 262144.
	SnapLen int
	// BufferSize is the memory for copies that await Drain, up to 1 GiB. Each queue
	// gets a share, and at least 256 KiB.
	BufferSize int

	_ [0]func() // not comparable, so that it can gain a list
}

// Mirror gets copies of the packets that a port receives and sends. A queue never
// waits for it: a copy that finds no room is counted by Lost. Package
// telemetry/capture serves mirrors to other processes.
//
// One goroutine may call Drain; any may call the other methods.
type Mirror struct {
	port *Port
	tap  *mirror.Tap
	done chan struct{}
	end  func() // closes done
}

// MirroredPacket is a copy of a packet as it is on the wire.
type MirroredPacket struct {
	UnixNano int64
	Sent     bool
	Queue    int
	WireLen  int
	Lost     uint64 // on its queue, since the packet before it
	Data     []byte // valid until the next packet is asked for
}

// Mirror starts copying the port's packets. A port has one mirror at a time, and
// pays nothing without one. A burst that is under way may be left out.
func (p *Port) Mirror(config MirrorConfig) (*Mirror, error) {
	const maxSnapLen, maxBufferSize = mirror.MinRingSize, 1 << 30
	if config.SnapLen < 0 || config.SnapLen > maxSnapLen || config.BufferSize < 0 || config.BufferSize > maxBufferSize {
		return nil, p.named(fmt.Errorf("a mirror takes a SnapLen of up to %d and a BufferSize of up to %d", maxSnapLen, maxBufferSize))
	}
	allRx, allTx := p.QueueCounts()
	var rx, tx int
	if config.Rx {
		rx = allRx
	}
	if config.Tx {
		tx = allTx
	}
	m := &Mirror{port: p, tap: mirror.NewTap(rx, tx, config.BufferSize, cmp.Or(config.SnapLen, maxSnapLen)), done: make(chan struct{})}
	m.end = sync.OnceFunc(func() { close(m.done) })

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.life.Closed():
		return nil, p.named(ErrClosed)
	case allRx != len(p.rx) || allTx != len(p.tx):
		return nil, p.named(errors.New("its queues have just changed; try again"))
	case p.mirror != nil:
		return nil, p.named(errors.New("it is already being captured, and a port serves one capture at a time; end the other first"))
	}
	p.mirror = m
	for i, ring := range m.tap.Rx {
		p.rx[i].setMirror(ring)
	}
	for i, ring := range m.tap.Tx {
		p.tx[i].setMirror(ring)
	}
	return m, nil
}

// Drain yields and removes the copies that were waiting when it began, oldest first.
func (m *Mirror) Drain() iter.Seq[MirroredPacket] {
	return func(yield func(MirroredPacket) bool) {
		m.tap.Drain()(func(p mirror.Packet) bool { return yield(MirroredPacket(p)) })
	}
}

// Lost returns how many packets have found no room.
func (m *Mirror) Lost() uint64 { return m.tap.Lost() }

// Done is closed once the mirror or its port is.
func (m *Mirror) Done() <-chan struct{} { return m.done }

// Close ends the copying, and may be called more than once. Drain still yields what is left.
func (m *Mirror) Close() {
	m.port.mu.Lock()
	defer m.port.mu.Unlock()
	m.detach()
}

func (m *Mirror) detach() {
	p := m.port
	if m.end(); p.mirror == m {
		p.mirror = nil
		p.eachQueue(func(q *Queue) { q.setMirror(nil) })
	}
}

// setMirror needs port.mu.
func (q *Queue) setMirror(ring *mirror.Ring) {
	q.mirror.Store(ring)
	q.setDetour(detourMirror, ring != nil)
}

// transmitMirrored is transmit with a copy for the capture, if there is one. The
// copy is made first, as the driver may free what it takes, and is published once
// it is known what that was.
func (q *Queue) transmitMirrored(run []mbuf.Buf, bytes int) int {
	ring := q.mirror.Load()
	if ring == nil || len(run) == 0 {
		return q.transmit(run, bytes)
	}
	ring.Stage(run)
	q.staging = ring
	n := q.transmit(run, bytes)
	q.staging = nil
	ring.Commit(n)
	return n
}
