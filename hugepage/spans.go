package hugepage

import (
	"cmp"
	"slices"
)

type span struct{ start, end uint64 }

// freeList holds sorted spans that neither overlap nor touch. It lives in the
// Go heap, where no peer or device can corrupt it.
type freeList []span

// take removes the lowest aligned range of the given size. Unless boundary is
// zero, the range crosses no multiple of it; size must then be no larger.
func (f *freeList) take(size, align, boundary uint64) (start uint64, ok bool) {
	for i, s := range *f {
		start = roundUp(s.start, align)
		if boundary != 0 && start/boundary != (start+size-1)/boundary {
			start = roundUp(start, boundary)
		}
		if start+size > s.end {
			continue
		}
		rest := make([]span, 0, 2)
		if s.start < start {
			rest = append(rest, span{s.start, start})
		}
		if start+size < s.end {
			rest = append(rest, span{start + size, s.end})
		}
		*f = slices.Replace(*f, i, i+1, rest...)
		return start, true
	}
	return 0, false
}

// give returns a range that take removed.
func (f *freeList) give(start, size uint64) {
	list, merged := *f, span{start, start + size}
	from, _ := slices.BinarySearchFunc(list, start, func(s span, at uint64) int { return cmp.Compare(s.start, at) })
	to := from
	if to < len(list) && list[to].start == merged.end {
		merged.end = list[to].end
		to++
	}
	if from > 0 && list[from-1].end == merged.start {
		from--
		merged.start = list[from].start
	}
	*f = slices.Replace(list, from, to, merged)
}
