package mbuf

// Port returns the number of the port that received the packet, or NoPort.
func (b Buf) Port() uint16 { return b.header().port }

// SetPort sets what Port returns.
func (b Buf) SetPort(port uint16) { b.header().port = port }

// NoPort is the Port of a packet that the program made.
const NoPort = 0xffff

// Offload is a set of steps that a packet still needs before it is a frame on
// a wire. Sending does them, in the device or in software.
type Offload uint16

const (
	OffloadChecksum     Offload = 1 << iota // see Buf.SetUnfinishedChecksum
	OffloadSegmentation                     // see Buf.SetSegmentSize
	OffloadVLAN                             // see Buf.SetVLAN
	// OffloadCRC comes with OffloadChecksum if that checksum is SCTP's, which is a
	// CRC32c. A device that has only OffloadChecksum is never given such a packet.
	OffloadCRC
)

// crcOffset is where SCTP has its checksum, and no other protocol does.
const crcOffset = 8

// Offloads returns the steps that the packet still needs.
func (b Buf) Offloads() Offload { return Offload(b.header().flags & offloadFlags) }

// Checksum is what is known of a packet's transport checksum. Good and bad speak
// of the packet as it arrived, not of one inside its tunnel.
type Checksum uint16

const (
	ChecksumUnknown Checksum = 0
	ChecksumGood    Checksum = flagChecksumGood
	ChecksumBad     Checksum = flagChecksumBad
	// ChecksumUnfinished means that the field holds only the pseudo-header's
	// sum, as Linux leaves it on virtual links. The data is intact.
	ChecksumUnfinished = Checksum(flagUnfinished)
)

// Checksum returns the state of the transport checksum.
func (b Buf) Checksum() Checksum { return Checksum(b.header().flags & checksumFlags &^ flagCRC) }

// SetChecksum marks the checksum unknown, good or bad. ChecksumUnfinished needs
// a position, so here it reads as unknown; use SetUnfinishedChecksum.
func (b Buf) SetChecksum(state Checksum) {
	h := b.header()
	h.flags = h.flags&^checksumFlags | uint16(state)&(flagChecksumGood|flagChecksumBad)
}

// SetUnfinishedChecksum asks that the bytes from start to the packet's end be
// summed, and the checksum stored offset bytes after start. That field must
// hold the pseudo-header's sum. An offset of 8 asks for SCTP's CRC instead, and
// the field must be zero.
//
// Prepend, TrimFront and Chain keep start right. Trimming away start or the field
// ends the request, and the request for segmentation with it.
func (b Buf) SetUnfinishedChecksum(start, offset int) {
	h := b.header()
	h.flags = h.flags&^checksumFlags | flagUnfinished
	if offset == crcOffset {
		h.flags |= flagCRC
	}
	h.checksumStart, h.checksumOffset = h.offset+uint16(start), uint16(offset)
}

// dropTransport forgets the work that was pending on a transport header that has gone.
func (h *header) dropTransport() {
	h.flags &^= checksumFlags | flagSegment
	h.segmentSize = 0
}

// shortened follows the removal of bytes from the packet's end.
func (h *header) shortened() {
	if h.flags&flagUnfinished != 0 && uint32(h.checksumStart-h.offset)+uint32(h.checksumOffset)+2 > h.packetLen {
		h.dropTransport()
	}
}

// UnfinishedChecksum returns the position given to SetUnfinishedChecksum, if
// the checksum is unfinished.
func (b Buf) UnfinishedChecksum() (start, offset int, ok bool) {
	h := b.header()
	if h.flags&flagUnfinished == 0 {
		return 0, 0, false
	}
	return int(h.checksumStart - h.offset), int(h.checksumOffset), true
}

// SegmentSize returns the payload size of the frames into which sending cuts
// this TCP or UDP packet, or 0 if it is one frame.
func (b Buf) SegmentSize() int { return int(b.header().segmentSize) }

// SetSegmentSize sets what SegmentSize returns. A packet to be cut must have
// an unfinished checksum, which says where its transport header is.
func (b Buf) SetSegmentSize(size uint16) {
	h := b.header()
	h.segmentSize = size
	h.flags &^= flagSegment
	if size != 0 {
		h.flags |= flagSegment
	}
}

// Headers holds the lengths of a packet's headers. In a tunnelled packet, L2
// runs from the end of the outer IP header to the inner one; otherwise the
// outer lengths are zero.
type Headers struct {
	OuterL2 uint8
	L4      uint8
	OuterL3 uint16
	L2      uint16
	L3      uint16
}

// Headers returns the header lengths, if they were set.
func (b Buf) Headers() (Headers, bool) {
	h := b.header()
	return ifFlag(h, flagHeaders, h.headers)
}

// SetHeaders records the header lengths. Whoever changes the headers sets them again.
func (b Buf) SetHeaders(lengths Headers) {
	h := b.header()
	h.headers = lengths
	h.flags |= flagHeaders
}

// VLAN is an 802.1Q or 802.1ad tag.
type VLAN struct {
	TPID uint16 // 0x8100, 0x88a8 or 0x9100
	TCI  uint16 // priority, drop eligibility and VLAN id
}

// VLAN returns the outermost tag, if it is held here instead of in the bytes.
func (b Buf) VLAN() (VLAN, bool) {
	h := b.header()
	return ifFlag(h, flagVLAN, h.vlan)
}

// SetVLAN holds a tag that sending inserts after the Ethernet addresses.
func (b Buf) SetVLAN(tag VLAN) {
	h := b.header()
	h.vlan = tag
	h.flags |= flagVLAN
}

// ClearVLAN drops the held tag.
func (b Buf) ClearVLAN() { b.header().flags &^= flagVLAN }

// RSSHash returns the flow hash, if there is one.
func (b Buf) RSSHash() (uint32, bool) {
	h := b.header()
	return ifFlag(h, flagHash, h.hash)
}

// SetRSSHash sets what RSSHash returns.
func (b Buf) SetRSSHash(hash uint32) {
	h := b.header()
	h.hash = hash
	h.flags |= flagHash
}

// Mark returns the value that a flow rule or the program attached, if any.
func (b Buf) Mark() (uint32, bool) {
	h := b.header()
	return ifFlag(h, flagMark, h.mark)
}

// SetMark sets what Mark returns.
func (b Buf) SetMark(mark uint32) {
	h := b.header()
	h.mark = mark
	h.flags |= flagMark
}

// Timestamp returns when the packet arrived, in nanoseconds since 1970, if known.
func (b Buf) Timestamp() (int64, bool) {
	if h := b.header(); h.flags&flagTimestamp != 0 {
		return h.timestamp, true
	}
	return 0, false
}

// SetTimestamp sets what Timestamp returns.
func (b Buf) SetTimestamp(unixNano int64) {
	h := b.header()
	h.timestamp = unixNano
	h.flags |= flagTimestamp
}

// WireLen returns the packet's length on the wire. It exceeds Len for a packet
// that a capture cut short.
func (b Buf) WireLen() int {
	h := b.header()
	if h.flags&flagCut != 0 {
		return int(h.packetLen + h.uncut)
	}
	return int(h.packetLen)
}

// SetWireLen records that the packet, at its present length, was cut from n bytes.
func (b Buf) SetWireLen(n int) {
	h := b.header()
	h.flags &^= flagCut
	if n > int(h.packetLen) {
		h.uncut = uint32(n) - h.packetLen
		h.flags |= flagCut
	}
}

// CopyMetadata gives b the metadata of another packet.
func (b Buf) CopyMetadata(from Buf) {
	h, f := b.header(), from.header()
	h.port, h.flags, h.segmentSize = f.port, f.flags, f.segmentSize
	h.hash, h.mark, h.headers, h.vlan = f.hash, f.mark, f.headers, f.vlan
	h.checksumStart, h.checksumOffset = f.checksumStart-f.offset+h.offset, f.checksumOffset
	if f.flags&(flagTimestamp|flagCut) != 0 {
		h.timestamp, h.uncut = f.timestamp, f.uncut
	}
}

func ifFlag[T uint32 | Headers | VLAN](h *header, flag uint16, value T) (T, bool) {
	if h.flags&flag == 0 {
		var zero T
		return zero, false
	}
	return value, true
}
