package pcap

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/monitor/capio"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
)

const (
	// chunkSize is how much is gathered for one write: what a pipe holds.
	chunkSize = 64 << 10
	// stallLimit is how long the last bytes wait for a pipe's reader to move.
	stallLimit = 10 * time.Second
)

// output is a file that queues share. Its mutex guards everything, and costs
// little beside the write that each burst makes.
type output struct {
	path    string
	changed func()

	mu      sync.Mutex
	file    *capio.File // nil unless open
	encoder capfile.Encoder
	kept    bool // the port opened
	begun   bool // the old contents are gone
	stopped bool
	err     error // the first failure, after which nothing is written

	written int64  // bytes
	chunk   []byte // records
	ends    []int  // of those records
	// owed must be written before any record: the header, or the rest of a
	// record that a pipe took part of. It lies in chunk.
	owed    []byte
	debtor  *sender // of that record
	owedLen int     // the length of its packet
}

// sender is one queue's use of an output. It counts the packets that are whole in the file.
type sender struct {
	*output
	packets, bytes uint64
	torn           int   // packets whose end was never written, until the queue counts them
	ended          error // as the queue was told
}

func (out *output) named(err error) error { return fmt.Errorf("tx_pcap %q: %w", out.path, err) }

// open changes nothing in an existing file.
func (out *output) open(snapLen int) (err error) {
	out.encoder = capfile.Encoder{NextGeneration: strings.EqualFold(filepath.Ext(out.path), ".pcapng"), SnapLen: uint32(snapLen)}
	out.chunk = out.encoder.AppendHeader(make([]byte, 0, 2*chunkSize))
	out.owed = out.chunk
	if out.file, err = capio.OpenOutput(out.path); errors.Is(err, capio.ErrNoReader) {
		return nil // connected keeps trying
	} else if err != nil {
		return err
	}
	switch head, err := out.file.Head(len(out.chunk)); {
	case err != nil || len(head) == 0:
		return err
	case bytes.HasPrefix(head, []byte(capio.PcapngMagic)): // append a section
		out.encoder.NextGeneration = true
		out.owed = out.encoder.AppendHeader(out.chunk[:0])
	case bytes.Equal(head, out.chunk): // append records
		out.owed = nil
	default:
		return errors.New("it already holds something that these packets cannot be appended to: write a new file, and join the two with mergecap")
	}
	return nil
}

// keep says that the port has opened, so that the file outlives it.
func (out *output) keep() {
	out.mu.Lock()
	defer out.mu.Unlock()
	out.kept = true
}

// fail records err, if it is the first.
func (out *output) fail(err error) {
	if err == nil || out.err != nil {
		return
	}
	if out.err = err; out.debtor != nil {
		out.debtor.torn++
		out.debtor = nil
	}
	out.changed()
}

// connected opens a FIFO that had no reader before, and reports whether the file is open.
func (out *output) connected() bool {
	if out.file == nil && out.err == nil && !out.stopped {
		var err error
		if out.file, err = capio.OpenOutput(out.path); !errors.Is(err, capio.ErrNoReader) {
			out.fail(err)
			out.changed()
		}
	}
	return out.file != nil
}

func (out *output) downReason() string {
	out.mu.Lock()
	defer out.mu.Unlock()
	switch connected := out.connected(); {
	case out.err != nil:
		return out.named(out.err).Error()
	case !connected:
		return out.named(capio.ErrNoReader).Error()
	}
	return ""
}

// write returns how much of data the file took before it was full or failed.
func (out *output) write(data []byte) int {
	done, err := out.file.Write(data)
	out.written += int64(done)
	out.fail(err)
	return done
}

// settle writes what is owed, and reports whether records may follow.
func (out *output) settle() bool {
	if !out.connected() {
		return false
	}
	if !out.begun {
		out.begun = true
		out.fail(out.file.Begin())
	}
	if out.err != nil {
		return false
	}
	done := out.write(out.owed)
	if out.owed = out.owed[done:]; out.err != nil {
		out.err = errors.Join(out.err, out.file.Unwrite(done))
	} else if s := out.debtor; s != nil && len(out.owed) == 0 {
		s.packets, s.bytes, out.debtor = s.packets+1, s.bytes+uint64(out.owedLen), nil
	}
	return len(out.owed) == 0 && out.err == nil
}

func (s *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (taken int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for more := s.settle(); more && taken < len(bufs); {
		n := s.writeChunk(bufs[taken:])
		q.Cache().Free(bufs[taken : taken+n]...)
		taken += n
		more = n == len(s.ends) && len(s.owed) == 0
	}
	if s.err != nil { // take the rest, or a forwarder would retry for ever
		s.countTorn(q)
		for _, b := range bufs[taken:] {
			q.Discard(ethdev.TxError, b)
		}
		if s.ended == nil {
			s.ended = s.named(s.err)
		}
		q.End(s.ended)
		return len(bufs)
	}
	if s.file == nil {
		q.Refuse(ethdev.TxLinkDown)
	}
	return taken
}

// Sent first finishes a packet that a full pipe interrupted, as no Send may follow.
func (s *sender) Sent() (packets, bytes uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.debtor == s {
		s.settle()
	}
	return s.packets, s.bytes
}

// writeChunk writes some leading packets and returns how many it has taken.
func (s *sender) writeChunk(bufs []mbuf.Buf) int {
	s.encode(bufs)
	done := s.write(s.chunk)
	whole, excess := capio.Whole(s.ends, done)
	s.packets += uint64(whole)
	for _, b := range bufs[:whole] {
		s.bytes += uint64(b.Len())
	}
	if s.err != nil {
		s.err = errors.Join(s.err, s.file.Unwrite(excess))
	} else if excess > 0 {
		s.owed, s.debtor, s.owedLen = s.chunk[done:s.ends[whole]], s, bufs[whole].Len()
		return whole + 1
	}
	return whole
}

func (out *output) encode(bufs []mbuf.Buf) {
	chunk, ends := out.chunk[:0], out.ends[:0]
	var now int64
	for _, b := range bufs {
		at, ok := b.Timestamp()
		if !ok {
			if now == 0 {
				now = time.Now().UnixNano()
			}
			at = now
		}
		var data []byte
		chunk, data = out.encoder.AppendPacket(chunk, min(b.Len(), int(out.encoder.SnapLen)), uint32(b.WireLen()), at)
		b.CopyTo(data, 0)
		if ends = append(ends, len(chunk)); len(chunk) >= chunkSize {
			break
		}
	}
	out.chunk, out.ends = chunk, ends
}

// drain is settle, but waits for a pipe's reader.
func (out *output) drain() {
	moved, at := time.Now(), out.written
	for !out.settle() && out.err == nil && out.file != nil {
		if out.written != at {
			moved, at = time.Now(), out.written
		}
		if time.Since(moved) > stallLimit {
			out.fail(fmt.Errorf("its reader took nothing for %v, so the last %d bytes are lost", stallLimit, len(out.owed)))
		}
		out.file.Poll(unix.POLLOUT, 100)
	}
}

func (s *sender) Release(q *ethdev.Queue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drain()
	s.countTorn(q)
}

func (s *sender) countTorn(q *ethdev.Queue) {
	q.Count(ethdev.TxError, s.torn)
	s.torn = 0
}

// stop closes the file. One that was never used stays as it was, unless it is
// empty: then it becomes a capture of no packets.
func (out *output) stop() error {
	out.mu.Lock()
	defer out.mu.Unlock()
	if out.kept {
		out.connected()
	}
	if f := out.file; f != nil {
		switch {
		case out.kept && (out.begun || !f.Regular || f.Size == 0):
			out.drain()
		case !out.kept && f.Created:
			out.err = os.Remove(out.path)
		}
		out.err = cmp.Or(out.err, f.Close())
	}
	if out.file, out.stopped = nil, true; out.err != nil {
		return out.named(out.err)
	}
	return nil
}
