package capture

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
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

// stream moves packets from mirrors to a reader, without allocating for each.
type stream struct {
	conn    *net.UnixConn
	mirrors []*ethdev.Mirror // of the ports, and then perhaps of the program's drops
	sources []source         // by mirror
	ports   int
	limit   uint64 // of packets, or 0

	batch   []byte // records that are still to be written
	err     error  // of a write; no packet is added after it
	packets uint64
}

type source struct {
	closed    bool   // the reader has been told so
	reported  uint64 // losses that its packets told of
	abandoned uint64 // packets taken from its mirror after err
}

// detach may be called by any goroutine.
func (s *stream) detach() {
	for _, m := range s.mirrors {
		m.Close()
	}
}

func (s *stream) complete() bool { return s.limit != 0 && s.packets == s.limit }

// follow passes packets on until ctx ends, the limit is reached, a write fails or no
// port is left.
func (s *stream) follow(ctx context.Context) {
	_ = s.conn.SetWriteBuffer(usualSocketBuffer) // only finish depends on it
	ticker := time.NewTicker(pollPeriod)
	defer ticker.Stop()
	for ctx.Err() == nil && s.err == nil && !s.complete() && s.watchPorts(ctx) {
		if busy := s.drain(); !busy {
			<-ticker.C
		}
	}
}

// watchPorts reports whether any port is still mirrored, and if so tells the reader of
// those that no longer are.
func (s *stream) watchPorts(ctx context.Context) bool {
	ports := s.mirrors[:s.ports]
	if !slices.ContainsFunc(ports, running) {
		return false
	}
	for i, m := range ports {
		if !s.sources[i].closed && !running(m) && ctx.Err() == nil {
			s.sources[i].closed = true
			s.batch = (&capwire.Record{Kind: capwire.Closed, Source: uint16(i)}).Append(s.batch)
		}
	}
	return true
}

func running(m *ethdev.Mirror) bool {
	select {
	case <-m.Done():
		return false
	default:
		return true
	}
}

// drain writes the packets that are waiting, and reports whether they filled a batch.
func (s *stream) drain() (busy bool) {
	for i, p := range ethdev.DrainMirrors(s.mirrors...) {
		if s.err != nil {
			s.sources[i].abandoned++
			continue
		}
		record := capwire.Record{Kind: capwire.Received, Source: uint16(i), Queue: uint16(p.Queue), WireLen: uint32(p.WireLen),
			UnixNano: p.UnixNano, Lost: p.Lost, Data: p.Data, Dropped: p.Dropped}
		if p.Sent {
			record.Kind = capwire.Sent
		} else if i == s.ports {
			record.Kind = capwire.Discarded
		}
		s.batch = record.Append(s.batch)
		s.sources[i].reported += p.Lost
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

// finish writes what the detached mirrors still hold, and the End record.
func (s *stream) finish() {
	if !s.complete() {
		s.drain()
	}
	if !s.complete() { // or else later losses were not wanted anyway
		for i, source := range s.sources {
			missed := capwire.Record{Kind: capwire.Missed, Source: uint16(i), Lost: s.mirrors[i].Lost() - source.reported + source.abandoned}
			s.batch = missed.Append(s.batch)
		}
	}
	s.batch = (&capwire.Record{Kind: capwire.End}).Append(s.batch)
	if s.flush(); errors.Is(s.err, os.ErrDeadlineExceeded) {
		// The runtime is closing. Leave the end in the socket, where the reader will
		// find exact counts whenever it comes back.
		s.err = errors.Join(s.conn.SetWriteBuffer(lastSocketBuffer), s.conn.SetWriteDeadline(time.Now().Add(closeGrace)))
		s.flush()
	}
}
