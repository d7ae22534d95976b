// Package vnet translates between a buffer's metadata and the virtio-net header
// (virtio 1.2, section 5.1.6; struct virtio_net_hdr in linux/virtio_net.h).
//
// Convert a slice of at least Len bytes to get a header: (*vnet.Header)(bytes).
// Positions count from the first byte of the buffer, so decode once the buffer
// holds the whole frame and nothing else, and insert a held VLAN tag before encoding.
package vnet

import (
	"encoding/binary"
	"math/bits"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Lengths of the header.
const (
	Len          = 10 // AF_PACKET, tap by default, and legacy virtio
	MergeableLen = 12 // with num_buffers: VIRTIO_F_VERSION_1 or VIRTIO_NET_F_MRG_RXBUF
)

// Offsets of the fields.
const (
	flagsAt          = 0
	gsoTypeAt        = 1
	headerLenAt      = 2
	gsoSizeAt        = 4
	checksumStartAt  = 6
	checksumOffsetAt = 8
	numBuffersAt     = 10
)

// VIRTIO_NET_HDR_F_* and VIRTIO_NET_HDR_GSO_*.
const (
	flagNeedsChecksum = 1
	flagDataValid     = 2

	gsoNone  = 0
	gsoTCPv4 = 1
	gsoTCPv6 = 4
	gsoUDPL4 = 5
	gsoECN   = 0x80
)

// Offsets of the checksum within a transport header.
const (
	tcpChecksumAt  = 16
	udpChecksumAt  = 6
	sctpChecksumAt = 8
)

// Header is the little-endian header of virtio 1.
type Header [Len]byte

// Decode gives b, a packet just received, the checksum state and segment size
// that h states. A peer may be writing h. It reports false if h is malformed or
// asks for a segmentation that [packet.Segment] cannot do; drop b then.
func (h *Header) Decode(b mbuf.Buf) bool {
	return h[flagsAt]|h[gsoTypeAt] == 0 || h.decode(b, false)
}

// Encode writes what b still needs. It reports false if b's metadata does not
// fit its bytes, or asks for SCTP's CRC, which the header has no words for and
// ethdev therefore finishes; drop b then. The receiver must have agreed to those offloads.
func (h *Header) Encode(b mbuf.Buf) bool { return h.clearOr(encode, b, false) }

// MarkValid tells the receiver of an encoded packet not to verify its checksum,
// unless that is unfinished. Only a device may say so, never a virtio driver.
func (h *Header) MarkValid() {
	if h[flagsAt] == 0 {
		h[flagsAt] = flagDataValid
	}
}

// NativeHeader is the header in the CPU's byte order, as AF_PACKET, tap and
// legacy virtio use it.
type NativeHeader Header

// Decode is [Header.Decode].
func (h *NativeHeader) Decode(b mbuf.Buf) bool {
	return h[flagsAt]|h[gsoTypeAt] == 0 || (*Header)(h).decode(b, cpu.IsBigEndian)
}

// Encode is [Header.Encode], but first finishes a checksum that is not
// [packet.Offloadable], if b is writable. Linux would pass one inside a tunnel to
// a NIC without a word of the tunnel, and many would sum the outer packet instead.
func (h *NativeHeader) Encode(b mbuf.Buf) bool {
	return (*Header)(h).clearOr(encodeForLinux, b, cpu.IsBigEndian)
}

func encodeForLinux(b mbuf.Buf, bigEndian bool) (Header, bool) {
	if b.SegmentSize() == 0 && !packet.Offloadable(b) {
		packet.FinishChecksum(b)
	}
	return encode(b, bigEndian)
}

// SetLinearLen sets hdr_len of an encoded header: how many of the frame's bytes
// Linux keeps in one piece.
func (h *NativeHeader) SetLinearLen(n int) { (*Header)(h).put(headerLenAt, n, cpu.IsBigEndian) }

// NumBuffers returns how many buffers hold the packet, from a little-endian
// header of MergeableLen bytes. The caller checks the number.
func NumBuffers(header []byte) uint16 { return binary.LittleEndian.Uint16(header[numBuffersAt:]) }

// SetNumBuffers sets what NumBuffers returns. Encode leaves that field alone.
func SetNumBuffers(header []byte, n uint16) { binary.LittleEndian.PutUint16(header[numBuffersAt:], n) }

func (h *Header) get(at int, bigEndian bool) int {
	v := binary.LittleEndian.Uint16(h[at:])
	if bigEndian {
		v = bits.ReverseBytes16(v)
	}
	return int(v)
}

func (h *Header) put(at, value int, bigEndian bool) {
	v := uint16(value)
	if bigEndian {
		v = bits.ReverseBytes16(v)
	}
	binary.LittleEndian.PutUint16(h[at:], v)
}

// decode ignores hdr_len, which is only a hint, and unknown flags, as the
// specification requires.
func (h *Header) decode(b mbuf.Buf, bigEndian bool) bool {
	own := *h // what is checked must be what is used
	switch flags := own[flagsAt]; {
	case flags&flagNeedsChecksum != 0:
		start, offset := own.get(checksumStartAt, bigEndian), own.get(checksumOffsetAt, bigEndian)
		if !checksumFits(b, start, offset) {
			return false
		}
		b.SetUnfinishedChecksum(start, offset)
	case flags&flagDataValid != 0:
		b.SetChecksum(mbuf.ChecksumGood)
	}
	if own[gsoTypeAt] == gsoNone {
		return true
	}
	stated := own[gsoTypeAt] &^ gsoECN
	b.SetSegmentSize(uint16(own.get(gsoSizeAt, bigEndian)))
	if b.Checksum() == mbuf.ChecksumGood && !reopenChecksum(b, stated) {
		return false
	}
	if actual, _, ok := describe(b); ok {
		return actual&^gsoECN == stated
	}
	// A packet socket describes a tunnel's inner packet, without a word of the tunnel.
	_, offset, _ := b.UnfinishedChecksum()
	tcp := stated == gsoTCPv4 || stated == gsoTCPv6
	return packet.Tunnelled(b) && (tcp && offset == tcpChecksumAt || stated == gsoUDPL4 && offset == udpChecksumAt)
}

// reopenChecksum prepares for cutting a packet that a NIC merged and verified,
// which comes without a checksum position.
func reopenChecksum(b mbuf.Buf, gsoType uint8) bool {
	lengths, ok := packet.ParseHeaders(b)
	if !ok {
		return false
	}
	offset := tcpChecksumAt
	if gsoType == gsoUDPL4 {
		offset = udpChecksumAt
	}
	b.SetUnfinishedChecksum(int(lengths.L2+lengths.L3), offset)
	_, ok = packet.SkipSegments(nil, b, 0)
	return ok
}

// clearOr is Encode's fast path. The inliner charges less for calling a
// parameter than a method, which is what lets Encode inline.
func (h *Header) clearOr(slow func(mbuf.Buf, bool) (Header, bool), b mbuf.Buf, bigEndian bool) (ok bool) {
	if b.Offloads() == 0 {
		*h = Header{}
		return true
	}
	*h, ok = slow(b, bigEndian)
	return ok
}

func encode(b mbuf.Buf, bigEndian bool) (h Header, ok bool) {
	if start, offset, unfinished := b.UnfinishedChecksum(); unfinished {
		if !checksumFits(b, start, offset) || b.Offloads()&mbuf.OffloadCRC != 0 {
			return h, false
		}
		h[flagsAt] = flagNeedsChecksum
		h.put(checksumStartAt, start, bigEndian)
		h.put(checksumOffsetAt, offset, bigEndian)
	}
	if b.SegmentSize() == 0 {
		return h, true
	}
	gsoType, headerLen, ok := describe(b)
	h[gsoTypeAt] = gsoType
	h.put(headerLenAt, headerLen, bigEndian)
	h.put(gsoSizeAt, b.SegmentSize(), bigEndian)
	return h, ok
}

func checksumFits(b mbuf.Buf, start, offset int) bool {
	fieldLen := 2
	if offset == sctpChecksumAt {
		fieldLen = 4
	}
	return start >= packet.EthernetLen && start+offset+fieldLen <= b.Len()
}

// describe returns the gso_type and hdr_len of a packet, if it can be cut and
// is not in a tunnel, which the header has no words for.
func describe(b mbuf.Buf) (gsoType uint8, headerLen int, ok bool) {
	lengths, ok := packet.ParseHeaders(b)
	start, offset, _ := b.UnfinishedChecksum()
	if !ok || start != int(lengths.L2+lengths.L3) || packet.SegmentCount(b) == 0 {
		return gsoNone, 0, false
	}
	headerLen = start + int(lengths.L4)
	if offset == udpChecksumAt {
		return gsoUDPL4, headerLen, true
	}
	var version [1]byte
	b.CopyTo(version[:], int(lengths.L2))
	gsoType = gsoTCPv6
	if version[0]>>4 == 4 {
		gsoType = gsoTCPv4
	}
	var tcp [packet.TCPLen]byte
	b.CopyTo(tcp[:], start)
	if packet.TCP(tcp[:]).Flags()&packet.TCPCwr != 0 {
		gsoType |= gsoECN
	}
	return gsoType, headerLen, true
}
