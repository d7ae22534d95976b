package pcap

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
)

const (
	// chunkSize is how much is gathered for one write: what a pipe holds.
	chunkSize = 64 << 10
	// stallLimit is how long the last bytes wait for a pipe's reader to move.
	stallLimit = 10 * time.Second
)

// output is a file and the Sender of the queues that share it. Its mutex guards
// everything, and costs little beside the write that each burst makes.
type output struct {
	file
	encoder capfile.Encoder
	created bool // the file did not exist
	kept    bool // the port opened
	begun   bool // the old contents are gone
	stopped bool
	err     error // the first failure, after which nothing is written

	written int64  // bytes
	chunk   []byte // records
	ends    []int  // of those records
	// owed must be written before any record: the header, or the rest of a
	// record that a pipe took part of. It lies in chunk.
	owed []byte
}

func (out *output) named(err error) error { return fmt.Errorf("tx_pcap %q: %w", out.path, err) }

// open changes nothing in an existing file.
func (out *output) open() error {
	out.encoder.NextGeneration = strings.EqualFold(filepath.Ext(out.path), ".pcapng")
	out.chunk = out.encoder.AppendHeader(make([]byte, 0, 2*chunkSize))
	out.owed = out.chunk
	err := out.openLocked(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, unix.LOCK_EX)
	if out.created = out.fd >= 0; errors.Is(err, unix.EEXIST) {
		err = out.openLocked(unix.O_WRONLY|unix.O_CREAT, unix.LOCK_EX)
	}
	if errors.Is(err, unix.ENXIO) {
		if info, statErr := os.Stat(out.path); statErr == nil && info.Mode()&os.ModeNamedPipe != 0 {
			return nil // connected keeps trying
		}
	}
	return err
}

// keep says that the port has opened, so that the file outlives it.
func (out *output) keep() {
	out.mu.Lock()
	defer out.mu.Unlock()
	out.kept = true
}

// connected opens a FIFO that had no reader before, and reports whether the file is open.
func (out *output) connected() bool {
	if out.fd < 0 && out.err == nil && !out.stopped {
		if err := out.openLocked(unix.O_WRONLY, unix.LOCK_EX); !errors.Is(err, unix.ENXIO) {
			out.err = err
		}
	}
	return out.fd >= 0
}

func (out *output) downReason() string {
	out.mu.Lock()
	defer out.mu.Unlock()
	switch connected := out.connected(); {
	case out.err != nil:
		return out.named(out.err).Error()
	case !connected:
		return out.named(errors.New("no program has the FIFO open for reading yet")).Error()
	}
	return ""
}

// write returns how much of data the file took before it was full or failed.
func (out *output) write(data []byte) (done int) {
	for done < len(data) && out.err == nil {
		n, err := unix.Write(out.fd, data[done:])
		switch err {
		case nil:
			done, out.written = done+n, out.written+int64(n)
		case unix.EINTR:
		case unix.EAGAIN:
			return done
		default:
			out.err = err
		}
	}
	return done
}

// settle writes what is owed, and reports whether records may follow.
func (out *output) settle() bool {
	if !out.connected() {
		return false
	}
	if !out.begun && out.regular {
		out.err = cmp.Or(out.err, unix.Ftruncate(out.fd, 0))
	}
	out.begun = true
	out.owed = out.owed[out.write(out.owed):]
	return len(out.owed) == 0 && out.err == nil
}

func (out *output) Send(q *ethdev.Queue, bufs []mbuf.Buf) (taken int) {
	out.mu.Lock()
	defer out.mu.Unlock()
	for more := out.settle(); more && taken < len(bufs); {
		n := out.writeChunk(bufs[taken:])
		q.Cache().Free(bufs[taken : taken+n]...)
		taken += n
		more = n == len(out.ends) && len(out.owed) == 0
	}
	if out.err != nil { // take the rest, or a forwarder would retry for ever
		for _, b := range bufs[taken:] {
			q.Discard(ethdev.TxError, b)
		}
		return len(bufs)
	}
	if out.fd < 0 {
		q.Refuse(ethdev.TxLinkDown)
	}
	return taken
}

// writeChunk writes some leading packets and returns how many count as sent.
func (out *output) writeChunk(bufs []mbuf.Buf) int {
	out.encode(bufs)
	before := out.written
	done := out.write(out.chunk)
	whole, exact := slices.BinarySearch(out.ends, done)
	switch {
	case exact:
		return whole + 1
	case done == 0:
		return 0
	case out.err == nil:
		out.owed = out.chunk[done:out.ends[whole]]
		return whole + 1
	case out.regular: // leave a file that ends cleanly
		if whole > 0 {
			before += int64(out.ends[whole-1])
		}
		out.err = errors.Join(out.err, unix.Ftruncate(out.fd, before))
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
		chunk, data = out.encoder.AppendPacket(chunk, b.Len(), uint32(b.WireLen()), at)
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
	for !out.settle() && out.err == nil && out.fd >= 0 {
		if out.written != at {
			moved, at = time.Now(), out.written
		}
		if time.Since(moved) > stallLimit {
			out.err = fmt.Errorf("its reader took nothing for %v, so the last %d bytes are lost", stallLimit, len(out.owed))
		}
		out.poll(unix.POLLOUT, 100)
	}
}

func (out *output) Release(*ethdev.Queue) {
	out.mu.Lock()
	defer out.mu.Unlock()
	out.drain()
}

// stop closes the file. One that was never used stays as it was, unless it is
// empty: then it becomes a capture of no packets.
func (out *output) stop() error {
	out.mu.Lock()
	defer out.mu.Unlock()
	switch {
	case out.kept && (out.begun || !out.regular || out.size == 0):
		out.drain()
	case !out.kept && out.created:
		out.err = os.Remove(out.path)
	}
	out.stopped = true
	if err := cmp.Or(out.err, out.close()); err != nil {
		return out.named(err)
	}
	return nil
}
