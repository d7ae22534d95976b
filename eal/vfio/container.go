package vfio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
)

// container is a runtime's VFIO container, open for as long as a device is.
type container struct {
	mu      sync.Mutex
	file    host.File
	groups  map[int]host.File
	devices map[pci.Address]int // the group of each
	domain  *domain             // nil in no-IOMMU mode
	detach  func() error        // takes domain from the allocator
}

func (c *container) openDevice(rt *eal.Runtime, info pci.Device) (host.File, *domain, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, open := c.devices[info.Address]; open {
		return nil, nil, errors.New("the device is already open in this runtime; name it once")
	}
	if c.devices == nil {
		c.groups, c.devices = map[int]host.File{}, map[pci.Address]int{}
	}
	if c.groups[info.Group] == nil {
		if err := c.addGroup(rt, info); err != nil {
			return nil, nil, errors.Join(err, c.prune(info.Group))
		}
	}
	fd, err := deviceFD(c.groups[info.Group], info.Address, rt.Config().VFToken)
	if err != nil {
		return nil, nil, errors.Join(err, c.prune(info.Group))
	}
	c.devices[info.Address] = info.Group
	return rt.Config().Host.Adopt(fd), c.domain, nil
}

// deviceFD offers the VF token, if there is one. Linux answers EINVAL where the
// device has no use for it (vfio_pci_core_match).
func deviceFD(group host.File, address pci.Address, token string) (fd int, err error) {
	if token != "" {
		fd, err = group.Ioctl(abi.GroupGetDeviceFD, fmt.Appendf(nil, "%v vf_token=%s\x00", address, token))
	}
	if token == "" || errors.Is(err, unix.EINVAL) {
		fd, err = group.Ioctl(abi.GroupGetDeviceFD, fmt.Appendf(nil, "%v\x00", address))
	}
	switch {
	case errors.Is(err, unix.EACCES):
		return 0, errVFToken
	case err != nil:
		return 0, fmt.Errorf("getting the device from VFIO (dmesg may say why): %w", err)
	}
	return fd, nil
}

// addGroup leaves what it opened for prune to close if it fails.
func (c *container) addGroup(rt *eal.Runtime, info pci.Device) error {
	h, number := rt.Config().Host, info.Group
	unconfined, err := pci.Unconfined(h, info)
	if err != nil {
		return err
	}
	first := c.file == nil
	if first {
		if err := c.open(h); err != nil {
			return err
		}
	}
	group, err := openGroup(h, number, unconfined)
	if err != nil {
		return err
	}
	c.groups[number] = group
	status, err := call(group, abi.GroupGetStatus, abi.GroupStatus{})
	if err != nil {
		return fmt.Errorf("asking about IOMMU group %d: %w", number, err)
	}
	if status.Flags&abi.GroupViable == 0 {
		return notViable(h, number)
	}
	if _, err := group.Ioctl(abi.GroupSetContainer, binary.NativeEndian.AppendUint32(nil, uint32(c.file.Fd()))); err != nil {
		return fmt.Errorf("adding IOMMU group %d to the container (dmesg may say why): %w", number, err)
	}
	switch {
	case unconfined && first:
		return c.setIOMMU(abi.NoIOMMU)
	case first:
		return c.startDomain(rt.Memory())
	case c.domain != nil:
		return c.domain.readRanges() // a new group can bring new reserved ranges
	}
	return nil
}

func openGroup(h host.Host, number int, unconfined bool) (group host.File, err error) {
	var errs []error
	for _, path := range groupNodes(number, unconfined) {
		if group, err = h.Open(path); !errors.Is(err, unix.ENOENT) {
			return group, explainOpen(path, err)
		}
		errs = append(errs, explainOpen(path, err))
	}
	return nil, errs[0]
}

func (c *container) open(h host.Host) error {
	file, err := h.Open(abi.ContainerPath)
	if err != nil {
		return explainOpen(abi.ContainerPath, err)
	}
	c.file = file
	version, err := file.IoctlValue(abi.GetAPIVersion, 0)
	if err != nil {
		return fmt.Errorf("asking for VFIO's version: %w", err)
	}
	if version != abi.APIVersion {
		return fmt.Errorf("VFIO version %d: %w", version, errors.ErrUnsupported)
	}
	return nil
}

func (c *container) setIOMMU(kind uintptr) error {
	_, err := c.file.IoctlValue(abi.SetIOMMU, kind)
	return explainSetIOMMU(err)
}

func (c *container) startDomain(memory *hugepage.Memory) (err error) {
	if err := c.setIOMMU(abi.Type1v2IOMMU); err != nil {
		return err
	}
	c.domain = &domain{iommu: type1{c.file}}
	if err := c.domain.readRanges(); err != nil {
		return err
	}
	c.detach, err = memory.Attach(c.domain)
	return err
}

func (c *container) release(info pci.Device) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.devices, info.Address)
	return c.prune(info.Group)
}

// prune closes a group that has no open device, and a container that has none.
func (c *container) prune(number int) error {
	for _, used := range c.devices {
		if used == number {
			return nil
		}
	}
	var errs []error
	last := len(c.devices) == 0
	if last && c.detach != nil {
		errs = append(errs, c.detach())
	}
	if group := c.groups[number]; group != nil {
		errs = append(errs, group.Close())
		delete(c.groups, number)
	}
	if last && c.file != nil {
		errs = append(errs, c.file.Close())
		c.file, c.domain, c.detach = nil, nil, nil
	}
	return errors.Join(errs...)
}

// type1 is a container's address space, and an iommu.
type type1 struct{ file host.File }

func (t type1) ranges() ([]abi.Pair, error) {
	info, answer, err := query(t.file, abi.IOMMUGetInfo, abi.IOMMUInfo{})
	ranges, found := abi.FindList(answer, info.CapOffset, abi.CapIOVARange)
	if !found {
		// Before Linux 5.4: assume the narrowest IOMMU, less x86's interrupt window.
		ranges = []abi.Pair{{0, 0xfee00000 - 1}, {0xfef00000, 1<<39 - 1}}
	}
	return ranges, err
}

func (t type1) mapPages(addr uintptr, iova, size uint64, access Access) error {
	_, err := call(t.file, abi.IOMMUMapDMA, abi.DMAMap{Flags: uint32(access), Vaddr: uint64(addr), IOVA: iova, Size: size})
	return err
}

func (t type1) unmapPages(iova, size uint64) (uint64, error) {
	done, err := call(t.file, abi.IOMMUUnmapDMA, abi.DMAUnmap{IOVA: iova, Size: size})
	return done.Size, err
}
