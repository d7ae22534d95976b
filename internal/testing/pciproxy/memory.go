package pciproxy

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/sim"
)

const pageSize = 4096

// memory is the guest's RAM.
type memory []region

type region struct {
	start          uint64
	bytes, mapping []byte
}

// remap replaces the regions by those of a memoryMap message: an array each of
// addresses, sizes and offsets in the files.
func (m *memory) remap(body []byte, fds []int) (err error) {
	for _, r := range *m {
		err = errors.Join(err, unix.Munmap(r.mapping))
	}
	*m = nil
	for i, fd := range fds {
		start, size, offset := le.Uint64(body[8*i:]), le.Uint64(body[8*(maxRegions+i):]), le.Uint64(body[8*(2*maxRegions+i):])
		mapping, mapErr := unix.Mmap(fd, 0, int(offset+size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if mapErr != nil {
			return fmt.Errorf("mapping the guest's RAM: %w", mapErr)
		}
		*m = append(*m, region{start, mapping[offset:], mapping})
	}
	return err
}

// page returns RAM from a guest-physical address to the end of its page.
func (m memory) page(address uint64) ([]byte, error) {
	for _, r := range m {
		if at := address - r.start; at < uint64(len(r.bytes)) {
			return r.bytes[at:][:pageSize-address%pageSize], nil
		}
	}
	return nil, fmt.Errorf("%#x is not RAM", address)
}

// iommu walks the guest's VT-d tables in legacy mode, since QEMU does not
// translate a proxy's DMA. See chapter 9 of Intel's VT-d specification.
type iommu struct {
	machine  *qtest
	memory   *memory
	function uint64 // device and function, on bus 0
	root     uint64
}

const (
	rootRegister = 0xfed90020
	addressMask  = 1<<52 - pageSize
	present      = 1
	passThrough  = 2 << 2
	largePage    = 1 << 7
)

// entry returns a word of a table, or 0 if that is not in RAM.
func (u *iommu) entry(table, offset uint64) uint64 {
	ram, err := u.memory.page(table&addressMask + offset)
	if err != nil {
		return 0
	}
	return le.Uint64(ram)
}

func (u *iommu) translate(iova uint64, access sim.Access) (_ uint64, err error) {
	if u.root == 0 { // Linux sets it once, at boot
		if u.root, err = u.machine.read64(rootRegister); err != nil {
			return 0, err
		}
	}
	bus := u.entry(u.root, 0)
	next, levels := u.entry(bus, 16*u.function), 2+u.entry(bus, 16*u.function+8)&7
	switch {
	case bus&next&present == 0:
		return 0, errors.New("the device is in no IOMMU domain")
	case next&(3<<2) == passThrough:
		return iova, nil
	case iova>>(12+9*levels) != 0:
		return 0, errors.New("the address is too wide for the IOMMU")
	}
	for shift := 3 + 9*levels; ; shift -= 9 {
		// An entry's bits for reading and writing are those of sim.Access.
		if next = u.entry(next, iova>>shift%512*8); sim.Access(next)&access == 0 {
			return 0, errors.New("the IOMMU does not allow it")
		}
		if shift == 12 || next&largePage != 0 {
			return next&addressMask + iova%(1<<shift), nil
		}
	}
}
