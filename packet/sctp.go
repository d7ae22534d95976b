package packet

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/gopmd/gopmd/mbuf"
)

// Linux leaves SCTP's checksum unfinished on veth like any other, but it is a
// CRC32c (RFC 9260), and the field holds zero meanwhile.

const (
	sctpLen        = 12
	sctpChecksumAt = 8

	chunkHeaderLen = 4
	chunkAuth      = 15 // RFC 4895
)

// finishSCTP stores the CRC of the bytes between two offsets, which hold a whole header.
func finishSCTP(b mbuf.Buf, start, end int) {
	var crc uint32
	table, from := crc32.MakeTable(crc32.Castagnoli), seek(b, start) // the table is built once
	for at := start; at < end; {
		data := from.take(end - at)
		crc, at = crc32.Update(crc, table, data), at+len(data)
	}
	var field [crc32.Size]byte
	binary.LittleEndian.PutUint32(field[:], crc)
	writeAt(b, start+sctpChecksumAt, field[:])
	b.SetChecksum(mbuf.ChecksumGood)
}

// CutSCTP is for a driver to which Linux hands several SCTP packets merged into
// one, with an unfinished CRC and perhaps in a tunnel. It appends to room a finished
// frame of the leading chunks: as many as make at most limit bytes, and at least one.
// The rest, which is empty or a frame to cut in turn, overwrites the end of frame.
//
// For any other frame it returns nothing, and changes nothing.
func CutSCTP(room, frame []byte, limit int) (first, rest []byte) {
	var c cut
	if !c.parseOutermost(frame) || !c.cuttable(frame) || c.end != len(frame) {
		return nil, nil
	}
	if c.protocol != ProtocolSCTP {
		c.outer, c.tunnelled = c.layout, true
		if !c.parseInside(&c.outer, frame, 0) || !c.cuttable(frame) || c.protocol != ProtocolSCTP {
			return nil, nil
		}
	}
	headerLen := c.transport + sctpLen
	end := leadingChunks(frame, headerLen, limit)
	if end == 0 || get32(frame, c.transport+sctpChecksumAt) != 0 {
		return nil, nil
	}
	first = append(room[:0], frame[:end]...)
	if end < len(frame) {
		rest = frame[end-headerLen:]
		copy(rest, first[:headerLen])
		c.adjustAroundSCTP(rest, 1)
	}
	c.adjustAroundSCTP(first, 0)
	crc := crc32.Checksum(first[c.transport:], crc32.MakeTable(crc32.Castagnoli))
	binary.LittleEndian.PutUint32(first[c.transport+sctpChecksumAt:], crc)
	if offset, seed := c.outer.tunnelChecksum(first, end); offset != 0 {
		put16(first, c.outer.transport+offset, seed)
		put16(first, c.outer.transport+offset, checksumForm(offset, ^sum(first[c.outer.transport:])))
	}
	return first, rest
}

func (c *cut) adjustAroundSCTP(frame []byte, number int) {
	c.adjustNetwork(frame, number, len(frame))
	if c.tunnelled {
		c.adjustOuter(frame, number, len(frame))
	}
}

// leadingChunks returns where the first packet ends, or zero if a chunk is malformed.
// An AUTH chunk signs the rest of its packet, and Linux starts the next with another.
func leadingChunks(frame []byte, start, limit int) (end int) {
	signed := false
	for end = start; end < len(frame); {
		n, auth := int(get16(frame, end+2)), frame[end] == chunkAuth
		if n < chunkHeaderLen || end+n > len(frame) {
			return 0
		}
		next := min(end+(n+3)&^3, len(frame))
		if signed && auth || !signed && end > start && next > limit {
			return end
		}
		end, signed = next, signed || auth
	}
	if end > len(frame) {
		return 0
	}
	return end
}
