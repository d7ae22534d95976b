package packet

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/gopmd/gopmd/mbuf"
)

// Linux leaves SCTP's checksum unfinished on veth like any other, but it is a
// CRC32c (RFC 9260), and the field holds zero meanwhile.

const sctpChecksumAt = 8

func isSCTP(b mbuf.Buf, start int) bool {
	var l layout
	return l.parse(leading(b, new(headerRoom))) && l.protocol == ProtocolSCTP && l.transport == start
}

func finishSCTP(b mbuf.Buf, start int) bool {
	if start+sctpChecksumAt+crc32.Size > b.Len() {
		return false
	}
	var crc uint32
	table, from := crc32.MakeTable(crc32.Castagnoli), seek(b, start) // the table is built once
	for data := from.take(b.Len()); len(data) > 0; data = from.take(b.Len()) {
		crc = crc32.Update(crc, table, data)
	}
	var field [crc32.Size]byte
	binary.LittleEndian.PutUint32(field[:], crc)
	writeAt(b, start+sctpChecksumAt, field[:])
	b.SetChecksum(mbuf.ChecksumGood)
	return true
}
