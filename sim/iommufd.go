package sim

import (
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/sim/simfs"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

// iommufd is an open /dev/iommu, guarded by Host.kernel. It has room for one address space.
type iommufd struct{ space *container }

const spaceID = 1

func (h *Host) openIOMMUFD() (simfs.Ops, error) {
	c := &container{host: h, kind: abi.Type1v2IOMMU}
	f := &iommufd{c}
	return simfs.Ops{Ioctl: inKernel(h, f.ioctl), Private: f, Release: func() {
		h.lockedKernel(func() {
			if c.lasting = false; len(c.groups) == 0 {
				delete(h.containers, c)
			}
		})
	}}, nil
}

func (f *iommufd) ioctl(request uint32, arg []byte) (int, error) {
	switch request {
	case abi.IOASAlloc:
		return 0, answer(arg, f.allocate)
	case abi.IOASIOVARanges:
		return 0, answer(arg, f.ranges)
	case abi.IOASMap:
		return 0, answer(arg, f.mapDMA)
	case abi.IOASUnmap:
		return 0, answer(arg, f.unmapDMA)
	}
	return 0, unix.ENOTTY
}

// answer lets serve read and change a request's argument.
func answer[T abi.Struct](arg []byte, serve func(*T) error) error {
	v, ok := abi.Decode[T](arg)
	if !ok {
		return unix.EINVAL
	}
	err := serve(&v)
	abi.Put(arg, v)
	return err
}

func (f *iommufd) has(id uint32) bool { return f.space.lasting && id == spaceID }

func (f *iommufd) allocate(a *abi.IOASAllocation) error {
	if a.Flags != 0 || f.space.lasting {
		return unix.EOPNOTSUPP
	}
	f.space.lasting, a.ID = true, spaceID
	return nil
}

func (f *iommufd) ranges(r *abi.IOASRanges) error {
	if !f.has(r.ID) {
		return unix.ENOENT
	}
	ranges, room := f.space.ranges(), int(r.Count)
	if r.Count, r.Alignment = uint32(len(ranges)), uint64(os.Getpagesize()); room < len(ranges) {
		return unix.EMSGSIZE
	}
	_, err := binary.Encode(uverbs.Memory(r.Ranges, binary.Size(ranges)), binary.NativeEndian, ranges)
	return err
}

func (f *iommufd) mapDMA(m *abi.IOASMapping) error {
	switch {
	case m.Flags&^(abi.IOASReadable|abi.IOASWritable) != abi.IOASFixed: // the mock chooses no addresses
		return unix.EOPNOTSUPP
	case !f.has(m.ID):
		return unix.ENOENT
	}
	var access uint32
	if m.Flags&abi.IOASReadable != 0 {
		access |= abi.DMARead
	}
	if m.Flags&abi.IOASWritable != 0 {
		access |= abi.DMAWrite
	}
	return f.space.add(abi.DMAMap{Flags: access, Vaddr: m.Vaddr, IOVA: m.IOVA, Size: m.Size})
}

func (f *iommufd) unmapDMA(u *abi.IOASUnmapping) error {
	done := abi.DMAUnmap{IOVA: u.IOVA, Size: u.Size}
	if !f.has(u.ID) || f.space.remove(&done) != nil || done.Size == 0 {
		return unix.ENOENT
	}
	u.Size = done.Size
	return nil
}

func (d *Device) cdevName() string { return fmt.Sprint("vfio", d.address.Bus-1) }

func (d *Device) publishCdev() {
	d.host.SetFile(d.address.Path()+"/vfio-dev/"+d.cdevName()+"/dev", fmt.Sprintf("511:%d\n", d.address.Bus-1))
	d.host.fs.SetNode("/dev/vfio/devices/"+d.cdevName(), func() (simfs.Ops, error) { return (&cdev{device: d}).file(), nil })
}

// cdev is an open node of one device. It refuses everything until it is bound.
type cdev struct {
	device *Device
	owner  *iommufd // guarded by Host.kernel
}

func (c *cdev) file() simfs.Ops {
	d, h := c.device, c.device.host
	bound := func() (yes bool) {
		h.lockedKernel(func() { yes = c.owner != nil })
		return yes
	}
	access := func(access Access) func([]byte, int64) (int, error) {
		return func(p []byte, offset int64) (int, error) {
			if !bound() {
				return 0, unix.EINVAL
			}
			return d.access(p, offset, access)
		}
	}
	return simfs.Ops{
		Ioctl: inKernel(h, c.ioctl), Pread: access(Read), Pwrite: access(Write), IsRegister: isRegister,
		Mmap: func(offset int64, length int) (int, int64, error) {
			if !bound() {
				return 0, 0, unix.EINVAL
			}
			return d.mmap(offset, length)
		},
		Release: func() {
			if bound() {
				h.lockedKernel(d.release)
			}
		},
	}
}

func (c *cdev) ioctl(request uint32, arg []byte) (int, error) {
	switch {
	case request == abi.DeviceBindIOMMUFD:
		return 0, answer(arg, c.bind)
	case c.owner == nil:
		return 0, unix.EINVAL
	case request == abi.DeviceAttachIOMMUFD:
		return 0, answer(arg, c.attach)
	}
	return c.device.ioctl(request, arg)
}

func (c *cdev) bind(b *abi.Bind) error {
	d, g := c.device, c.device.group
	owner, isIOMMUFD := simfs.Private[*iommufd](d.host.fs, int(b.IOMMUFD))
	switch {
	case b.Flags&^abi.BindToken != 0 || b.IOMMUFD < 0:
		return unix.EINVAL
	case g.users > 0 && g.owner == nil:
		return unix.EBUSY
	case !isIOMMUFD:
		return unix.EBADFD
	case d.opens > 0:
		return unix.EINVAL
	case !g.viable() || g.users > 0 && g.owner != owner || d.host.config.NoInterruptRemapping:
		return unix.EPERM
	}
	var option string
	if b.Flags == abi.BindToken {
		u := uverbs.Memory(b.Token, 16)
		option = fmt.Sprintf("vf_token=%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
	}
	if err := d.checkVFToken(option); err != nil {
		return err
	}
	c.owner, g.owner, b.DeviceID = owner, owner, spaceID+uint32(d.address.Bus)
	d.open()
	return nil
}

func (c *cdev) attach(a *abi.Attach) error {
	switch g := c.device.group; {
	case a.Flags != 0:
		return unix.EINVAL
	case !c.owner.has(a.ID):
		return unix.ENOENT
	case g.container == nil:
		g.enter(c.owner.space)
	}
	return nil
}
