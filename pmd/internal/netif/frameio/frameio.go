// Package frameio moves frames, each behind a virtio-net header, through a
// non-blocking descriptor: one system call a frame, and no allocation.
package frameio

import (
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/mbuf"
)

const (
	// maxParts is how many segments go to the kernel in place. Longer chains
	// pass through the spill area.
	maxParts = 256
	// spillLen holds 64 KiB of IP payload and the headers before it.
	spillLen = 65 << 10
	// bigSpillLen does so for BIG TCP, which Linux limits to 512 KiB (GSO_MAX_SIZE).
	bigSpillLen = 513 << 10
)

// File is one queue's use of a descriptor, which it does not own.
type File struct {
	fd       int
	header   vnet.NativeHeader
	parts    []unix.Iovec
	spill    []byte
	segments [maxParts - 1]mbuf.Buf // scratch for extend
}

// New returns a File for one goroutine at a time.
func New(fd int) *File {
	return &File{fd: fd, parts: make([]unix.Iovec, 0, maxParts+2), spill: make([]byte, spillLen)}
}

// reserve makes the spill area hold n bytes, if Linux could make such a packet.
// It allocates once at most, and few Files ever need it to.
func (f *File) reserve(n int) {
	if n >= len(f.spill) && len(f.spill) < bigSpillLen {
		f.spill = make([]byte, bigSpillLen)
	}
}

func (f *File) add(data []byte) {
	if len(data) > 0 {
		part := unix.Iovec{Base: &data[0]}
		part.SetLen(len(data))
		f.parts = append(f.parts, part)
	}
}

// Read takes the next frame into b, an empty buffer that stays the caller's.
// Up to expected bytes land in place, and any more are copied. Call [Accept]
// with the header, which is valid until the next call.
//
// With ENOBUFS (the pool ran out) or EMSGSIZE the frame is lost; with any other
// error none was taken.
func (f *File) Read(cache *mbuf.Cache, b mbuf.Buf, expected int) (*vnet.NativeHeader, unix.Errno) {
	return f.read(cache, b, expected, nil)
}

// ReadMessage is Read for a socket, with the address and control data that message
// has room for. The frame may be of any length, whatever is expected.
func (f *File) ReadMessage(cache *mbuf.Cache, b mbuf.Buf, expected int, message *unix.Msghdr) (*vnet.NativeHeader, unix.Errno) {
	f.reserve(bigSpillLen)
	return f.read(cache, b, expected, message)
}

func (f *File) read(cache *mbuf.Cache, b mbuf.Buf, expected int, message *unix.Msghdr) (*vnet.NativeHeader, unix.Errno) {
	f.parts = f.parts[:0]
	f.add(f.header[:])
	f.add(b.SetLen(b.Tailroom()))
	if b.Len() < expected {
		f.extend(cache, b, expected-b.Len())
	}
	room := b.Len()
	f.reserve(expected - room)
	f.add(f.spill)
	n, errno := receive(f.fd, f.parts, message)
	n = max(n-vnet.Len, 0)
	cache.Truncate(b, n)
	switch {
	case errno != 0:
		return nil, errno
	case n >= room+len(f.spill):
		return nil, unix.EMSGSIZE
	case n > room && !cache.Write(b, f.spill[:n-room]):
		return nil, unix.ENOBUFS
	}
	return &f.header, 0
}

// extend chains segments for n more bytes to b, as far as the pool and the parts go.
func (f *File) extend(cache *mbuf.Cache, b mbuf.Buf, n int) {
	room := cache.Pool().DataRoom()
	segments := f.segments[:min((n+room-1)/room, len(f.segments))]
	segments = segments[:cache.AllocBurst(segments)]
	for _, segment := range segments {
		f.add(segment.SetLen(segment.Tailroom()))
	}
	for i := len(segments) - 1; i > 0; i-- { // backwards, as Chain walks to the end
		segments[i-1].Chain(segments[i])
	}
	if len(segments) > 0 {
		b.Chain(segments[0])
	}
}

// Accept applies its header to a received frame. If the frame must be dropped,
// it counts that and reports false; b stays the caller's.
func Accept(q *ethdev.Queue, header *vnet.NativeHeader, b mbuf.Buf) bool {
	switch {
	case !header.Decode(b):
		q.CountPackets(ethdev.RxError, b)
	case b.Len() > q.MaxFrame() && b.SegmentSize() == 0:
		q.CountPackets(ethdev.RxTooLong, b)
	default:
		return true
	}
	return false
}

// Send is an [ethdev.Sender].
func (f *File) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	for i, b := range bufs {
		switch f.write(b) {
		case 0:
			q.Cache().Free(b)
		case unix.EAGAIN:
			return i
		case unix.ENETDOWN, unix.ENXIO, // a packet socket's words for down and deleted
			unix.EIO, unix.EBADFD, unix.EBADF: // and a tap's, with stopped
			q.Refuse(ethdev.TxLinkDown)
			return i
		case unix.EMSGSIZE:
			q.Discard(ethdev.TxTooLong, b)
		case unix.EINVAL:
			q.Discard(ethdev.TxMalformed, b)
		default: // ENOBUFS too: the kernel dropped it, and might every time
			q.Discard(ethdev.TxError, b)
		}
	}
	return len(bufs)
}

func (f *File) write(b mbuf.Buf) unix.Errno {
	if !f.header.Encode(b) {
		return unix.EINVAL
	}
	f.parts = f.parts[:0]
	f.add(f.header[:])
	placed := 0
	for segment := b; !segment.IsZero() && len(f.parts) <= maxParts; segment = segment.Next() {
		f.add(segment.Bytes())
		placed += len(segment.Bytes())
	}
	if rest := b.Len() - placed; rest > 0 {
		if f.reserve(rest); rest > len(f.spill) {
			return unix.EMSGSIZE
		}
		f.add(f.spill[:b.CopyTo(f.spill, placed)])
	}
	_, errno := transfer(unix.SYS_WRITEV, f.fd, f.parts)
	return errno
}
