package vhostuser

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/internal/sys/shm"
)

// Region is a mapped piece of the front end's memory.
type Region struct {
	MemRegion
	shm.Mapping
}

// Memory is a front end's regions, in order of guest address and without overlap.
type Memory []Region

// mapMemory maps a table. The caller keeps owning fds.
func mapMemory(table []MemRegion, fds []int) (m Memory, err error) {
	defer func() {
		if err != nil {
			m.unmap()
			m = nil
		}
	}()
	for i, r := range table {
		if r.GuestAddr+r.Size < r.GuestAddr || r.UserAddr+r.Size < r.UserAddr {
			return m, fmt.Errorf("region %d runs past the last address", i)
		}
		mapping, err := shm.Map(fds[i], r.Offset, r.Size)
		if err != nil {
			return m, fmt.Errorf("region %d: %w", i, err)
		}
		m = append(m, Region{r, mapping})
	}
	slices.SortFunc(m, func(a, b Region) int { return cmp.Compare(a.GuestAddr, b.GuestAddr) })
	for i := 1; i < len(m); i++ {
		if m[i].GuestAddr-m[i-1].GuestAddr < m[i-1].Size {
			return m, fmt.Errorf("two regions hold guest address %#x", m[i].GuestAddr)
		}
	}
	return m, nil
}

func (m Memory) unmap() {
	for _, r := range m {
		_ = r.Close() // fails only for what is not mapped
	}
}

// At returns the region that holds a guest address, or nil.
func (m Memory) At(guestAddr uint64) *Region {
	for i := range m {
		if guestAddr-m[i].GuestAddr < m[i].Size {
			return &m[i]
		}
	}
	return nil
}

// Area returns the n bytes at an address of a [VringAddr], and their guest
// address. It returns nil unless one region holds them all.
func (m Memory) Area(userAddr uint64, n int) (area []byte, guestAddr uint64) {
	for _, r := range m {
		if offset := userAddr - r.UserAddr; offset < r.Size && uint64(n) <= r.Size-offset {
			return r.Bytes[offset:][:n:n], r.GuestAddr + offset
		}
	}
	return nil, 0
}
