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
