package virtio

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/internal/sys/shm"
)

// Every field in this file is little-endian: use it through LE16, LE32 or LE64.

// MaxRingSize is the most descriptors that a ring of either layout has.
const MaxRingSize = 1 << 15

// DescLen is the size of a descriptor of either layout.
const DescLen = 16

// Flags of a descriptor.
const (
	DescNext     = 1
	DescWrite    = 2 // the device writes the buffer
	DescIndirect = 4
	DescAvail    = 1 << 7  // packed rings: the driver's wrap counter
	DescUsed     = 1 << 15 // packed rings: equal to DescAvail once used
)

// SplitDesc is struct vring_desc (section 2.7.5).
type SplitDesc struct {
	Addr  uint64
	Len   uint32
	Flags uint16
	Next  uint16
}

// SplitHeader starts the available and the used ring.
type SplitHeader struct{ Flags, Index uint16 }

// SplitSuppress in a SplitHeader's Flags asks the other side not to notify
// (VRING_AVAIL_F_NO_INTERRUPT and VRING_USED_F_NO_NOTIFY).
const SplitSuppress = 1

// UsedElem is struct vring_used_elem (section 2.7.8).
type UsedElem struct{ ID, Len uint32 }

// PackedDesc is struct vring_packed_desc (section 2.8.13).
type PackedDesc struct {
	Addr  uint64
	Len   uint32
	ID    uint16
	Flags uint16
}

// PackedEvent is struct vring_packed_desc_event (section 2.8.14).
type PackedEvent struct{ OffsetWrap, Flags uint16 }

// Values of a PackedEvent's Flags.
const (
	EventEnable  = 0
	EventDisable = 1
	EventAtDesc  = 2 // only at OffsetWrap; needs EventIndex
)

// PackedWrap is the wrap counter's bit beside a position in a packed ring.
const PackedWrap = 1 << 15

// NeedEvent reports whether an index that moved from before to now passed event.
func NeedEvent(event, now, before uint16) bool { return now-event-1 < now-before }

// CheckRingSize refuses a number of descriptors that the layout cannot have.
func CheckRingSize(size int, packed bool) error {
	if size < 1 || size > MaxRingSize {
		return fmt.Errorf("a ring of %d descriptors: use 1 to %d", size, MaxRingSize)
	}
	if !packed && size&(size-1) != 0 {
		return fmt.Errorf("a split ring of %d descriptors: use a power of two", size)
	}
	return nil
}

// AreaLens returns the bytes in a ring's three areas. The driver area of a
// split ring is its available ring, and the device area its used ring.
func AreaLens(size int, packed bool) (desc, driver, device int) {
	if packed {
		return DescLen * size, 4, 4
	}
	return DescLen * size, 6 + 2*size, 6 + 8*size
}

var errArea = errors.New("an area of the ring is too short or misaligned")

// Split is a view of a split ring.
type Split struct {
	Desc []SplitDesc

	Avail     *SplitHeader // the driver writes these three
	AvailRing []uint16
	UsedEvent *uint16

	Used       *SplitHeader // the device writes these three
	UsedRing   []UsedElem
	AvailEvent *uint16

	// Store the indices through these. Go checks a header for nil by loading from
	// it, which waits for the cache line that the other side has been polling.
	AvailIndex, UsedIndex *uint16
}

// NewSplit views three areas of shared memory as a ring of size descriptors.
func NewSplit(size int, desc, driver, device []byte) (Split, error) {
	if err := CheckRingSize(size, false); err != nil {
		return Split{}, err
	}
	r := Split{
		Desc:       shm.View[SplitDesc](desc, 0, size),
		Avail:      one[SplitHeader](driver, 0),
		AvailRing:  shm.View[uint16](driver, 4, size),
		UsedEvent:  one[uint16](driver, 4+2*size),
		Used:       one[SplitHeader](device, 0),
		UsedRing:   shm.View[UsedElem](device, 4, size),
		AvailEvent: one[uint16](device, 4+8*size),
	}
	if r.Desc == nil || r.UsedEvent == nil || r.UsedRing == nil || r.AvailEvent == nil {
		return Split{}, errArea
	}
	r.AvailIndex, r.UsedIndex = &r.Avail.Index, &r.Used.Index
	return r, nil
}

// Packed is a view of a packed ring.
type Packed struct {
	Desc   []PackedDesc
	Driver *PackedEvent // when the driver wants interrupts
	Device *PackedEvent // when the device wants kicks
}

// NewPacked views three areas of shared memory as a ring of size descriptors.
func NewPacked(size int, desc, driver, device []byte) (Packed, error) {
	if err := CheckRingSize(size, true); err != nil {
		return Packed{}, err
	}
	r := Packed{shm.View[PackedDesc](desc, 0, size), one[PackedEvent](driver, 0), one[PackedEvent](device, 0)}
	if r.Desc == nil || r.Driver == nil || r.Device == nil {
		return Packed{}, errArea
	}
	return r, nil
}

func one[T any](area []byte, offset int) *T {
	if view := shm.View[T](area, uint64(offset), 1); view != nil {
		return &view[0]
	}
	return nil
}
