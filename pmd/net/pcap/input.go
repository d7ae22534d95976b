package pcap

import (
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/monitor/capio"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/reframe"
)

// hopelessPolls is how often in a row a packet must fail to fit a pool that
// looks wholly free. One look is not enough, as Pool.Available is approximate.
const hopelessPolls = 1000

// input is a receive queue and its file.
type input struct {
	path    string
	port    uint16
	stamps  bool // every packet needs a time, which some records lack
	log     zerolog.Logger
	changed func()
	ended   atomic.Bool

	mu    sync.Mutex  // guards what the queue shares with the control side:
	file  *capio.File // nil unless open
	armed bool        // a Sleeper has its descriptor

	reader  *capfile.Reader
	started bool // the file has given some bytes
	framer  reframe.Framer
	loop    *recording // if set, it stands in for the file

	// The next packet, if status is nil. Else status is ErrNotYet, or how the
	// input ended.
	packet   capfile.Packet
	framed   bool // packet is an Ethernet frame
	status   error
	starved  bool // packet is waiting for buffers
	hopeless int
	warned   bool
}

func (in *input) named(err error) error { return fmt.Errorf("rx_pcap %q: %w", in.path, err) }

// open reads as far as the first packet, so that a wrong file is refused at once.
func (in *input) open(loop bool) (err error) {
	if in.file, err = capio.OpenInput(in.path); err != nil {
		return err
	}
	if loop && !in.file.Regular {
		return errors.New("infinite_rx replays only regular files: save the capture to one")
	}
	in.reader = capfile.NewReader(in)
	if in.advance(); in.status == nil && loop {
		return in.record(maxLoopSize)
	}
	if errors.Is(in.status, io.EOF) || errors.Is(in.status, capfile.ErrNotYet) || errors.Is(in.status, capfile.ErrCutOff) {
		return nil // for the queue to report
	}
	return in.status
}

// Read is the source of in.reader.
func (in *input) Read(p []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.file == nil {
		return 0, capfile.ErrNotYet // the port is closing, which its queues report
	}
	n, err := unix.Read(in.file.FD, p)
	for err == unix.EINTR {
		n, err = unix.Read(in.file.FD, p)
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
	return in.file.Pipe && !in.file.Inherited && in.file.Poll(unix.POLLIN, 0) != unix.POLLHUP
}

// advance reads the next packet.
func (in *input) advance() {
	if in.loop != nil {
		in.framed, in.status = in.loop.next(&in.packet)
		return
	}
	in.status = in.reader.Next(&in.packet)
	in.framed = in.status == nil && (in.packet.LinkType == capfile.Ethernet || in.framer.Frame(&in.packet))
	if in.status == nil && !in.framed && !in.warned {
		in.warned = true
		in.log.Warn().Str("file", in.path).Int64("packet", in.reader.Place().Before+1).Uint16("link_type", uint16(in.packet.LinkType)).
			Msg("skipping records that hold nothing that Ethernet can carry; they count as receive errors")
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
		if n, bytes = in.deliver(q, bufs); in.stamps {
			stampRest(bufs[:n])
		}
	}
	if in.status != nil && in.status != capfile.ErrNotYet {
		if !in.ended.Load() {
			if in.status != io.EOF {
				in.status = in.named(in.status)
			}
			in.ended.Store(true)
			in.changed()
		}
		q.End(in.status)
	}
	return n, bytes
}

func stampRest(bufs []mbuf.Buf) {
	for _, b := range bufs {
		if _, ok := b.Timestamp(); !ok {
			b.SetTimestamp(time.Now().UnixNano())
		}
	}
}

func (in *input) deliver(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	cache, p := q.Cache(), &in.packet
	room := cache.Pool().DataRoom()
	stock := cache.AllocPackets(bufs, in.port, 0) // bufs[n:stock] are empty
	in.starved = false
	if r := in.loop; r != nil && r.plain && r.longest <= min(room, q.MaxFrame()) && stock > 0 {
		bytes = r.fill(bufs[:stock], p)
		in.hopeless = 0
		return stock, bytes
	}
	for range bufs { // drops count too, which bounds the time of a burst
		if length := len(p.Data); !in.framed {
			q.Count(ethdev.RxError, 1)
		} else if length > q.MaxFrame() {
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
		place := in.reader.Place()
		if in.loop != nil {
			place = in.loop.place()
		}
		in.status = place.Locate(fmt.Errorf("its %d bytes take %d buffers, which a pool of %d cannot spare: use a larger pool", length, needed, pool.Size()))
	}
}

func (in *input) Arm(*ethdev.Queue) (fd int, ready bool) {
	if in.status == nil {
		return -1, !in.starved
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.armed = in.file != nil; !in.armed {
		return -1, false
	}
	return in.file.FD, false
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
	if !in.armed && in.file != nil {
		_ = in.file.Close() // nothing was written
		in.file = nil
	}
}

// close is for when the queue is no longer in use.
func (in *input) close() {
	in.Disarm(nil)
	if in.stop(); in.reader != nil {
		in.reader.Close()
	}
	in.reader, in.loop, in.packet = nil, nil, capfile.Packet{}
}
