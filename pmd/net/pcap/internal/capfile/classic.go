package capfile

import (
	"errors"
	"fmt"
)

// A classic file has a header of magic, major and minor version, two unused
// words, snap length and link type. Each record starts with seconds, their
// fraction, the captured length and the wire length.
const (
	magicMicro      uint32 = 0xa1b2c3d4
	magicNano       uint32 = 0xa1b23c4d
	magicModified   uint32 = 0xa1b2cd34 // Kuznetzov's, with longer record headers
	fileHeaderLen          = 24
	recordHeaderLen        = 16
	// With this bit, the top four of the link type give the FCS in 16-bit words.
	fcsDeclared = 1 << 26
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
	link := r.uint32(header[20:])
	only := iface{linkType: LinkType(link), ticksPerSecond: 1e6}
	if link&fcsDeclared != 0 {
		only.fcs = uint8(link>>28) * 2
	}
	if r.uint32(header) == magicNano {
		only.ticksPerSecond = 1e9
	}
	r.format, r.interfaces = classic, append(r.interfaces, only)
	r.next += fileHeaderLen
	switch r.uint32(header) {
	case magicMicro:
		r.recordLen = r.guessRecordLen(recordHeaderLen, 24, 20) // Red Hat 6.1, Nokia
	case magicModified:
		r.recordLen = r.guessRecordLen(24, 28) // SuSE 6.3
	default:
		r.recordLen = recordHeaderLen
	}
	return nil
}

// guessRecordLen recognises the variants of tcpdump that lengthened the record
// header and kept the magic number. It looks only at what has been read already.
func (r *Reader) guessRecordLen(usual int, variants ...int) int {
	if _, sound := r.walk(usual); !sound {
		for _, n := range variants {
			if records, sound := r.walk(n); sound && records > 1 {
				return n
			}
		}
	}
	return usual
}

// walk reports whether the first few records make sense with headers of that length.
func (r *Reader) walk(headerLen int) (records int, sound bool) {
	for rest := r.buffer[r.next:]; records < 8 && len(rest) >= headerLen; records++ {
		fraction, captured, wire := r.uint32(rest[4:]), r.uint32(rest[8:]), r.uint32(rest[12:])
		if fraction >= 1e6 || captured == 0 || captured > wire || wire > MaxPacket {
			return records, false
		}
		rest = rest[min(headerLen+int(captured), len(rest)):]
	}
	return records, true
}

func (r *Reader) nextRecord(p *Packet) error {
	header, err := r.begin(r.recordLen)
	if err != nil {
		return err
	}
	captured := r.uint32(header[8:])
	if captured > MaxPacket {
		return tooLong(captured)
	}
	if magic := r.uint32(header); captured == 0 && (magic == magicMicro || magic == magicNano) && r.uint16(header[4:]) == 2 {
		return errors.New("another pcap file starts here: join captures with mergecap -a, not cat")
	}
	record, err := r.peek(r.recordLen + int(captured))
	if err != nil {
		return err
	}
	r.next += len(record)
	only := &r.interfaces[0]
	fraction := int64(r.uint32(record[4:]))
	if only.ticksPerSecond == 1e6 {
		fraction *= 1000
	}
	p.Data, p.WireLen, p.LinkType = record[r.recordLen:], r.uint32(record[12:]), only.linkType
	p.Time, p.HasTime = int64(r.uint32(record))*1e9+fraction, true
	p.dropFCS(only.fcs)
	return nil
}
