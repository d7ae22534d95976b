package capfile

import "fmt"

// A classic file has a header of magic, major and minor version, two unused
// words, snap length and link type. Each record starts with seconds, their
// fraction, the captured length and the wire length.
const (
	magicMicro      uint32 = 0xa1b2c3d4
	magicNano       uint32 = 0xa1b23c4d
	fileHeaderLen          = 24
	recordHeaderLen        = 16
)

func (r *Reader) fileHeader(bigEndian bool) error {
	header, err := r.peek(fileHeaderLen)
	if err != nil {
		return err
	}
	r.bigEndian = bigEndian
	if major := r.uint16(header[4:]); major != 2 {
		return fmt.Errorf("pcap version %d is not supported, only 2: convert the file with editcap -F pcap", major)
	}
	// The link type's upper bits describe the FCS, which is left in the bytes.
	only := iface{linkType: LinkType(r.uint32(header[20:])), ticksPerSecond: 1e6}
	if r.uint32(header) == magicNano {
		only.ticksPerSecond = 1e9
	}
	r.format, r.interfaces = classic, append(r.interfaces, only)
	r.next += fileHeaderLen
	return nil
}

func (r *Reader) nextRecord(p *Packet) error {
	header, err := r.begin(recordHeaderLen)
	if err != nil {
		return err
	}
	captured := r.uint32(header[8:])
	if captured > MaxPacket {
		return tooLong(captured)
	}
	record, err := r.peek(recordHeaderLen + int(captured))
	if err != nil {
		return err
	}
	r.next += len(record)
	only := &r.interfaces[0]
	fraction := int64(r.uint32(record[4:]))
	if only.ticksPerSecond == 1e6 {
		fraction *= 1000
	}
	p.Data, p.WireLen, p.LinkType = record[recordHeaderLen:], r.uint32(record[12:]), only.linkType
	p.Time, p.HasTime = int64(r.uint32(record))*1e9+fraction, true
	return nil
}
