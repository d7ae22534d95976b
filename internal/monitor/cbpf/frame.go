package cbpf

import "github.com/gopmd/gopmd/mbuf"

// A filter sees a packet as a capture shows it: in one piece, with a held VLAN tag in its place.
const tagAt, tagLen = 12, 4

// heldTag returns the tag's bytes, and their number.
func heldTag(b mbuf.Buf) (tag uint32, n uint64) {
	if held, ok := b.VLAN(); ok && b.Len() >= tagAt {
		return uint32(held.TPID)<<16 | uint32(held.TCI), tagLen
	}
	return 0, 0
}

func wireLen(b mbuf.Buf) uint32 {
	_, extra := heldTag(b)
	return uint32(b.WireLen()) + uint32(extra)
}

// load returns a big-endian number of size bytes, or false if the frame ends before it does.
func load(b mbuf.Buf, at, size uint64) (n uint32, ok bool) {
	tag, extra := heldTag(b)
	head, end := b.Bytes(), at+size
	if end > uint64(b.Len())+extra {
		return 0, false
	}
	for ; at < end; at++ {
		var one [1]byte
		i := at
		if at >= tagAt {
			i -= extra
		}
		switch {
		case at >= tagAt && at < tagAt+extra:
			one[0] = byte(tag >> (8 * (tagAt + tagLen - 1 - at)))
		case i < uint64(len(head)):
			one[0] = head[i]
		default:
			b.CopyTo(one[:], int(i))
		}
		n = n<<8 | uint32(one[0])
	}
	return n, true
}
