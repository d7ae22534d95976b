package sim

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/sim/simfs"
)

// group is an IOMMU group, guarded by Host.kernel.
type group struct {
	host      *Host
	number    int
	devices   []*Device
	container *container
	owner     *iommufd // while devices are open by their own nodes
	users     int      // its own file, and those of its devices
}

func (g *group) dir() string { return fmt.Sprint("/sys/kernel/iommu_groups/", g.number) }

func (g *group) node() string {
	if g.host.config.IOMMU == NoIOMMU {
		return fmt.Sprint("/dev/vfio/noiommu-", g.number)
	}
	return fmt.Sprint("/dev/vfio/", g.number)
}

func (g *group) open() (simfs.Ops, error) {
	h := g.host
	h.kernel.Lock()
	defer h.kernel.Unlock()
	if g.users > 0 { // which includes devices opened by their own nodes
		return simfs.Ops{}, unix.EBUSY
	}
	g.users++
	locked := inKernel(h, g.ioctl)
	return simfs.Ops{
		Ioctl: func(request uint32, arg []byte) (int, error) {
			if request == abi.GroupGetDeviceFD {
				return g.deviceFD(arg)
			}
			return locked(request, arg)
		},
		Release: func() { h.lockedKernel(g.release) },
	}, nil
}

func (g *group) release() {
	if g.users--; g.users > 0 {
		return
	}
	if g.owner = nil; g.container != nil {
		g.leave()
	}
}

func (g *group) viable() bool {
	return !slices.ContainsFunc(g.devices, func(d *Device) bool {
		return !slices.Contains([]string{"", vfioPCI, "pci-stub", "pcieport"}, d.driver)
	})
}

func (g *group) ioctl(request uint32, arg []byte) (int, error) {
	switch request {
	case abi.GroupGetStatus:
		return 0, g.status(arg)
	case abi.GroupSetContainer:
		return 0, g.join(arg)
	case abi.GroupUnsetContainer:
		if g.container == nil {
			return 0, unix.EINVAL
		}
		if g.users > 1 {
			return 0, unix.EBUSY
		}
		g.leave()
		return 0, nil
	}
	return 0, unix.ENOTTY
}

func (g *group) status(arg []byte) error {
	status, ok := abi.Decode[abi.GroupStatus](arg)
	if !ok {
		return unix.EINVAL
	}
	status.Flags = 0
	if g.container != nil {
		status.Flags = abi.GroupViable | abi.GroupContainerSet
	} else if g.viable() {
		status.Flags = abi.GroupViable
	}
	abi.Put(arg, status)
	return nil
}

func (g *group) join(arg []byte) error {
	if len(arg) < 4 {
		return unix.EFAULT
	}
	fd := int(int32(binary.NativeEndian.Uint32(arg)))
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil {
		return unix.EBADF
	}
	c, isContainer := simfs.Private[*container](g.host.fs, fd)
	switch {
	case g.container != nil || !isContainer:
		return unix.EINVAL
	case !g.viable():
		return unix.EPERM
	}
	g.enter(c)
	return nil
}

func (g *group) enter(c *container) {
	g.container, c.groups = c, append(c.groups, g)
	g.host.containers[c] = struct{}{}
	g.publishTable()
}

// leave takes the group from its container, which forgets its IOMMU and
// mappings with its last group, unless it is iommufd's.
func (g *group) leave() {
	c := g.container
	g.container = nil
	g.publishTable()
	if c.groups = slices.DeleteFunc(c.groups, func(other *group) bool { return other == g }); len(c.groups) == 0 && !c.lasting {
		c.kind, c.table = 0, nil
		delete(g.host.containers, c)
	}
}

func (g *group) publishTable() {
	var t table
	if g.container != nil {
		t = g.container.table
	}
	for _, d := range g.devices {
		d.locked(func() { d.table = t })
	}
}

func (g *group) deviceFD(arg []byte) (int, error) {
	name, _, _ := bytes.Cut(arg, []byte{0})
	ops, err := g.openDevice(string(name))
	if err != nil {
		return 0, err
	}
	file, err := g.host.fs.NewFile("VFIO device "+string(name), ops)
	if err != nil {
		return 0, err
	}
	return file.Fd(), nil
}

func (g *group) openDevice(name string) (simfs.Ops, error) {
	address, options, _ := strings.Cut(name, " ")
	g.host.kernel.Lock()
	defer g.host.kernel.Unlock()
	d := g.host.find(address)
	switch {
	case d == nil || d.group != g || d.driver != vfioPCI:
		return simfs.Ops{}, unix.ENODEV
	case g.container == nil || g.container.kind == 0:
		return simfs.Ops{}, unix.EINVAL
	}
	if err := d.checkVFToken(options); err != nil {
		return simfs.Ops{}, err
	}
	return d.open(), nil
}
