// Package span walks a range of a packet's bytes across its segments.
package span

import (
	"iter"

	"github.com/gopmd/gopmd/mbuf"
)

// Piece is the part of a range that lies in one segment.
type Piece struct {
	Segment        mbuf.Buf
	Offset, Length int // within the segment's bytes
}

// Bytes returns the piece's bytes.
func (p Piece) Bytes() []byte { return p.Segment.Bytes()[p.Offset:][:p.Length] }

// Pieces yields the pieces, none of them empty, of a range that b must hold.
func Pieces(b mbuf.Buf, offset, length int) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		for ; length > 0; b = b.Next() {
			size := len(b.Bytes())
			if offset >= size {
				offset -= size
				continue
			}
			n := min(length, size-offset)
			if !yield(Piece{b, offset, n}) {
				return
			}
			offset, length = 0, length-n
		}
	}
}

// Count returns the number of pieces.
func Count(b mbuf.Buf, offset, length int) (n int) {
	for range Pieces(b, offset, length) {
		n++
	}
	return n
}

// Contiguous returns the range's bytes if the first segment holds them all.
func Contiguous(b mbuf.Buf, offset, length int) ([]byte, bool) {
	if first := b.Bytes(); offset+length <= len(first) {
		return first[offset : offset+length], true
	}
	return nil, false
}

// Write overwrites the packet's bytes from offset on with data.
func Write(b mbuf.Buf, offset int, data []byte) {
	for p := range Pieces(b, offset, len(data)) {
		data = data[copy(p.Bytes(), data):]
	}
}
