package sim

import (
	"encoding/binary"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/abi/pcireg"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/sim/simfs"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
)

// This file is the vfio-pci driver: the file of an open device.

// regionShift splits an offset in the file into a region and a place in it.
const regionShift = 40

func splitOffset(offset int64) (region int, at int64) {
	return int(offset >> regionShift), offset & (1<<regionShift - 1)
}

func isRegister(offset int64) bool { return offset >= 0 && offset>>regionShift < pcireg.BARs }

// open and release run under Host.kernel, as does ioctl.
func (d *Device) open() simfs.Ops {
	d.group.users++
	if d.opens++; d.opens == 1 {
		d.restart(pcireg.CommandMemory)
		d.startPolling()
	}
	return simfs.Ops{
		Ioctl:      inKernel(d.host, d.ioctl),
		Pread:      func(p []byte, offset int64) (int, error) { return d.access(p, offset, Read) },
		Pwrite:     func(p []byte, offset int64) (int, error) { return d.access(p, offset, Write) },
		Mmap:       d.mmap,
		Release:    func() { d.host.lockedKernel(d.release) },
		IsRegister: isRegister,
	}
}

func (d *Device) release() {
	if d.opens--; d.opens == 0 {
		d.endPolling()
		d.locked(d.disconnect)
		d.restart(0)
	}
	d.group.release()
}

func (d *Device) restart(command uint16) {
	d.locked(func() {
		d.config.Write(pcireg.Command, le.AppendUint16(nil, command))
		d.reset()
	})
}

func (d *Device) reset() {
	if d.removed || d.description.NoReset {
		return
	}
	const punchHole = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE // zeroes without touching pages
	for _, b := range d.bars {
		if b.memory != nil && unix.Fallocate(int(b.file.Fd()), punchHole, 0, int64(len(b.memory))) != nil {
			clear(b.memory)
		}
	}
	d.model.Reset()
}

func (d *Device) ioctl(request uint32, arg []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch request {
	case abi.DeviceGetInfo:
		return 0, d.info(arg)
	case abi.DeviceGetRegionInfo:
		return 0, d.regionInfo(arg)
	case abi.DeviceGetIRQInfo:
		return 0, d.irqInfo(arg)
	case abi.DeviceSetIRQs:
		return 0, d.setIRQs(arg)
	case abi.DeviceReset:
		if d.description.NoReset {
			return 0, unix.EINVAL
		}
		if !d.removed {
			d.reset()
			return 0, nil
		}
	}
	return 0, unix.ENOTTY
}

func (d *Device) info(arg []byte) error {
	info, ok := abi.Decode[abi.DeviceInfo](arg)
	if !ok {
		return unix.EINVAL
	}
	info.Flags, info.Regions, info.IRQs = abi.DevicePCI, abi.Regions, abi.IRQs
	if !d.description.NoReset {
		info.Flags |= abi.DeviceCanReset
	}
	abi.Put(arg, info)
	return nil
}

func (d *Device) regionInfo(arg []byte) error {
	info, ok := abi.Decode[abi.RegionInfo](arg)
	if !ok || info.Index >= abi.VGARegion {
		return unix.EINVAL
	}
	info.Offset, info.Size, info.Flags = uint64(info.Index)<<regionShift, 0, 0
	if info.Index == abi.ConfigRegion {
		info.Size, info.Flags = pcireg.ConfigSize, abi.RegionRead|abi.RegionWrite
	} else if info.Index < pcireg.BARs && d.description.BARs[info.Index].Size != 0 {
		bar := d.description.BARs[info.Index]
		info.Size, info.Flags = uint64(bar.Size), abi.RegionRead|abi.RegionWrite|abi.RegionMmap
		if bar.Sparse != nil {
			var areas []abi.Pair
			for _, a := range bar.Sparse {
				areas = append(areas, abi.Pair{uint64(a.Offset), uint64(a.Size)})
			}
			info.Flags |= abi.RegionCaps
			info.Argsz, info.CapOffset = putCapability(arg, info.Argsz, binary.Size(info), abi.EncodeList(abi.CapSparseMmap, areas))
		}
	}
	abi.Put(arg, info)
	return nil
}

func (d *Device) mmap(offset int64, length int) (fd int, at int64, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	region, at := splitOffset(offset)
	if region < 0 || region >= pcireg.BARs || d.bars[region].file == nil {
		return 0, 0, unix.EINVAL
	}
	bar := d.description.BARs[region]
	areas := bar.Sparse
	if areas == nil {
		areas = []Area{{0, max(bar.Size, os.Getpagesize())}}
	}
	if !slices.ContainsFunc(areas, func(a Area) bool { return at >= int64(a.Offset) && at+int64(length) <= int64(a.Offset+a.Size) }) {
		return 0, 0, unix.EINVAL
	}
	return int(d.bars[region].file.Fd()), at, nil
}

func (d *Device) access(p []byte, offset int64, access Access) (n int, err error) {
	region, at := splitOffset(offset)
	d.mu.Lock()
	defer d.mu.Unlock()
	if access == Write {
		defer d.nudge()
	}
	switch {
	case region == abi.ConfigRegion:
		return d.accessConfig(p, at, access)
	case region >= pcireg.BARs || at >= int64(d.description.BARs[region].Size):
		return 0, unix.EINVAL
	case !d.removed && d.config.bytes[pcireg.Command]&pcireg.CommandMemory == 0:
		return 0, unix.EIO
	}
	p = p[:min(len(p), d.description.BARs[region].Size-int(at))]
	for n < len(p) { // in the widest aligned pieces, up to 32 bits
		width := 4
		for width > len(p)-n || (int(at)+n)%width != 0 {
			width /= 2
		}
		d.accessRegister(region, int(at)+n, p[n:n+width], access)
		n += width
	}
	return n, nil
}

func (d *Device) accessConfig(p []byte, at int64, access Access) (int, error) {
	switch {
	case at+int64(len(p)) > pcireg.ConfigSize:
		return 0, unix.EFAULT
	case d.removed:
		noAnswer(p, access)
	case access == Write:
		d.config.Write(int(at), p)
	default:
		d.config.Read(int(at), p)
	}
	return len(p), nil
}

func (d *Device) accessRegister(bar, at int, p []byte, access Access) {
	msix := d.description.MSIX
	switch {
	case d.removed || bar == msix.BAR && at >= msix.Table && at < msix.Table+msix.Vectors*msixEntrySize:
		noAnswer(p, access)
	case access == Write:
		d.model.WriteRegister(bar, at, p)
	default:
		clear(p)
		d.model.ReadRegister(bar, at, p)
	}
}

// noAnswer is an access that no device claims.
func noAnswer(p []byte, access Access) {
	if access == Read {
		for i := range p {
			p[i] = 0xff
		}
	}
}

func (d *Device) vectorCount(kind uint32) uint32 {
	switch kind {
	case abi.MSI:
		return uint32(d.description.MSIVectors)
	case abi.MSIX:
		return uint32(d.description.MSIX.Vectors)
	}
	return 0
}

func (d *Device) irqInfo(arg []byte) error {
	info, ok := abi.Decode[abi.IRQInfo](arg)
	if !ok || info.Index >= abi.IRQs {
		return unix.EINVAL
	}
	info.Flags, info.Count = abi.IRQEventfd|abi.IRQNoResize, d.vectorCount(info.Index)
	abi.Put(arg, info)
	return nil
}

func (d *Device) setIRQs(arg []byte) error {
	set, ok := abi.Decode[abi.IRQSet](arg)
	most, on := d.vectorCount(set.Index), d.vectors != nil
	if !ok || set.Start >= most || set.Count > most-set.Start || on && d.irqKind != set.Index {
		return unix.EINVAL
	}
	first, end := int(set.Start), int(set.Start+set.Count)
	if on && end > len(d.vectors) {
		return unix.EINVAL
	}
	switch fds := arg[binary.Size(set):min(uint32(len(arg)), set.Argsz)]; {
	case set.Flags == abi.IRQDataEventfd|abi.IRQActionTrigger && set.Count > 0 && len(fds) >= 4*int(set.Count):
		return d.connect(set.Index, first, fds[:4*set.Count])
	case set.Flags != abi.IRQDataNone|abi.IRQActionTrigger || !on:
		return unix.EINVAL
	case set.Count == 0:
		d.disconnect()
	}
	for vector := first; vector < end; vector++ { // a test of the wiring, without the device
		d.signal(vector)
	}
	return nil
}

// connect keeps its own reference to each eventfd, as the kernel does.
func (d *Device) connect(kind uint32, first int, fds []byte) error {
	fresh := d.vectors == nil
	if fresh {
		d.irqKind, d.vectors = kind, slices.Repeat([]eventfd.FD{-1}, first+len(fds)/4)
	}
	for i := range len(fds) / 4 {
		d.disconnectVector(first + i)
		fd := int32(binary.NativeEndian.Uint32(fds[4*i:]))
		if fd < 0 {
			continue
		}
		own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			if fresh {
				d.disconnect()
			}
			return err
		}
		d.vectors[first+i] = eventfd.FD(own)
	}
	return nil
}

func (d *Device) disconnectVector(vector int) {
	if d.vectors[vector] >= 0 {
		d.vectors[vector].Close()
		d.vectors[vector] = -1
	}
}

func (d *Device) disconnect() {
	for vector := range d.vectors {
		d.disconnectVector(vector)
	}
	d.vectors = nil
}

func (d *Device) signal(vector int) {
	if vector >= 0 && vector < len(d.vectors) && d.vectors[vector] >= 0 {
		d.vectors[vector].Signal()
	}
}
