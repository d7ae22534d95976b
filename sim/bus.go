package sim

import (
	"fmt"
	"sort"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/pci"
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

// mapping is an entry of the IOMMU's table.
type mapping struct {
	iova   uint64
	memory []byte
	access Access
}

func (m mapping) end() uint64            { return m.iova + uint64(len(m.memory)) }
func (m mapping) holds(iova uint64) bool { return iova-m.iova < uint64(len(m.memory)) }

// table is sorted by address, and never changed: a new one replaces it under
// each device's lock. So no unmap returns while a model holds a window.
type table []mapping

// search returns the index of the first mapping that ends above iova.
func (t table) search(iova uint64) int {
	return sort.Search(len(t), func(i int) bool { return t[i].end() > iova })
}

// bus is a Device as its model sees it, with the Device's lock held.
type bus Device

// translate returns the memory from iova to the end of its mapping, or why not.
func (b *bus) translate(iova uint64, access Access) (memory []byte, refusal string) {
	if !(*Device)(b).mastering() {
		return nil, "bus mastering is off"
	}
	if b.host.config.IOMMU == NoIOMMU {
		return b.physical.find(iova)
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
	return m.memory[iova-m.iova:], ""
}

func (b *bus) Window(iova uint64, n int, access Access) []byte {
	memory, _ := b.translate(iova, access)
	if n < 0 || n > len(memory) {
		return nil
	}
	return memory[:n:n]
}

func (b *bus) Read(iova uint64, p []byte) error {
	defer barrier.Load()
	return b.transfer(iova, p, Read)
}

func (b *bus) Write(iova uint64, p []byte) error {
	barrier.Store()
	return b.transfer(iova, p, Write)
}

func (b *bus) transfer(iova uint64, p []byte, access Access) error {
	if b.removed {
		return pci.ErrRemoved
	}
	for len(p) > 0 {
		memory, refusal := b.translate(iova, access)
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
