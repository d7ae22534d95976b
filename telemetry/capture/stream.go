package capture

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/monitor/capwire"
)

const (
	// pollPeriod is how often quiet rings are looked at. Workers wake nobody, as
	// that would take a system call.
	pollPeriod = time.Millisecond
	batchSize  = 32 << 10
	// The socket's buffer is kept below what Linux allows by default, so that it
	// can grow by a batch and the End record when a reader has stalled.
	usualSocketBuffer = 64 << 10
	lastSocketBuffer  = 1 << 20
)

// stream moves packets from a tap to a reader, without allocating for each.
type stream struct {
	conn  *net.UnixConn
	tap   *ethdev.Mirror
	limit uint64 // of packets, or 0

	batch     []byte // records that are still to be written
	err       error  // of a write; no packet is added after it
	packets   uint64
	reported  uint64 // losses that those packets told of
	abandoned uint64 // packets taken from the tap after err
}

func (s *stream) complete() bool { return s.limit != 0 && s.packets == s.limit }

// follow passes packets on until ctx ends, the limit is reached or a write fails.
func (s *stream) follow(ctx context.Context) {
	_ = s.conn.SetWriteBuffer(usualSocketBuffer) // only finish depends on it
	ticker := time.NewTicker(pollPeriod)
	defer ticker.Stop()
	for ctx.Err() == nil && s.err == nil && !s.complete() {
		if busy := s.drain(); !busy {
			<-ticker.C
		}
	}
}

// drain writes the packets that are waiting, and reports whether they filled a batch.
func (s *stream) drain() (busy bool) {
	for p := range s.tap.Drain() {
		if s.err != nil {
			s.abandoned++
			continue
		}
		record := capwire.Record{Kind: capwire.Received, Queue: uint16(p.Queue), WireLen: uint32(p.WireLen), UnixNano: p.UnixNano, Lost: p.Lost, Data: p.Data}
		if p.Sent {
			record.Kind = capwire.Sent
		}
		s.batch = record.Append(s.batch)
		s.reported += p.Lost
		if s.packets++; s.complete() {
			break
		}
		if len(s.batch) >= batchSize {
			busy = true
			s.flush()
		}
	}
	s.flush()
	return busy
}

func (s *stream) flush() {
	if s.err == nil && len(s.batch) > 0 {
		var n int
		n, s.err = s.conn.Write(s.batch)
		s.batch = s.batch[:copy(s.batch, s.batch[n:])]
	}
}

// finish writes what a detached tap still holds, and the End record.
func (s *stream) finish() {
	if !s.complete() {
		s.drain()
	}
	end := capwire.Record{Kind: capwire.End, UnixNano: time.Now().UnixNano()}
	if !s.complete() { // or else later losses were not wanted anyway
		end.Lost = s.tap.Lost() - s.reported + s.abandoned
	}
	s.batch = end.Append(s.batch)
	if s.flush(); errors.Is(s.err, os.ErrDeadlineExceeded) {
		// The runtime is closing. Leave the end in the socket, where the reader will
		// find exact counts whenever it comes back.
		s.err = errors.Join(s.conn.SetWriteBuffer(lastSocketBuffer), s.conn.SetWriteDeadline(time.Now().Add(closeGrace)))
		s.flush()
	}
}
