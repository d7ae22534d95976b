package forward

import (
	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// stream joins a receive queue to a transmit queue. Only its worker touches it.
type stream struct {
	_      cpu.CacheLinePad
	rx     *ethdev.RxQueue // nil if there is none, or it is no longer read
	tx     *ethdev.TxQueue // nil if there is none
	output *ethdev.TxQueue // tx, while the stream depends on it and it has not failed
	cache  *mbuf.Cache
	burst  []mbuf.Buf
	// change does the mode's work on a received burst and returns what to send,
	// which is a prefix of it. It is nil if there is no work.
	change    func(*stream, []mbuf.Buf) []mbuf.Buf
	generator *generator // nil unless the stream is generating
	repair    bool
	patient   bool       // packets wait for the output instead of being dropped
	held      []mbuf.Buf // received packets that are waiting; part of burst
	// starting is set until the output's link is up and the first opening burst has left.
	starting bool
	opening  *generator // of TxFirst's bursts
	openings int        // those that are still to leave, or 1 while only the link is awaited

	unanswered   int64 // generated frames, less those received
	untilTending int   // turns
	recording    bool  // the input is recorded, and has not ended
	retired      bool

	own, peer packet.MAC // of the output port
	stopwatch *stopwatch // nil unless it times round trips
	route     route
	engine    *Engine
	_         cpu.CacheLinePad
}

var changes = map[Mode]func(*stream, []mbuf.Buf) []mbuf.Buf{
	MAC:      (*stream).readdress,
	MACSwap:  (*stream).swap,
	Checksum: (*stream).resum,
	RxOnly:   (*stream).discard,
	FlowGen:  (*stream).discard,
	ICMPEcho: (*stream).answer,
}

func (e *Engine) newStream(r route, cache, txCache *mbuf.Cache, rx *ethdev.RxQueue, tx *ethdev.TxQueue) *stream {
	c := &e.config
	s := &stream{
		rx: rx, tx: tx, cache: cache, burst: newBurst(c.Burst), change: changes[r.mode],
		repair: c.FixChecksums, patient: r.recorded || c.Retry, recording: r.recorded,
		own: e.ports[r.output].Info().MAC, peer: c.peerOf(r.output), route: r, engine: e,
	}
	if c.Latency && r.mode == FlowGen && rx != nil {
		s.stopwatch, s.change = &stopwatch{key: e.key}, (*stream).measure
		if e.ports[r.input].Driver() == "net_null" {
			s.change = (*stream).ignore
		}
	}
	if r.mode != RxOnly {
		s.output = tx
	}
	switch {
	case tx == nil:
	case r.mode.generates():
		s.generator = newGenerator(s, r.mode, txCache)
	case c.TxFirst:
		s.starting, s.opening, s.openings = true, newGenerator(s, TxOnly, txCache), 1+c.MoreBursts
		e.opening.Add(1)
	case s.patient && r.mode != RxOnly:
		s.starting, s.openings = true, 1
	}
	return s
}

// newBurst returns n handles that share no cache line with another worker's.
func newBurst(n int) []mbuf.Buf {
	const pad = 32
	return make([]mbuf.Buf, pad+n+pad)[pad : pad+n]
}

// poll takes one turn, which never blocks, and returns how many packets moved.
func (s *stream) poll() (moved int) {
	if s.untilTending--; s.untilTending < 0 {
		s.tendOutput()
	}
	if s.openings > 0 {
		moved = s.start()
	}
	if len(s.held) > 0 {
		return moved + s.sendHeld()
	}
	if s.rx != nil {
		if n := s.rx.Receive(s.burst); n > 0 {
			s.forward(s.burst[:n])
			moved += n
			if s.repliesFirst(n) {
				return moved
			}
		} else if err := s.rx.Err(); err != nil {
			s.endInput(err)
		}
	}
	if s.generator != nil {
		n := s.generator.send()
		s.unanswered += int64(n)
		moved += n
	}
	return moved
}

// repliesFirst counts n received packets, and reports whether a paced generator should
// take more before it sends. One that caught up at full speed after a stall would
// overflow its own receive ring, and blame the peer for the loss.
func (s *stream) repliesFirst(n int) bool {
	if s.generator == nil || s.engine.config.Rate == 0 {
		return false
	}
	s.unanswered = max(s.unanswered-int64(n), 0)
	return n == len(s.burst) && s.unanswered > 0
}

func (s *stream) forward(bufs []mbuf.Buf) {
	if s.repair {
		for _, b := range bufs {
			packet.RepairChecksum(b)
		}
	}
	if s.change != nil {
		bufs = s.change(s, bufs)
	}
	switch {
	case len(bufs) == 0:
	case s.patient || s.starting:
		s.held = bufs
		s.sendHeld()
	default:
		s.tx.SendOrDrop(bufs)
	}
}

// tendOutput does what is too dear for every turn. It lets the driver free the
// buffers that have gone out, which the input may be waiting for, and notice a
// failure while there is nothing to send.
func (s *stream) tendOutput() {
	const turnsBetween = 64
	if s.untilTending = turnsBetween; s.output != nil {
		s.output.Send(nil)
		if err := s.output.Err(); err != nil {
			s.endOutput(err)
		}
	}
}

func (s *stream) sendHeld() int {
	if s.starting {
		return 0
	}
	n := s.tx.Send(s.held)
	s.held = s.held[n:]
	return n
}

func (s *stream) outputUp() bool { return s.engine.ports[s.route.output].Link().Up }

func (s *stream) start() (moved int) {
	if !s.outputUp() {
		return 0
	}
	if s.opening != nil {
		if moved = s.opening.send(); moved == 0 || len(s.opening.unsent) > 0 {
			return moved
		}
	}
	s.starting = false
	if s.openings--; s.openings == 0 && s.opening != nil {
		s.engine.opening.Add(-1)
	}
	return moved
}

// stalled reports whether the stream has work that no arriving packet will announce.
func (s *stream) stalled() bool { return s.openings > 0 || len(s.held) > 0 || s.generator != nil }

// windDown ends the making of new packets and the reading of recorded ones.
func (s *stream) windDown() {
	for _, g := range []*generator{s.generator, s.opening} {
		if g != nil {
			g.cache.Free(g.unsent...) // never offered again, so not lost
		}
	}
	s.generator, s.opening, s.starting, s.openings = nil, nil, false, 0
	if s.route.recorded {
		s.rx = nil
	}
}

// abandon gives up what the stream still has, counting received packets as dropped.
func (s *stream) abandon() {
	s.windDown()
	if len(s.held) > 0 {
		s.tx.SendOrDrop(s.held)
		s.held = nil
	}
}
