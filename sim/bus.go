package sim

import (
	"fmt"
	"sort"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

// maxFaults bounds the record of a device that faults without end.
const maxFaults = 1024

// Fault is a DMA access that was refused.
type Fault struct {
	IOVA   uint64 // the first address refused
	Access Access
	Reason string
}

// Error describes the fault.
func (f Fault) Error() string {
	verb := "read"
	if f.Access&Write != 0 {
		verb = "write"
	}
	return fmt.Sprintf("DMA %s at %#x: %s", verb, f.IOVA, f.Reason)
}

// TakeFaults returns and forgets the device's faults, up to the first 1024.
func (d *Device) TakeFaults() (faults []Fault) {
	d.locked(func() { faults, d.faults = d.faults, nil })
	return faults
}

// mapping is an entry of the IOMMU's table. It holds no pointer, since a page of
// Go's heap can start in a free object, to which the collector allows none.
type mapping struct {
	iova, size uint64
	addr       uintptr
	access     Access
}

func (m mapping) end() uint64            { return m.iova + m.size }
func (m mapping) holds(iova uint64) bool { return iova-m.iova < m.size }

// from returns up to n bytes at an address that m holds.
func (m mapping) from(iova uint64, n int) []byte {
	return uverbs.Memory(uint64(m.addr)+iova-m.iova, int(min(uint64(n), m.end()-iova)))
}

// table is sorted by address, and never changed: a new one replaces it under
// each device's lock. So no unmap returns while a model holds a window.
type table []mapping

// search returns the index of the first mapping that ends above iova.
func (t table) search(iova uint64) int {
	return sort.Search(len(t), func(i int) bool { return t[i].end() > iova })
}

// bus is a Device as its model sees it, with the Device's lock held.
type bus Device

// translate returns up to n bytes, as far as one mapping goes, or why not.
func (b *bus) translate(iova uint64, n int, access Access) (memory []byte, refusal string) {
	if !(*Device)(b).mastering() {
		return nil, "bus mastering is off"
	}
	if b.host.config.IOMMU != IOMMUOn || b.bypass {
		return b.physical.find(iova, n)
	}
	if b.recent >= len(b.table) || !b.table[b.recent].holds(iova) {
		if b.recent = b.table.search(iova); b.recent == len(b.table) || !b.table[b.recent].holds(iova) {
			return nil, "the address is not mapped"
		}
	}
	m := &b.table[b.recent]
	if access&^m.access != 0 {
		return nil, "the mapping does not allow it"
	}
	return m.from(iova, n), ""
}

func (b *bus) Window(iova uint64, n int, access Access) []byte {
	if memory, _ := b.translate(iova, max(n, 0), access); len(memory) == n {
		return memory
	}
	return nil
}

func (b *bus) Read(iova uint64, p []byte) error {
	defer barrier.Load()
	return b.transfer(iova, p, Read)
}

func (b *bus) Write(iova uint64, p []byte) error {
	barrier.Store()
	return b.transfer(iova, p, Write)
}

// transfer is hidden from the race detector, which cannot see that a doorbell
// orders DMA to Go's heap.
//
//go:norace
func (b *bus) transfer(iova uint64, p []byte, access Access) error {
	if b.removed {
		return pci.ErrRemoved
	}
	for len(p) > 0 {
		memory, refusal := b.translate(iova, len(p), access)
		if memory == nil {
			fault := Fault{iova, access, refusal}
			if len(b.faults) < maxFaults {
				b.faults = append(b.faults, fault)
			}
			return fault
		}
		var n int
		if access == Write {
			n = copy(memory, p)
		} else {
			n = copy(p, memory)
		}
		iova, p = iova+uint64(n), p[n:]
	}
	return nil
}

func (b *bus) Doorbells(bar int) []byte { return b.bars[bar].memory }

func (b *bus) Interrupt(vector int) {
	if (*Device)(b).mastering() {
		(*Device)(b).signal(vector)
	}
}

func (b *bus) Do(f func()) { (*Device)(b).Do(f) }
