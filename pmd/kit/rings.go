package kit

import (
	"math/bits"

	"github.com/gopmd/gopmd/hugepage"
)

// areaAlign keeps what each side writes off the other's cache lines, and off the
// neighbours that CPUs fetch with them.
const areaAlign = 128

// Rings is DMA memory for rings of one shape. Each ring has one or more areas, such
// as its descriptors and an index that the device writes. Free the Block once the
// device has stopped.
type Rings struct {
	*hugepage.Block
	stride  int
	offsets []int // of each area, and of the end
}

// NewRings allocates count zeroed rings with areas of the given lengths. An area
// starts at a multiple of 128 bytes. A ring is aligned to its size, rounded up to a
// power of two, so one that fits a hugepage does not cross into the next, where
// physical addresses jump. For exclusive, see [hugepage.Options].
func NewRings(memory *hugepage.Memory, count int, exclusive bool, areas ...int) (_ *Rings, err error) {
	r := &Rings{offsets: make([]int, len(areas)+1)}
	for i, length := range areas {
		r.offsets[i+1] = r.offsets[i] + (length+areaAlign-1)&^(areaAlign-1)
	}
	r.stride = 1 << bits.Len(uint(max(r.offsets[len(areas)], 1)-1))
	if r.Block, err = memory.Alloc(count*r.stride, hugepage.Options{Align: r.stride, Exclusive: exclusive}); err != nil {
		return nil, err
	}
	return r, nil
}

// Area returns an area of a ring, with its padding, and the address at which a
// device finds it.
func (r *Rings) Area(ring, area int) (memory []byte, iova uint64) {
	start, end := ring*r.stride+r.offsets[area], ring*r.stride+r.offsets[area+1]
	return r.Bytes()[start:end:end], r.IOVA(start)
}
