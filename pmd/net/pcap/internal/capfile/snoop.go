package capfile

import "fmt"

// A snoop file (RFC 1761) is big-endian, and has a header of magic, version and
// link type. Each record starts with the wire length, the captured length, its
// own padded length, a count of drops, seconds and microseconds.
const (
	snoopMagic     = "snoop\x00\x00\x00"
	snoopHeaderLen = 16
	snoopRecordLen = 24
)

// snoopLinks maps the link types of RFC 1761 to pcap's.
var snoopLinks = map[uint32]LinkType{0: Ethernet, 2: TokenRing, 4: Ethernet, 8: FDDI}

func (r *Reader) snoopHeader() error {
	header, err := r.peek(snoopHeaderLen)
	if err != nil {
		return err
	}
	r.bigEndian = true
	version, link := r.uint32(header[8:]), r.uint32(header[12:])
	linkType, known := snoopLinks[link]
	if string(header[:8]) != snoopMagic || version < 2 || version > 5 || !known {
		return fmt.Errorf("snoop version %d with link type %d is not supported: convert the file with editcap -F pcapng", version, link)
	}
	r.format, r.interfaces = snoop, append(r.interfaces, iface{linkType: linkType})
	r.next += snoopHeaderLen
	return nil
}

func (r *Reader) nextSnoop(p *Packet) error {
	header, err := r.begin(snoopRecordLen)
	if err != nil {
		return err
	}
	captured, length := r.uint32(header[4:]), r.uint32(header[8:])
	switch {
	case captured > MaxPacket:
		return tooLong(captured)
	case length < snoopRecordLen+captured || length > maxBlock:
		return fmt.Errorf("a record of %d bytes cannot hold a packet of %d: the file is corrupt", length, captured)
	}
	record, err := r.peek(int(length))
	if err != nil {
		return err
	}
	r.next += len(record)
	p.Data, p.WireLen, p.LinkType = record[snoopRecordLen:][:captured], r.uint32(record), r.interfaces[0].linkType
	p.Time, p.HasTime = int64(r.uint32(record[16:]))*1e9+int64(r.uint32(record[20:]))*1000, true
	return nil
}
