package mbuf

import "math"

// The loops that every packet passes through. On amd64 each has a twin in assembly.

// Shorter bursts do not repay a call into assembly, nor even the call that
// chooses it: their loops are inlined into the exported functions.
const shortestVector = 8

// Summary describes a burst.
type Summary struct {
	Bytes             int     // the sum of the packets' lengths
	Shortest, Longest int     // 0 for an empty burst
	Offloads          Offload // that any packet needs
}

// Summarize reads a whole burst at a fraction of the cost of asking each packet,
// so that a driver can choose a fast path once.
func Summarize(bufs []Buf) Summary {
	if len(bufs) == 0 {
		return Summary{}
	}
	return summarize(bufs)
}

func summarizeGo(bufs []Buf) Summary {
	s := Summary{Shortest: math.MaxInt}
	for _, b := range bufs {
		n := b.Len()
		s = Summary{s.Bytes + n, min(s.Shortest, n), max(s.Longest, n), s.Offloads | b.Offloads()}
	}
	return s
}

// initialiseGo copies the handles in from to dst, and resets each buffer.
func initialiseGo(dst, from []Buf, template freshWords) {
	dst = dst[:len(from)]
	for i, b := range from {
		h := headerAt(b.addr)
		h.setWords(template)
		if debugging {
			b = h.markAllocated()
		}
		dst[i] = b
	}
}

// stackPlainGo copies handles to dst until it meets one that is zero, freed
// already, or whose owner word differs from plain. It marks those that it copied
// as freed, and returns how many they are.
func stackPlainGo(dst, bufs []Buf, plain uintptr) int {
	dst = dst[:len(bufs)]
	for i, b := range bufs {
		h := headerAt(b.addr)
		if b.addr == 0 || h.owner != plain || h.flags >= flagFreed {
			return i
		}
		h.flags |= flagFreed
		dst[i] = b
	}
	return len(bufs)
}
