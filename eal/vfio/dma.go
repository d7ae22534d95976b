package vfio

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/hugepage"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/sys/shm"
)

// span is a range of I/O addresses. It includes last, so it can reach the top.
type span struct{ first, last uint64 }

// foreignSpace is what hugepage.IOVAVirtual leaves free, in order of preference.
// The first MiB stays unmapped, so that a null address faults.
var foreignSpace = []span{{512 << 30, math.MaxInt64}, {1 << 20, 4<<30 - 1}}

// iommu is the kernel's interface to an address space: a container's or iommufd's.
type iommu interface {
	ranges() ([]abi.Pair, error)
	mapPages(addr uintptr, iova, size uint64, access Access) error
	unmapPages(iova, size uint64) (unmapped uint64, err error)
}

// domain is the IOMMU's address space. It is the allocator's hugepage.Mapper.
type domain struct {
	iommu iommu

	mu      sync.Mutex
	valid   []span
	foreign []span // in use, sorted
}

func (d *domain) readRanges() error {
	ranges, err := d.iommu.ranges()
	if err != nil {
		return fmt.Errorf("asking for the IOMMU's address ranges: %w", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.valid = nil
	for _, r := range ranges {
		d.valid = append(d.valid, span{r[0], r[1]})
	}
	return nil
}

func (d *domain) MapDMA(r hugepage.Region) error {
	size := uint64(len(r.Bytes))
	d.mu.Lock()
	valid := d.valid
	d.mu.Unlock()
	if !slices.ContainsFunc(valid, func(s span) bool { return s.first <= r.IOVA && r.IOVA+size-1 <= s.last }) {
		return fmt.Errorf("the IOMMU translates only %#x: use --iova-mode=va and less memory, or give a virtual IOMMU 39 address bits or more", valid)
	}
	return d.mapPages(shm.Addr(r.Bytes), r.IOVA, size, ReadWrite)
}

func (d *domain) UnmapDMA(r hugepage.Region) error { return d.unmapPages(r.IOVA, uint64(len(r.Bytes))) }

func (d *domain) mapPages(addr uintptr, iova, size uint64, access Access) error {
	return explainMap(d.iommu.mapPages(addr, iova, size, access))
}

func (d *domain) unmapPages(iova, size uint64) error {
	done, err := d.iommu.unmapPages(iova, size)
	if err == nil && done != size {
		return fmt.Errorf("the kernel unmapped %d of %d bytes", done, size)
	}
	return err
}

// reserve finds size bytes of foreignSpace. Large ranges keep their place
// within a hugepage, so that the IOMMU can use its large pages too.
func (d *domain) reserve(addr uintptr, size uint64) (span, error) {
	align := uint64(os.Getpagesize())
	if size >= 2<<20 {
		align = 2 << 20
	}
	aligned := func(at uint64) uint64 { return at + (uint64(addr)-at)&(align-1) }
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, space := range foreignSpace {
		for _, valid := range d.valid {
			at := aligned(max(space.first, valid.first))
			next := 0
			for ; next < len(d.foreign) && d.foreign[next].first < at+size; next++ {
				at = max(at, aligned(d.foreign[next].last+1))
			}
			if s := (span{at, at + size - 1}); s.first <= s.last && s.last <= min(space.last, valid.last) {
				d.foreign = slices.Insert(d.foreign, next, s)
				return s, nil
			}
		}
	}
	return span{}, fmt.Errorf("the IOMMU has no %d bytes of addresses free outside the allocator's: map less, or use an IOMMU with more than 39 address bits", size)
}

func (d *domain) unreserve(s span) {
	d.mu.Lock()
	defer d.mu.Unlock()
	i, _ := slices.BinarySearchFunc(d.foreign, s, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	d.foreign = slices.Delete(d.foreign, i, i+1)
}

// Access is what a device may do to memory.
type Access uint32

// The kinds of access.
const (
	ReadOnly  Access = abi.DMARead
	ReadWrite Access = abi.DMARead | abi.DMAWrite
)

// Mapping is memory from outside the runtime's allocator that devices can reach.
type Mapping struct {
	device *Device
	domain *domain
	memory []byte // held so that the collector leaves it
	pages  span
}

// MapMemory lets the device reach memory that the runtime's allocator did not
// supply, such as a guest's RAM or a Go slice, at addresses that the allocator
// never uses. The IOMMU works in pages, so it also exposes the rest of the first
// and last page. The memory must stay mapped until the Mapping or d is closed.
func (d *Device) MapMemory(memory []byte, access Access) (*Mapping, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m := &Mapping{device: d, domain: d.domain, memory: memory}
	if err := m.establish(access); err != nil {
		return nil, d.named(fmt.Errorf("mapping %d bytes for DMA: %w", len(memory), err))
	}
	d.mappings[m] = struct{}{}
	return m, nil
}

func (m *Mapping) establish(access Access) (err error) {
	switch {
	case m.device.closed:
		return ErrClosed
	case len(m.memory) == 0 || access != ReadOnly && access != ReadWrite:
		return errors.New("give at least one byte, and ReadOnly or ReadWrite")
	case m.domain == nil:
		return fmt.Errorf("%w without an IOMMU: take the memory from the runtime's allocator", errors.ErrUnsupported)
	}
	page := uint64(os.Getpagesize())
	start := shm.Addr(m.memory) - uintptr(m.skip())
	size := (m.skip() + uint64(len(m.memory)) + page - 1) &^ (page - 1)
	if m.pages, err = m.domain.reserve(start, size); err != nil {
		return err
	}
	if err = m.domain.mapPages(start, m.pages.first, size, access); err != nil {
		m.domain.unreserve(m.pages)
	}
	return err
}

// skip returns how far into its first page the memory starts.
func (m *Mapping) skip() uint64 { return uint64(shm.Addr(m.memory)) % uint64(os.Getpagesize()) }

// IOVA returns the address at which devices find the first byte. The rest follow.
func (m *Mapping) IOVA() uint64 { return m.pages.first + m.skip() }

// Close takes the memory from the devices. A second call does nothing.
func (m *Mapping) Close() error {
	m.device.mu.Lock()
	defer m.device.mu.Unlock()
	if _, open := m.device.mappings[m]; !open || m.device.closed {
		return nil
	}
	return m.device.named(m.unmap())
}

func (m *Mapping) unmap() error {
	if err := m.domain.unmapPages(m.pages.first, m.pages.last-m.pages.first+1); err != nil {
		return fmt.Errorf("unmapping DMA at %#x: %w", m.pages.first, err)
	}
	m.domain.unreserve(m.pages)
	delete(m.device.mappings, m)
	return nil
}
