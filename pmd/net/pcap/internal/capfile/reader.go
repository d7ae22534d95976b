// Package capfile reads and writes pcap and pcapng files, as the IETF's
// draft-ietf-opsawg-pcap and draft-ietf-opsawg-pcapng describe them.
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
	"math/bits"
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
	Data     []byte // valid until the next call to Next
	WireLen  uint32
	Time     int64 // nanoseconds since 1970
	HasTime  bool
	LinkType LinkType
}

type format uint8

const (
	unknown format = iota
	classic
	nextGeneration
)

// Reader reads either format. Its memory is bounded whatever the input claims.
type Reader struct {
	source io.Reader // nil if buffer is the whole file
	buffer []byte
	next   int   // the first unread byte of buffer
	base   int64 // the offset of buffer in the file

	record  int64 // the offset of the record in hand
	packets int64 // before that record
	inHand  bool  // Next has returned that record

	format     format
	bigEndian  bool
	interfaces []iface // of this section; a classic file has one
	skipping   struct{ left, blockLen uint32 }
}

// NewReader reads from source.
func NewReader(source io.Reader) *Reader {
	return &Reader{source: source, buffer: make([]byte, 0, readAhead)}
}

// FromMemory reads a whole file in place.
func FromMemory(file []byte) *Reader { return &Reader{buffer: file} }

// Rewind restarts a Reader from FromMemory. If that had no packets it reports false.
func (r *Reader) Rewind() bool {
	hadPackets := r.packets > 0
	*r = Reader{buffer: r.buffer, interfaces: r.interfaces[:0]}
	return hadPackets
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
	if r.format == classic {
		err = r.nextRecord(p)
	} else {
		err = r.nextBlock(p)
	}
	if err == nil || err == io.EOF || err == ErrNotYet { //nolint:errorlint // both come bare
		r.inHand = err == nil
		return err
	}
	return r.Locate(err)
}

// Locate adds to err the number, from 1, and the offset of the latest packet.
func (r *Reader) Locate(err error) error {
	return fmt.Errorf("packet %d at offset %d: %w", r.packets+1, r.record, err)
}

// compressors maps the first bytes of compressed files to the program that undoes them.
var compressors = map[string]string{"\x1f\x8b\x08": "gzip", "\x28\xb5\x2f": "zstd", "\x04\x22\x4d": "lz4", "\xfd7z": "xz", "BZh": "bzip2"}

func (r *Reader) identify() error {
	head, err := r.begin(4)
	if err != nil {
		return err
	}
	switch magic := binary.LittleEndian.Uint32(head); magic {
	case blockSection:
		r.format = nextGeneration
		return nil
	case magicMicro, magicNano:
		return r.fileHeader(false)
	case bits.ReverseBytes32(magicMicro), bits.ReverseBytes32(magicNano):
		return r.fileHeader(true)
	}
	if program, ok := compressors[string(head[:3])]; ok {
		return fmt.Errorf("it is compressed with %s: unpack it with %[1]s -d, or pipe %[1]s -dc to /dev/stdin", program)
	}
	return fmt.Errorf("it starts with %q and is neither pcap nor pcapng: if it is a capture, convert it with editcap -F pcap", head)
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
	if r.source == nil {
		return io.EOF
	}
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
