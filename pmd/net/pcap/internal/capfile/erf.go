package capfile

import (
	"encoding/binary"
	"fmt"
)

// An ERF file is a series of records with no magic number. Each starts with a
// little-endian time in seconds and their binary fraction, a type, flags, and
// then, big-endian, its own length, a count of drops and the wire length.
const (
	erfHeaderLen    = 16
	erfExtensionLen = 8
	erfMore         = 0x80 // in a type or an extension: an extension follows
	erfProvenance   = 27
	erfPadding      = 48
)

// erfLinks says what each type of record holds, after how many bytes of padding
// and before how many of FCS.
var erfLinks = [...]struct {
	linkType     LinkType
	padding, fcs uint8
}{
	2:  {Ethernet, 2, 4},
	11: {Ethernet, 2, 4},
	16: {Ethernet, 2, 4},
	20: {Ethernet, 2, 4},
	22: {IPv4, 0, 0},
	23: {IPv6, 0, 0},
}

func erfHasPacket(kind byte) bool { return int(kind) < len(erfLinks) && erfLinks[kind].linkType != 0 }

// looksLikeERF judges a file by its first record.
func looksLikeERF(header []byte) bool {
	kind, length := header[8]&^erfMore, binary.BigEndian.Uint16(header[10:])
	return (erfHasPacket(kind) || kind == erfProvenance) && length > erfHeaderLen && length < 1<<14
}

func (r *Reader) nextERF(p *Packet) error {
	for {
		header, err := r.begin(erfHeaderLen)
		if err != nil {
			return err
		}
		length := int(binary.BigEndian.Uint16(header[10:]))
		if length < erfHeaderLen {
			return fmt.Errorf("an ERF record cannot be %d bytes long: the file is corrupt", length)
		}
		record, err := r.peek(length)
		if err != nil {
			return err
		}
		r.next += length
		if kind := record[8] &^ erfMore; kind == erfProvenance || kind == erfPadding {
			continue
		}
		fraction, seconds := binary.LittleEndian.Uint32(record), binary.LittleEndian.Uint32(record[4:])
		*p = Packet{Data: record, WireLen: uint32(length), Time: int64(seconds)*1e9 + (int64(fraction)*1e9+1<<31)>>32, HasTime: true, LinkType: ERF}
		p.UnwrapERF()
		return nil
	}
}

// UnwrapERF replaces an ERF record by the packet in it, and reports whether it could.
func (p *Packet) UnwrapERF() bool {
	record := p.Data
	if len(record) < erfHeaderLen || !erfHasPacket(record[8]&^erfMore) {
		return false
	}
	link, start := erfLinks[record[8]&^erfMore], erfHeaderLen
	for more := record[8]; more&erfMore != 0 && start < len(record); start += erfExtensionLen {
		more = record[start]
	}
	if start += int(link.padding); start >= len(record) {
		return false
	}
	wireLen := int(binary.BigEndian.Uint16(record[14:]))
	p.Data, p.WireLen, p.LinkType = record[start:min(start+wireLen, len(record))], uint32(wireLen), link.linkType
	p.dropFCS(link.fcs)
	return true
}
