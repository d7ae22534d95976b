package ethdev

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/device/mirror"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/mbuf"
)

// MirrorConfig says what a [Mirror] copies.
type MirrorConfig struct {
	Rx, Tx bool
	// Drops adds the packets that the queues of those directions drop while they have
	// them in a buffer. OnlyDrops copies those and no others.
	Drops, OnlyDrops bool
	// Filter, unless it is nil, chooses the packets to copy. It runs on the goroutines
	// of all the queues at once, and must neither change nor keep a packet.
	Filter func(mbuf.Buf) bool
	// SnapLen is the most bytes kept of a packet: at most, and by default, 262144.
	SnapLen int
	// BufferSize is the memory for copies that await Drain, up to 1 GiB. Each queue
	// gets a share of at least 256 KiB, and another for its drops.
	BufferSize int

	_ [0]func() // not comparable, so that it can gain a list
}

// Mirror gets copies of the packets that a port receives, sends or drops. A queue never
// waits for it: a copy that finds no room is counted by Lost. Package
// telemetry/capture serves mirrors to other processes.
//
// One goroutine may call Drain; any may call the other methods.
type Mirror struct {
	tap    *mirror.Tap
	reason func(number int) string // names what was given to Ring.Record, less one
	close  func()
	done   chan struct{}
	end    func() // closes done
}

// MirroredPacket is a copy of a packet as it is on the wire.
type MirroredPacket struct {
	UnixNano int64
	Sent     bool // it is of a transmit queue
	Queue    int
	WireLen  int
	Lost     uint64 // on its queue, since the packet before it
	Data     []byte // valid until the next packet is asked for
	Dropped  string // the reason, if it was dropped
}

func newMirror(config MirrorConfig, sources []mirror.Source) (*Mirror, error) {
	const maxSnapLen, maxBufferSize = mirror.MinRingSize, 1 << 30
	if config.SnapLen < 0 || config.SnapLen > maxSnapLen || config.BufferSize < 0 || config.BufferSize > maxBufferSize {
		return nil, fmt.Errorf("a mirror takes a SnapLen of up to %d and a BufferSize of up to %d", maxSnapLen, maxBufferSize)
	}
	m := &Mirror{tap: mirror.NewTap(sources, config.BufferSize, cmp.Or(config.SnapLen, maxSnapLen), config.Filter), done: make(chan struct{})}
	m.end = sync.OnceFunc(func() { close(m.done) })
	return m, nil
}

// sources lists the queues to copy from: once for what they move, and then once for
// what they drop. It also returns how many are of the first kind.
func (c MirrorConfig) sources(rx, tx int) (sources []mirror.Source, moving int) {
	for i := range rx + tx {
		if i < rx && c.Rx {
			sources = append(sources, mirror.Source{Queue: i})
		} else if i >= rx && c.Tx {
			sources = append(sources, mirror.Source{Sent: true, Queue: i - rx})
		}
	}
	switch {
	case c.OnlyDrops:
		return sources, 0
	case c.Drops:
		return append(sources, sources...), len(sources)
	}
	return sources, len(sources)
}

// Mirror starts copying the port's packets. A port has one mirror at a time, and
// pays nothing without one. A burst that is under way may be left out.
func (p *Port) Mirror(config MirrorConfig) (*Mirror, error) {
	rx, tx := p.QueueCounts()
	sources, moving := config.sources(rx, tx)
	m, err := newMirror(config, sources)
	if err != nil {
		return nil, p.named(err)
	}
	m.reason = func(number int) string { return DropReason(number).String() }
	m.close = func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.detach(m)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.life.Closed():
		return nil, p.named(ErrClosed)
	case rx != len(p.rx) || tx != len(p.tx):
		return nil, p.named(errors.New("its queues have just changed; try again"))
	case p.mirror != nil:
		return nil, p.named(errors.New("it is already being captured, and a port serves one capture at a time; end the other first"))
	}
	p.mirror = m
	for i, source := range sources {
		queues := p.rx
		if source.Sent {
			queues = p.tx
		}
		if q := queues[source.Queue]; i < moving {
			q.setMirror(m.tap.Rings[i])
		} else {
			q.dropMirror.Store(m.tap.Rings[i])
		}
	}
	return m, nil
}

// MirrorProgramDrops starts copying the packets that the program gives to
// [eal.Counter.AddPacket] under its own drop reasons. It uses the config's Filter,
// SnapLen and BufferSize. A copy's Queue is the index of the worker, or for any other
// goroutine the number of workers. A runtime may have several such mirrors.
func MirrorProgramDrops(rt *eal.Runtime, config MirrorConfig) (*Mirror, error) {
	sources, _ := MirrorConfig{Rx: true}.sources(rt.Workers()+1, 0)
	m, err := newMirror(config, sources)
	if err != nil {
		return nil, err
	}
	var counters []*eal.Counter
	m.reason = func(number int) string {
		if number >= len(counters) {
			counters = rt.Counters()
		}
		return cmp.Or(counters[number].Name(), "unnamed")
	}
	var others sync.Mutex
	stop := eal.Shared[workers.DropWatch](rt).Watch(func(worker, counter int, b mbuf.Buf) {
		if worker == workers.NoWorker {
			others.Lock()
			defer others.Unlock()
			worker = len(sources) - 1
		}
		m.tap.Rings[worker].Record(counter+1, b)
	})
	m.close = func() {
		stop()
		m.end()
	}
	return m, nil
}

// Drain yields and removes the copies that were waiting when it began, oldest first.
func (m *Mirror) Drain() iter.Seq[MirroredPacket] {
	return func(yield func(MirroredPacket) bool) {
		DrainMirrors(m)(func(_ int, p MirroredPacket) bool { return yield(p) })
	}
}

// DrainMirrors is [Mirror.Drain] for several mirrors, whose copies it merges in order
// of time. It yields each with the index of its mirror.
func DrainMirrors(mirrors ...*Mirror) iter.Seq2[int, MirroredPacket] {
	taps := make([]*mirror.Tap, len(mirrors))
	for i, m := range mirrors {
		taps[i] = m.tap
	}
	return func(yield func(int, MirroredPacket) bool) {
		mirror.Drain(taps...)(func(i int, p mirror.Packet) bool {
			out := MirroredPacket{UnixNano: p.UnixNano, Sent: p.Sent, Queue: p.Queue, WireLen: p.WireLen, Lost: p.Lost, Data: p.Data}
			if p.Reason != mirror.Moved {
				out.Dropped = mirrors[i].reason(p.Reason - 1)
			}
			return yield(i, out)
		})
	}
}

// Lost returns how many packets have found no room.
func (m *Mirror) Lost() uint64 { return m.tap.Lost() }

// Done is closed once the mirror or its port is.
func (m *Mirror) Done() <-chan struct{} { return m.done }

// Close ends the copying, and may be called more than once. Drain still yields what is left.
func (m *Mirror) Close() { m.close() }

// detach needs p.mu.
func (p *Port) detach(m *Mirror) {
	if m.end(); p.mirror == m {
		p.mirror = nil
		p.eachQueue(func(q *Queue) {
			q.setMirror(nil)
			q.dropMirror.Store(nil)
		})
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
func (q *Queue) transmitMirrored(run []mbuf.Buf, bytes int) (sent int) {
	ring := q.mirror.Load()
	if ring == nil || len(run) == 0 {
		return q.transmit(run, bytes)
	}
	for full := false; !full && sent < len(run); {
		piece := run[sent:min(len(run), sent+mirror.MaxBurst)]
		if len(piece) < len(run) {
			bytes = mbuf.Summarize(piece).Bytes
		}
		ring.Stage(piece)
		q.staging = ring
		n := q.transmit(piece, bytes)
		q.staging = nil
		ring.Commit(n)
		sent, full = sent+n, n < len(piece)
	}
	return sent
}
