package mbuf

import "math/bits"

const cacheLine = 64

// layout places rooms in a block.
//
// A room that fits a page does not cross one: AF_XDP and devices given physical
// addresses need it contiguous. Rooms also start on varying cache lines,
// because at a power-of-two stride every packet's first line would compete for
// the same few cache sets.
type layout struct {
	count, roomSize int
	stride          int
	pageShift       int
	perPage         int // 0 when rooms are larger than a page
	colours         int // starting lines that a page's spare bytes allow
}

func newLayout(count, roomSize, pageSize int) layout {
	lines := (roomSize + cacheLine - 1) / cacheLine
	l := layout{count: count, roomSize: roomSize, stride: (lines | 1) * cacheLine, pageShift: bits.TrailingZeros(uint(pageSize))}
	if roomSize <= pageSize {
		l.stride = min(l.stride, pageSize)
		l.perPage = pageSize / l.stride
		l.colours = (pageSize-l.perPage*l.stride)/cacheLine + 1
	}
	return l
}

// size may exceed an int on 32-bit machines.
func (l *layout) size() int64 {
	if l.perPage == 0 {
		return int64(l.count) * int64(l.stride)
	}
	last := l.count - 1
	page := last / l.perPage
	return int64(page)<<l.pageShift + int64(l.colour(page)) + int64(last%l.perPage+1)*int64(l.stride)
}

func (l *layout) colour(page int) int { return page % l.colours * cacheLine }

func (l *layout) offsetOf(index int) int {
	if l.perPage == 0 {
		return index * l.stride
	}
	page := index / l.perPage
	return page<<l.pageShift + l.colour(page) + index%l.perPage*l.stride
}

func (l *layout) roomAt(offset int) (index int, ok bool) {
	if offset < 0 {
		return 0, false
	}
	if l.perPage > 0 {
		page := offset >> l.pageShift
		offset -= page<<l.pageShift + l.colour(page)
		if offset < 0 || offset >= l.perPage*l.stride {
			return 0, false
		}
		index = page * l.perPage
	}
	index += offset / l.stride
	return index, index < l.count && offset%l.stride < l.roomSize
}
