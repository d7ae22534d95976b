package capfile

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
)

// A block is a type, a total length, a body padded to four bytes, and the
// length again.
const (
	blockSection   = 0x0a0d0d0a
	blockInterface = 1
	blockObsolete  = 2 // an enhanced packet, but with a 16-bit interface number
	blockSimple    = 3
	blockEnhanced  = 6

	byteOrderMagic = 0x1a2b3c4d
	blockOverhead  = 12
	// The fixed parts of the bodies.
	sectionLen   = 16 // byte-order magic, major and minor version, section length
	interfaceLen = 8  // link type, reserved, snap length
	simpleLen    = 4  // wire length
	enhancedLen  = 20 // interface, time high and low, captured length, wire length

	optionEnd        = 0
	optionFlags      = 2  // epb_flags
	optionResolution = 9  // if_tsresol
	optionFCS        = 13 // if_fcslen
	optionOffset     = 14 // if_tsoffset

	// maxBlock limits the blocks that are read whole. The rest may be any size.
	maxBlock      = 16 << 20
	maxInterfaces = 1 << 16
)

// iface is how to read the packets captured on one interface.
type iface struct {
	linkType       LinkType
	fcs            uint8 // bytes
	snapLen        uint32
	ticksPerSecond uint64
	offset         int64 // seconds
}

func (r *Reader) nextBlock(p *Packet) error {
	for {
		if err := r.skip(); err != nil {
			return err
		}
		kind, length, err := r.blockHeader()
		if err != nil {
			return err
		}
		fixed := fixedLen(kind)
		switch {
		case length < blockOverhead+fixed || length%4 != 0 || fixed > 0 && length > maxBlock:
			return fmt.Errorf("a block of type %#x cannot be %d bytes long: the file is corrupt", kind, length)
		case fixed == 0:
			r.skipping.left, r.skipping.blockLen = length-4, length
			continue
		}
		block, err := r.peek(int(length))
		if err == nil {
			err = r.checkTrailer(block[length-4:], length)
		}
		if err != nil {
			return err
		}
		r.next += len(block)
		switch body := block[8 : length-4]; kind {
		case blockSection:
			err = r.section(body)
		case blockInterface:
			err = r.addInterface(body)
		default:
			return r.packet(p, kind, body)
		}
		if err != nil {
			return err
		}
	}
}

// fixedLen is zero for blocks that say nothing about packets.
func fixedLen(kind uint32) uint32 {
	switch kind {
	case blockSection:
		return sectionLen
	case blockInterface:
		return interfaceLen
	case blockSimple:
		return simpleLen
	case blockEnhanced, blockObsolete:
		return enhancedLen
	}
	return 0
}

// blockHeader consumes nothing. A section's header sets the byte order.
func (r *Reader) blockHeader() (kind, length uint32, err error) {
	header, err := r.begin(blockOverhead)
	if err != nil {
		return 0, 0, err
	}
	if kind = r.uint32(header); kind == blockSection {
		r.bigEndian = binary.BigEndian.Uint32(header[8:]) == byteOrderMagic
		if r.uint32(header[8:]) != byteOrderMagic {
			return 0, 0, fmt.Errorf("a section has the byte-order mark %x: the file is corrupt", header[8:])
		}
	}
	return kind, r.uint32(header[4:]), nil
}

// skip passes over what is left of a block, without holding it in memory.
func (r *Reader) skip() error {
	s := &r.skipping
	if s.blockLen == 0 {
		return nil
	}
	for s.left > 0 {
		if _, err := r.peek(1); err != nil {
			return err
		}
		n := min(int64(s.left), int64(len(r.buffer)-r.next))
		r.next, s.left = r.next+int(n), s.left-uint32(n)
	}
	trailer, err := r.peek(4)
	if err != nil {
		return err
	}
	length := s.blockLen
	r.next, s.blockLen = r.next+4, 0
	return r.checkTrailer(trailer, length)
}

func (r *Reader) checkTrailer(trailer []byte, length uint32) error {
	if again := r.uint32(trailer); again != length {
		return fmt.Errorf("a block starts with the length %d and ends with %d: the file is corrupt", length, again)
	}
	return nil
}

func (r *Reader) section(body []byte) error {
	if major := r.uint16(body[4:]); major != 1 {
		return fmt.Errorf("pcapng version %d is not supported, only 1: convert the file with editcap -F pcap", major)
	}
	r.interfaces = r.interfaces[:0]
	return nil
}

func (r *Reader) addInterface(body []byte) error {
	if len(r.interfaces) == maxInterfaces {
		return fmt.Errorf("a section has more than %d interfaces, which is the limit", maxInterfaces)
	}
	added := iface{linkType: LinkType(r.uint16(body)), snapLen: r.uint32(body[4:]), ticksPerSecond: 1e6}
	for options := body[interfaceLen:]; len(options) >= 4 && r.uint16(options) != optionEnd; {
		code, n := r.uint16(options), int(r.uint16(options[2:]))
		if 4+n > len(options) {
			return fmt.Errorf("interface option %d runs past its block: the file is corrupt", code)
		}
		switch value := options[4 : 4+n]; {
		case code == optionResolution && n == 1:
			if added.ticksPerSecond = ticksPerSecond(value[0]); added.ticksPerSecond == 0 {
				return fmt.Errorf("the time resolution %#x is finer than 64 bits can count a second in: the file is corrupt", value[0])
			}
		case code == optionFCS && n == 1:
			// The draft says bits, but its example is in bytes, and writers follow either.
			if added.fcs = value[0]; added.fcs >= 8 {
				added.fcs /= 8
			}
		case code == optionOffset && n == 8:
			high, low := r.uint32(value), r.uint32(value[4:])
			if !r.bigEndian {
				high, low = low, high
			}
			added.offset = int64(high)<<32 | int64(low)
		}
		options = options[4+n+padding(n):]
	}
	r.interfaces = append(r.interfaces, added)
	return nil
}

func padding(n int) int { return -n & 3 }

// ticksPerSecond decodes a power of ten, or of two if the top bit is set. It
// returns 0 on overflow.
func ticksPerSecond(resolution byte) uint64 {
	if resolution&0x80 != 0 {
		return 1 << (resolution & 0x7f)
	}
	if resolution > 19 {
		return 0
	}
	ticks := uint64(1)
	for range resolution {
		ticks *= 10
	}
	return ticks
}

func (r *Reader) packet(p *Packet, kind uint32, body []byte) error {
	var number uint32
	switch kind {
	case blockEnhanced:
		number = r.uint32(body)
	case blockObsolete:
		number = uint32(r.uint16(body))
	}
	if number >= uint32(len(r.interfaces)) {
		return fmt.Errorf("it is of interface %d, but its section has %d: the file is corrupt", number, len(r.interfaces))
	}
	from := &r.interfaces[number]
	var captured uint32
	if kind == blockSimple {
		p.WireLen, p.Time, p.HasTime = r.uint32(body), 0, false
		if captured, body = p.WireLen, body[simpleLen:]; from.snapLen != 0 {
			captured = min(captured, from.snapLen)
		}
	} else {
		p.Time, p.HasTime = from.time(uint64(r.uint32(body[4:]))<<32 | uint64(r.uint32(body[8:])))
		captured, p.WireLen, body = r.uint32(body[12:]), r.uint32(body[16:]), body[enhancedLen:]
	}
	switch {
	case captured > MaxPacket:
		return tooLong(captured)
	case int(captured) > len(body):
		return fmt.Errorf("its %d bytes run past its block: the file is corrupt", captured)
	}
	p.Data, p.LinkType = body[:captured], from.linkType
	fcs := from.fcs
	if kind != blockSimple {
		fcs = cmp.Or(r.packetFCS(body[len(p.Data)+padding(len(p.Data)):]), fcs)
	}
	p.dropFCS(fcs)
	return nil
}

// packetFCS returns the length that a packet's options declare, or 0.
func (r *Reader) packetFCS(options []byte) uint8 {
	for len(options) >= 8 && r.uint16(options) != optionEnd {
		n := int(r.uint16(options[2:]))
		if r.uint16(options) == optionFlags && n == 4 {
			return uint8(r.uint32(options[4:]) >> 5 & 0xf)
		}
		options = options[min(4+n+padding(n), len(options)):]
	}
	return 0
}

// time reports false outside the years 1678 to 2262, which an int64 holds.
func (i *iface) time(ticks uint64) (unixNano int64, ok bool) {
	const limit = math.MaxInt64/1_000_000_000 - 1
	whole := ticks / i.ticksPerSecond
	seconds := int64(whole) + i.offset
	if whole > 2*limit || seconds < -limit || seconds > limit {
		return 0, false
	}
	high, low := bits.Mul64(ticks%i.ticksPerSecond, 1e9)
	nanoseconds, _ := bits.Div64(high, low, i.ticksPerSecond)
	return seconds*1e9 + int64(nanoseconds), true
}
