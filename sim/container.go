package sim

import (
	"encoding/binary"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/sim/simfs"
)

// maxMappings is the default of vfio_iommu_type1's dma_entry_limit.
const maxMappings = 65535

// container is an open /dev/vfio/vfio, guarded by Host.kernel.
type container struct {
	host    *Host
	groups  []*group
	kind    uintptr // of IOMMU; 0 until set
	table   table
	lasting bool // it is an address space of an open iommufd
}

// inKernel returns op, run under the kernel's lock.
func inKernel[A any](h *Host, op func(uint32, A) (int, error)) func(uint32, A) (int, error) {
	return func(request uint32, arg A) (int, error) {
		h.kernel.Lock()
		defer h.kernel.Unlock()
		return op(request, arg)
	}
}

func (h *Host) lockedKernel(f func()) {
	h.kernel.Lock()
	defer h.kernel.Unlock()
	f()
}

func (h *Host) openContainer() (simfs.Ops, error) {
	c := &container{host: h}
	return simfs.Ops{Ioctl: inKernel(h, c.ioctl), IoctlValue: inKernel(h, c.ioctlValue), Private: c}, nil
}

func (c *container) ioctlValue(request uint32, value uintptr) (int, error) {
	switch request {
	case abi.GetAPIVersion:
		return abi.APIVersion, nil
	case abi.CheckExtension:
		if c.supports(value) {
			return 1, nil
		}
		return 0, nil
	case abi.SetIOMMU:
		return 0, c.setIOMMU(value)
	}
	return c.ioctl(request, nil)
}

func (c *container) supports(kind uintptr) bool {
	if c.host.config.IOMMU == NoIOMMU {
		return kind == abi.NoIOMMU
	}
	return kind == abi.Type1IOMMU || kind == abi.Type1v2IOMMU
}

func (c *container) setIOMMU(kind uintptr) error {
	switch {
	case len(c.groups) == 0 || c.kind != 0:
		return unix.EINVAL
	case !c.supports(kind):
		return unix.ENODEV
	case kind != abi.NoIOMMU && c.host.config.NoInterruptRemapping:
		return unix.EPERM
	}
	c.kind = kind
	return nil
}

func (c *container) ioctl(request uint32, arg []byte) (int, error) {
	switch {
	case c.kind == 0:
		return 0, unix.EINVAL
	case c.kind == abi.NoIOMMU:
	case request == abi.IOMMUGetInfo:
		return 0, c.info(arg)
	case request == abi.IOMMUMapDMA:
		return 0, c.mapDMA(arg)
	case request == abi.IOMMUUnmapDMA:
		return 0, c.unmapDMA(arg)
	}
	return 0, unix.ENOTTY
}

// ranges returns the IOMMU's addresses, less x86's window for interrupts.
func (c *container) ranges() []abi.Pair {
	const windowStart, windowEnd = 0xfee00000, 0xfef00000
	last := uint64(1)<<min(max(c.host.config.AddressBits, 0), 63) - 1
	if last < windowEnd {
		return []abi.Pair{{0, last}}
	}
	return []abi.Pair{{0, windowStart - 1}, {windowEnd, last}}
}

func (c *container) info(arg []byte) error {
	info, ok := abi.Decode[abi.IOMMUInfo](arg)
	if !ok {
		return unix.EINVAL
	}
	info.Flags, info.PageSizes = abi.IOMMUPageSizes|abi.IOMMUCaps, uint64(os.Getpagesize())|2<<20|1<<30
	info.Argsz, info.CapOffset = putCapability(arg, info.Argsz, binary.Size(info), abi.EncodeList(abi.CapIOVARange, c.ranges()))
	abi.Put(arg, info)
	return nil
}

// putCapability stores a capability at arg[at], or asks for the room to.
func putCapability(arg []byte, room uint32, at int, capability []byte) (argsz, offset uint32) {
	if need := at + len(capability); int(room) < need || len(arg) < need {
		return uint32(need), 0
	}
	copy(arg[at:], capability)
	return room, uint32(at)
}

// wholePages reports whether a range is page-aligned, not empty, and does not wrap.
func wholePages(start, size uint64) bool {
	return size != 0 && (start|size)%uint64(os.Getpagesize()) == 0 && start+size-1 >= start
}

func (c *container) mapDMA(arg []byte) error {
	m, ok := abi.Decode[abi.DMAMap](arg)
	if !ok {
		return unix.EINVAL
	}
	return c.add(m)
}

func (c *container) add(m abi.DMAMap) error {
	if m.Flags == 0 || m.Flags&^(abi.DMARead|abi.DMAWrite) != 0 ||
		!wholePages(m.IOVA, m.Size) || !wholePages(m.Vaddr, m.Size) || m.Size > math.MaxInt {
		return unix.EINVAL
	}
	last, i := m.IOVA+m.Size-1, c.table.search(m.IOVA)
	switch {
	case i < len(c.table) && c.table[i].iova <= last:
		return unix.EEXIST
	case len(c.table) == maxMappings:
		return unix.ENOSPC
	case !slices.ContainsFunc(c.ranges(), func(r abi.Pair) bool { return r[0] <= m.IOVA && last <= r[1] }):
		return unix.EINVAL
	case !present(uintptr(m.Vaddr), uintptr(m.Size), Access(m.Flags)):
		return unix.EFAULT
	case c.host.config.LockedMemory != 0 && c.table.bytes()+m.Size > uint64(c.host.config.LockedMemory):
		return unix.ENOMEM
	}
	c.setTable(slices.Concat(c.table[:i], table{{m.IOVA, m.Size, uintptr(m.Vaddr), Access(m.Flags)}}, c.table[i:]))
	return nil
}

// present faults memory in as pinning would, and reports whether it could.
func present(addr, size uintptr, access Access) bool {
	advice := uintptr(unix.MADV_POPULATE_READ)
	if access&Write != 0 {
		advice = unix.MADV_POPULATE_WRITE
	}
	// A length of zero succeeds if the kernel knows the advice, as from Linux 5.14.
	if _, _, errno := unix.Syscall(unix.SYS_MADVISE, addr, 0, advice); errno != 0 {
		advice = unix.MADV_NORMAL
	}
	_, _, errno := unix.Syscall(unix.SYS_MADVISE, addr, size, advice)
	return errno == 0
}

func (t table) bytes() (n uint64) {
	for _, m := range t {
		n += m.size
	}
	return n
}

// unmapDMA removes the mappings in a range, and will not split one.
func (c *container) unmapDMA(arg []byte) error {
	u, ok := abi.Decode[abi.DMAUnmap](arg)
	if !ok || u.Flags != 0 {
		return unix.EINVAL
	}
	err := c.remove(&u)
	abi.Put(arg, u)
	return err
}

// remove leaves in u.Size how much it removed.
func (c *container) remove(u *abi.DMAUnmap) error {
	if !wholePages(u.IOVA, u.Size) {
		return unix.EINVAL
	}
	last, first := u.IOVA+u.Size-1, c.table.search(u.IOVA)
	end := first
	for ; end < len(c.table) && c.table[end].iova <= last; end++ {
		if m := c.table[end]; m.iova < u.IOVA || m.end()-1 > last {
			return unix.EINVAL
		}
	}
	u.Size = c.table[first:end].bytes()
	c.setTable(slices.Concat(c.table[:first], c.table[end:]))
	return nil
}

func (c *container) setTable(t table) {
	c.table = t
	for _, g := range c.groups {
		g.publishTable()
	}
}
