package cbpf

import "github.com/gopmd/gopmd/mbuf"

// Where a VLAN tag is in a frame.
const tagAt, tagLen = 12, 4

// frame is a packet as a capture shows it: in one piece, with a held VLAN tag in place.
type frame struct {
	buf   mbuf.Buf
	head  []byte // as much as can be read directly
	tag   uint32
	extra uint64 // tagLen if there is a held tag
}

func newFrame(b mbuf.Buf) frame {
	head := b.Bytes()
	if tag, held := b.VLAN(); held && b.Len() >= tagAt {
		return frame{b, head[:min(len(head), tagAt)], uint32(tag.TPID)<<16 | uint32(tag.TCI), tagLen}
	}
	return frame{buf: b, head: head}
}

func (f *frame) wireLen() uint32 { return uint32(f.buf.WireLen()) + uint32(f.extra) }

// load returns a big-endian number of size bytes, or false if the frame ends before it does.
func (f *frame) load(at, size uint64) (n uint32, ok bool) {
	end := at + size
	if end > uint64(f.buf.Len())+f.extra {
		return 0, false
	}
	for ; at < end; at++ {
		var one [1]byte
		switch {
		case at < uint64(len(f.head)):
			one[0] = f.head[at]
		case at < tagAt:
			f.buf.CopyTo(one[:], int(at))
		case at < tagAt+f.extra:
			one[0] = byte(f.tag >> (8 * (tagAt + tagLen - 1 - at)))
		default:
			f.buf.CopyTo(one[:], int(at-f.extra))
		}
		n = n<<8 | uint32(one[0])
	}
	return n, true
}
