package pcap

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/pcap/internal/capfile"
)

const (
	maxLoopSize = 1 << 30
	// recordCost is what a packet adds to a pcap file beside its bytes. Counting it
	// limits the number of packets too.
	recordCost = 16
)

// recording is a file that has been decoded once, for infinite_rx.
type recording struct {
	data    []byte
	packets []recorded
	at      int   // the packet in hand
	end     error // what follows the last packet; nil to start again

	plain   bool // it repeats, and every record is a frame
	longest int
}

type recorded struct {
	time, offset    int64
	start, end      uint32 // in data
	wireLen         int32
	hasTime, framed bool
}

// record reads the rest of the file into in.loop. A file without a frame is not repeated.
func (in *input) record(limit int) error {
	r := &recording{data: make([]byte, 0, min(in.file.Size, int64(limit))), at: -1}
	frames := 0
	for p := &in.packet; in.status == nil; in.advance() {
		start := len(r.data)
		if start+len(p.Data)+recordCost*len(r.packets) > limit {
			return fmt.Errorf("infinite_rx replays from memory, and the packets are over its limit of %d bytes: split the file with editcap -c", limit)
		}
		if in.framed {
			r.data, r.longest, frames = append(r.data, p.Data...), max(r.longest, len(p.Data)), frames+1
		}
		r.packets = append(r.packets, recorded{
			time: p.Time, offset: in.reader.Place().Offset, start: uint32(start), end: uint32(len(r.data)),
			wireLen: int32(min(p.WireLen, math.MaxInt32)), hasTime: p.HasTime, framed: in.framed,
		})
	}
	if frames == 0 || !errors.Is(in.status, io.EOF) {
		r.end = in.status
	}
	r.plain, in.loop = r.end == nil && frames == len(r.packets), r
	in.reader.Close()
	in.advance()
	return nil
}

// next puts the next packet in hand, and in p.
func (r *recording) next(p *capfile.Packet) (framed bool, err error) {
	if r.at++; r.at == len(r.packets) {
		if r.at = 0; r.end != nil {
			return false, r.end
		}
	}
	return r.load(p), nil
}

func (r *recording) load(p *capfile.Packet) (framed bool) {
	from := &r.packets[r.at]
	p.Data, p.WireLen, p.Time, p.HasTime = r.data[from.start:from.end], uint32(from.wireLen), from.time, from.hasTime
	return from.framed
}

func (r *recording) place() capfile.Place {
	return capfile.Place{Before: int64(r.at), Offset: r.packets[r.at].offset}
}

// fill is the fast way through a plain recording whose packets each fit a
// buffer. It starts with the packet in hand, and leaves the next in p.
func (r *recording) fill(bufs []mbuf.Buf, p *capfile.Packet) (bytes int) {
	data, packets, at := r.data, r.packets, r.at
	for _, b := range bufs {
		from := &packets[at]
		if at++; at == len(packets) {
			at = 0
		}
		frame := data[from.start:from.end]
		bytes += len(frame)
		to := b.SetLen(len(frame))
		if from.hasTime {
			b.SetTimestamp(from.time)
		}
		if int(from.wireLen) > len(frame) {
			b.SetWireLen(int(from.wireLen))
		}
		copy(to, frame)
	}
	r.at = at
	r.load(p)
	return bytes
}
