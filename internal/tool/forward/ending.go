package forward

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
)

// endInput stops reading an input that has nothing more to give.
func (s *stream) endInput(err error) {
	if s.rx = nil; !errors.Is(err, io.EOF) {
		s.engine.noteFailure(s.route, err)
	}
	s.endRecording()
	if s.generator == nil {
		s.retire()
	}
}

// endOutput gives up on an output that has failed for good. A live input is
// still read, so that its packets are counted as dropped.
func (s *stream) endOutput(err error) {
	s.engine.noteFailure(s.route, err)
	s.output, s.patient = nil, false
	s.abandon()
	s.endRecording()
	s.retire()
}

// endRecording ends the run after the last recorded input.
func (s *stream) endRecording() {
	if e := s.engine; s.recording && e.recordings.Add(-1) == 0 {
		if e.expectReplies.Store(true); !e.config.OutlastFiles {
			e.stop()
		}
	}
	s.recording = false
}

// retire notes that a stream can pass on no more packets. After a failure, the
// last such stream ends the run.
func (s *stream) retire() {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if !s.retired {
		s.retired = true
		e.liveStreams--
	}
	if e.liveStreams == 0 && len(e.failures) > 0 {
		e.stop()
	}
}

func (e *Engine) noteFailure(r route, err error) {
	e.log.Error().Err(err).Str("from", e.ports[r.input].Name()).Str("to", e.ports[r.output].Name()).
		Int("queue", max(r.rxQueue, r.txQueue)).Msg("a stream has failed")
	e.addFailure(err)
}

// addFailure keeps an error for Run to return, once however many streams meet it.
func (e *Engine) addFailure(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !slices.ContainsFunc(e.failures, func(known error) bool { return known.Error() == err.Error() }) {
		e.failures = append(e.failures, err)
	}
}

// progress is how many packets have moved, and how often there was no buffer for one.
type progress struct{ packets, refusals uint64 }

func (e *Engine) progress() progress {
	p := progress{refusals: e.refusals.Load()}
	for i := range e.ports {
		stats := e.stats(i)
		p.packets, p.refusals = p.packets+stats.RxPackets+stats.TxPackets, p.refusals+stats.RxNoBuf
	}
	return p
}

func (p progress) starvedSince(before progress) bool {
	return p.packets == before.packets && p.refusals > before.refusals
}

// watchPool fails the run if, for a second or from start to end, buffers were
// wanted and no packet moved. It returns after ended is closed.
func (e *Engine) watchPool(ended <-chan struct{}) {
	var before progress
	for tick, last := time.Tick(time.Second), false; !last; {
		select {
		case <-tick:
		case <-ended:
			before, last = progress{}, true
		}
		now := e.progress()
		if now.starvedSince(before) {
			e.addFailure(fmt.Errorf("a pool of %d buffers is too small to move packets: raise --total-num-mbufs, or leave it out", e.ports[0].Pool().Size()))
			e.stop()
			return
		}
		before = now
	}
}
