// Package capfile reads and writes pcap and pcapng files, as the IETF's
// draft-ietf-opsawg-pcap and draft-ietf-opsawg-pcapng describe them. It also
// reads snoop and ERF files, and any of the four compressed.
//
// It stands in for gopacket's pcapgo, which allocates for packets that have
// options, keeps every name record, tells no offsets, and cannot resume when a
// pipe runs dry in the middle of a record.
package capfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// MaxPacket is the longest packet, as in libpcap and Wireshark.
const MaxPacket = 262144

const readAhead = 128 << 10

var (
	// ErrCutOff is wrapped when the input ends inside a record.
	ErrCutOff = errors.New("the file is cut off")
	// ErrNotYet is what a source returns, bare, when it has no bytes for now.
	// Next passes it on, and may be called again.
	ErrNotYet = errors.New("no data yet")
)

// Packet is one record.
type Packet struct {
	Data     []byte // without a declared FCS; valid until the next call to Next
	WireLen  uint32
	Time     int64 // nanoseconds since 1970
	HasTime  bool
	LinkType LinkType
}

// dropFCS removes a check sequence of n bytes, as far as it was captured.
func (p *Packet) dropFCS(n uint8) {
	if n != 0 {
		p.WireLen = max(p.WireLen, uint32(len(p.Data)), uint32(n)) - uint32(n)
		p.Data = p.Data[:min(uint32(len(p.Data)), p.WireLen)]
	}
}

type format uint8

const (
	unknown format = iota
	classic
	nextGeneration
	snoop
	erf
)

// Reader reads any of the formats. Its memory is bounded whatever the input claims.
type Reader struct {
	source   io.Reader
	unpacker *unpacker // the source, if the file is compressed
	buffer   []byte
	next     int   // the first unread byte of buffer
	base     int64 // the offset of buffer in the file

	record  int64 // the offset of the record in hand
	packets int64 // before that record
	inHand  bool  // Next has returned that record

	format     format
	bigEndian  bool
	recordLen  int     // of the header of a classic record
	interfaces []iface // of this section; pcap and snoop have one
	skipping   struct{ left, blockLen uint32 }
}

// NewReader reads from source, and must be closed.
func NewReader(source io.Reader) *Reader {
	return &Reader{source: source, buffer: make([]byte, 0, readAhead)}
}

// Close ends the decompression, if any. It leaves the source open.
func (r *Reader) Close() {
	if r.unpacker != nil {
		r.unpacker.close()
		r.unpacker = nil
	}
}

// Next reads a packet into p. It returns io.EOF at a clean end, which an empty
// input is too. Any other error but ErrNotYet is final, and says where it arose.
func (r *Reader) Next(p *Packet) error {
	if r.inHand {
		r.packets, r.inHand = r.packets+1, false
	}
	var err error
	if r.format == unknown {
		if err = r.identify(); err != nil {
			return err
		}
	}
	switch r.format {
	case classic:
		err = r.nextRecord(p)
	case snoop:
		err = r.nextSnoop(p)
	case erf:
		err = r.nextERF(p)
	default:
		err = r.nextBlock(p)
	}
	if err == nil || err == io.EOF || err == ErrNotYet { //nolint:errorlint // both come bare
		r.inHand = err == nil
		return err
	}
	return r.Place().Locate(err)
}

// Place is where a packet lies in a file, once that is decompressed.
type Place struct {
	Before int64 // packets
	Offset int64
}

// Place returns that of the latest packet.
func (r *Reader) Place() Place { return Place{r.packets, r.record} }

// Locate adds the place to err.
func (p Place) Locate(err error) error {
	return fmt.Errorf("packet %d at offset %d: %w", p.Before+1, p.Offset, err)
}

// begin is peek for the start of a record, where the input may end.
func (r *Reader) begin(n int) ([]byte, error) {
	r.record = r.base + int64(r.next)
	if r.next == len(r.buffer) {
		if err := r.fill(1); err != nil {
			return nil, err
		}
	}
	return r.peek(n)
}

// peek returns the next n bytes, and spoils those that it returned before.
func (r *Reader) peek(n int) ([]byte, error) {
	if len(r.buffer)-r.next < n {
		if err := r.fill(n); err == io.EOF { //nolint:errorlint // io.Reader returns it bare
			return nil, fmt.Errorf("%w after %d bytes", ErrCutOff, r.base+int64(len(r.buffer)))
		} else if err != nil {
			return nil, err
		}
	}
	return r.buffer[r.next : r.next+n], nil
}

// fill reads until n bytes are unread.
func (r *Reader) fill(n int) error {
	if r.next > 0 {
		r.buffer = r.buffer[:copy(r.buffer, r.buffer[r.next:])]
		r.base, r.next = r.base+int64(r.next), 0
	}
	r.buffer = slices.Grow(r.buffer, n-len(r.buffer))
	for len(r.buffer) < n {
		got, err := r.source.Read(r.buffer[len(r.buffer):cap(r.buffer)])
		r.buffer = r.buffer[:len(r.buffer)+got]
		if err != nil && len(r.buffer) < n {
			return err
		}
	}
	return nil
}

func (r *Reader) uint16(b []byte) uint16 {
	if r.bigEndian {
		return binary.BigEndian.Uint16(b)
	}
	return binary.LittleEndian.Uint16(b)
}

func (r *Reader) uint32(b []byte) uint32 {
	if r.bigEndian {
		return binary.BigEndian.Uint32(b)
	}
	return binary.LittleEndian.Uint32(b)
}

func tooLong(n uint32) error {
	return fmt.Errorf("a length of %d bytes is over the limit of %d: the file is corrupt", n, MaxPacket)
}
