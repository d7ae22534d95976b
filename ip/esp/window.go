package esp

// windowSize is how far behind the newest packet another may be. It leaves room for many workers' bursts at both ends.
const windowSize = (windowWords - 1) * 64

const windowWords = 128

// window knows which sequence numbers have arrived. Its bitmap is a ring (RFC 6479).
type window struct {
	floor, top uint64 // nothing up to floor is accepted; top is the newest
	seen       [windowWords]uint64
}

// extend returns the sequence number with these low bits that is in the window or ahead of it (RFC 4303, appendix A2).
func (w *window) extend(low uint32) uint64 {
	oldest := w.top - min(w.top, windowSize-1)
	return oldest + uint64(low-uint32(oldest))
}

func (w *window) fresh(n uint64) bool {
	return n > w.top || n > w.floor && w.top-n < windowSize && w.seen[n/64%windowWords]&(1<<(n%64)) == 0
}

// accept records an authenticated packet, and reports whether it is fresh.
func (w *window) accept(n uint64) bool {
	if !w.fresh(n) {
		return false
	}
	if n > w.top {
		for i := range min(n/64-w.top/64, windowWords) {
			w.seen[(w.top/64+1+i)%windowWords] = 0
		}
		w.top = n
	}
	w.seen[n/64%windowWords] |= 1 << (n % 64)
	return true
}
