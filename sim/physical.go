package sim

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
)

// physicalMemory finds this process's hugepages by physical address, for a
// device that has no IOMMU. As on such a machine, nothing holds up an unmap.
type physicalMemory struct{ pages []mapping }

func (p *physicalMemory) find(address uint64, n int) (memory []byte, refusal string) {
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return nil, err.Error()
	}
	defer pagemap.Close()
	if memory = p.cached(pagemap, address, n); memory == nil {
		p.scan(pagemap)
		memory = p.cached(pagemap, address, n)
	}
	return memory, "the address is in none of this process's hugepages"
}

func (p *physicalMemory) cached(pagemap *os.File, address uint64, n int) []byte {
	for _, page := range p.pages {
		if page.holds(address) && physicalAddress(pagemap, page.addr) == page.iova {
			return page.from(address, n)
		}
	}
	return nil
}

func (p *physicalMemory) scan(pagemap *os.File) {
	p.pages = nil
	smaps, _ := os.ReadFile("/proc/self/smaps") // without it, no page is found
	var start, end uintptr
	for line := range strings.Lines(string(smaps)) {
		var from, to, kib uintptr
		if n, _ := fmt.Sscanf(line, "%x-%x", &from, &to); n == 2 {
			start, end = from, to
		} else if n, _ := fmt.Sscanf(line, "KernelPageSize: %d", &kib); n == 1 && int(kib<<10) > os.Getpagesize() {
			for at := start; at < end; at += kib << 10 {
				if address := physicalAddress(pagemap, at); address != 0 {
					p.pages = append(p.pages, mapping{iova: address, size: uint64(kib << 10), addr: at})
				}
			}
		}
	}
}

// physicalAddress returns 0 for a page that is absent or hidden.
func physicalAddress(pagemap *os.File, addr uintptr) uint64 {
	var entry [8]byte
	page := uint64(os.Getpagesize())
	if _, err := pagemap.ReadAt(entry[:], int64(uint64(addr)/page*8)); err != nil {
		return 0
	}
	return binary.NativeEndian.Uint64(entry[:]) & (1<<55 - 1) * page
}
