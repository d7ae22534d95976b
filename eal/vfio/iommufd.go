package vfio

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/sys/shm"
)

// iommufd is what a container is to groups, for devices that are opened by their
// own nodes. See Documentation/userspace-api/iommufd.rst in Linux.
type iommufd struct {
	mu      sync.Mutex
	space   ioas // without a file while no device is open
	devices int
	domain  *domain
	detach  func() error // takes domain from the allocator
}

// cdevNode returns the device's own node, or "" if this kernel makes none.
func cdevNode(h host.Host, d pci.Device) (string, error) {
	dir := d.Address.Path() + "/vfio-dev"
	names, err := h.ReadDir(dir)
	if len(names) > 0 {
		if _, err = h.ReadFile(dir + "/" + names[0] + "/dev"); err == nil {
			return "/dev/vfio/devices/" + names[0], nil
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return "", err
}

func (c *iommufd) openDevice(rt *eal.Runtime, info pci.Device, node string) (host.File, *domain, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	file, err := rt.Config().Host.Open(node)
	if err != nil {
		return nil, nil, explainOpen(node, err)
	}
	if err := c.join(rt, info, file); err != nil {
		return nil, nil, errors.Join(err, file.Close(), c.prune())
	}
	c.devices++
	return file, c.domain, nil
}

// join leaves what it opened for prune to close if it fails.
func (c *iommufd) join(rt *eal.Runtime, info pci.Device, device host.File) (err error) {
	h := rt.Config().Host
	if c.devices == 0 {
		if c.space.file, err = h.Open(abi.IOMMUFDPath); err != nil {
			return explainOpen(abi.IOMMUFDPath, err)
		}
		made, err := call(c.space.file, abi.IOASAlloc, abi.IOASAllocation{})
		if err != nil {
			return fmt.Errorf("making an I/O address space: %w", err)
		}
		c.space.id = made.ID
		c.domain = &domain{iommu: c.space}
	}
	if err := c.bind(device, rt.Config().VFToken); err != nil {
		return explainBind(h, info, err)
	}
	if _, err := call(device, abi.DeviceAttachIOMMUFD, abi.Attach{ID: c.space.id}); err != nil {
		return fmt.Errorf("attaching the device to the I/O address space (dmesg may say why): %w", err)
	}
	if err = c.domain.readRanges(); err == nil && c.devices == 0 { // a device can bring new reserved ranges
		c.detach, err = rt.Memory().Attach(c.domain)
	}
	return err
}

// bind offers the VF token, if there is one. Linux answers EINVAL if it is too old
// to take one here, or the device has no use for it.
func (c *iommufd) bind(device host.File, token string) error {
	request := abi.Bind{IOMMUFD: int32(c.space.file.Fd())}
	if uuid, _ := hex.DecodeString(strings.ReplaceAll(token, "-", "")); len(uuid) > 0 { // the runtime has checked it
		var pinner runtime.Pinner
		defer pinner.Unpin()
		pinner.Pin(&uuid[0])
		withToken := request
		withToken.Flags, withToken.Token = abi.BindToken, uint64(shm.Addr(uuid))
		if _, err := call(device, abi.DeviceBindIOMMUFD, withToken); !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	_, err := call(device, abi.DeviceBindIOMMUFD, request)
	return err
}

func (c *iommufd) release() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.devices--
	return c.prune()
}

// prune closes the file if no device uses it.
func (c *iommufd) prune() (err error) {
	if c.devices > 0 || c.space.file == nil {
		return nil
	}
	if c.detach != nil {
		err = c.detach()
	}
	err = errors.Join(err, c.space.file.Close())
	c.space, c.domain, c.detach = ioas{}, nil, nil
	return err
}

// ioas is an I/O address space of iommufd, and an iommu.
type ioas struct {
	file host.File
	id   uint32
}

func (s ioas) ranges() ([]abi.Pair, error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	for count := uint32(1); ; {
		answer := make([]byte, int(count)*binary.Size(abi.Pair{}))
		pinner.Pin(&answer[0])
		got, err := call(s.file, abi.IOASIOVARanges, abi.IOASRanges{ID: s.id, Count: count, Ranges: uint64(shm.Addr(answer))})
		if errors.Is(err, unix.EMSGSIZE) && got.Count > count {
			count = got.Count
			continue
		}
		ranges := make([]abi.Pair, min(got.Count, count))
		_, _ = binary.Decode(answer, binary.NativeEndian, ranges) // it is long enough
		return ranges, err
	}
}

func (s ioas) mapPages(addr uintptr, iova, size uint64, access Access) error {
	flags := uint32(abi.IOASFixed | abi.IOASReadable)
	if access == ReadWrite {
		flags |= abi.IOASWritable
	}
	_, err := call(s.file, abi.IOASMap, abi.IOASMapping{Flags: flags, ID: s.id, Vaddr: uint64(addr), Size: size, IOVA: iova})
	return err
}

func (s ioas) unmapPages(iova, size uint64) (uint64, error) {
	done, err := call(s.file, abi.IOASUnmap, abi.IOASUnmapping{ID: s.id, IOVA: iova, Size: size})
	return done.Size, err
}
