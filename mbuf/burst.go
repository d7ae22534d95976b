package mbuf

// The two loops that every packet passes through. They are functions of their
// own so that the compiler keeps their few variables in registers.

// initialise copies the handles in from to dst, and resets each buffer.
//
//go:noinline
func initialise(dst, from []Buf, template *fresh) {
	dst = dst[:len(from)]
	words := template.words()
	for i, b := range from {
		h := headerAt(b.addr)
		h.setWords(words)
		if debugging {
			b = h.markAllocated()
		}
		dst[i] = b
	}
}

// stackPlain copies handles to dst until it meets one whose owner word differs
// from plain, and returns how many it copied.
//
//go:noinline
func stackPlain(dst, bufs []Buf, plain uintptr) int {
	dst = dst[:len(bufs)]
	for i, b := range bufs {
		if b.addr == 0 || headerAt(b.addr).owner != plain {
			return i
		}
		dst[i] = b
	}
	return len(bufs)
}
