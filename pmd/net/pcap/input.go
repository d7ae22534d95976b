package pcap

import (
	"errors"
	"fmt"
	"io"
	"math"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
)

const (
	maxLoopSize = 1 << 30
	// hopelessPolls is how often in a row a packet must fail to fit a pool that
	// looks wholly free. One look is not enough, as Pool.Available is approximate.
	hopelessPolls = 1000
)

// input is a receive queue and its file.
type input struct {
	file
	armed bool // a Sleeper has fd; guarded by mu

	port    uint16
	loop    bool
	reader  *capfile.Reader
	started bool // the file has given some bytes
	// The next packet, if status is nil. Else status is ErrNotYet, or how the
	// input ended.
	packet   capfile.Packet
	status   error
	starved  bool // packet is waiting for buffers
	hopeless int
}

// errReported replaces a status that the queue has been given.
var errReported = errors.New("the input has failed")

func (in *input) named(err error) error { return fmt.Errorf("rx_pcap %q: %w", in.path, err) }

// open reads as far as the first packet, so that a wrong file is refused at once.
func (in *input) open() error {
	if err := in.openLocked(unix.O_RDONLY, unix.LOCK_SH); err != nil {
		return err
	}
	switch {
	case !in.loop:
		in.reader = capfile.NewReader(in)
	case !in.regular:
		return errors.New("infinite_rx replays only regular files: save the capture to one")
	case in.size > maxLoopSize:
		return fmt.Errorf("infinite_rx replays from memory, and %d bytes are over its limit of %d: split the file with editcap -c", in.size, maxLoopSize)
	default:
		whole := make([]byte, in.size)
		if _, err := io.ReadFull(in, whole); err != nil {
			return err
		}
		in.reader = capfile.FromMemory(whole)
	}
	in.advance()
	if errors.Is(in.status, io.EOF) || errors.Is(in.status, capfile.ErrNotYet) || errors.Is(in.status, capfile.ErrCutOff) {
		return nil // for the queue to report
	}
	return in.status
}

// Read is the source of in.reader.
func (in *input) Read(p []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.fd < 0 {
		return 0, capfile.ErrNotYet // the port is closing, which its queues report
	}
	n, err := unix.Read(in.fd, p)
	for err == unix.EINTR {
		n, err = unix.Read(in.fd, p)
	}
	switch {
	case err == unix.EAGAIN:
		return 0, capfile.ErrNotYet
	case err != nil:
		return 0, err
	case n > 0:
		in.started = true
		return n, nil
	case in.started || !in.awaitsWriter():
		return 0, io.EOF
	}
	return 0, capfile.ErrNotYet
}

// awaitsWriter tells a FIFO that nobody has opened yet from an empty input. Both
// read as nothing, but a FIFO hangs up only after it has had a writer.
func (in *input) awaitsWriter() bool {
	var stat unix.Stat_t
	return unix.Fstat(in.fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO && in.poll(unix.POLLIN, 0) != unix.POLLHUP
}

// advance reads the next packet.
func (in *input) advance() {
	in.status = in.reader.Next(&in.packet)
	if in.status == io.EOF && in.loop && in.reader.Rewind() { //nolint:errorlint // it comes bare
		in.status = in.reader.Next(&in.packet)
	}
	if in.status == nil && in.packet.LinkType != capfile.Ethernet {
		in.status = in.reader.Locate(fmt.Errorf("the link type is not Ethernet but %v: capture on an Ethernet interface, or pick a mixed file's Ethernet packets with tshark -Y eth", in.packet.LinkType))
	}
}

// Receive keeps one packet ahead, so the last burst also reports the end.
//
//nolint:errorlint // the statuses that are compared come bare
func (in *input) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	if in.status == capfile.ErrNotYet {
		in.advance()
	}
	if in.status == nil {
		n, bytes = in.deliver(q, bufs)
	}
	switch in.status {
	case nil, capfile.ErrNotYet, errReported:
	case io.EOF:
		q.End(io.EOF)
	default:
		q.End(in.named(in.status))
		in.status = errReported
	}
	return n, bytes
}

func (in *input) deliver(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	cache, p := q.Cache(), &in.packet
	room := cache.Pool().DataRoom()
	stock := cache.AllocPackets(bufs, in.port, 0) // bufs[n:stock] are empty
	in.starved = false
	for range bufs { // drops count too, which bounds the time of a burst
		if length := len(p.Data); length > q.MaxFrame() {
			q.Count(ethdev.RxTooLong, 1)
		} else {
			if in.starved = n == stock; in.starved {
				break
			}
			b := bufs[n]
			if length <= room {
				copy(b.SetLen(length), p.Data)
			} else if !cache.Write(b, p.Data) { // the chain may need the stock
				cache.Free(bufs[n+1 : stock]...)
				stock = n + 1
				if in.starved = !cache.Write(b, p.Data); in.starved {
					break
				}
			}
			if p.HasTime {
				b.SetTimestamp(p.Time)
			}
			b.SetWireLen(int(min(p.WireLen, math.MaxInt32)))
			n, bytes = n+1, bytes+length
		}
		in.hopeless = 0
		if in.advance(); in.status != nil {
			break
		}
	}
	cache.Free(bufs[n:stock]...)
	if in.starved {
		q.Count(ethdev.RxNoBuffer, 1)
		in.starve(cache.Pool())
	}
	return n, bytes
}

// starve ends the input if waiting cannot help: the pool is too small, or no
// packet is left to be freed and the buffers lie in other goroutines' caches.
func (in *input) starve(pool *mbuf.Pool) {
	if in.hopeless++; pool.Available() < pool.Size() {
		in.hopeless = 0
	}
	length := len(in.packet.Data)
	if needed := (length + pool.DataRoom() - 1) / pool.DataRoom(); needed > pool.Size() || in.hopeless >= hopelessPolls {
		in.status = in.reader.Locate(fmt.Errorf("its %d bytes take %d buffers, which a pool of %d cannot spare: use a larger pool", length, needed, pool.Size()))
	}
}

func (in *input) Arm(*ethdev.Queue) (fd int, ready bool) {
	if in.status == nil {
		return -1, !in.starved
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.armed = true
	return in.fd, false
}

func (in *input) Disarm(*ethdev.Queue) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.armed = false
}

// stop lets go of a pipe's writer, unless a Sleeper needs the descriptor.
func (in *input) stop() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.armed {
		_ = in.close() // nothing was written
	}
}
