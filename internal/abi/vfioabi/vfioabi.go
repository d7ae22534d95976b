// Package vfioabi is the part of linux/vfio.h and linux/iommufd.h that the driver
// side and the mock share.
// Every structure is padded by hand, so it has one layout everywhere.
package vfioabi

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// ContainerPath is the node that makes a container each time it is opened.
const ContainerPath = "/dev/vfio/vfio"

// NoIOMMUParameter reads "Y" if VFIO takes devices that have no IOMMU.
const NoIOMMUParameter = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"

// base is _IO(';', 100). Some architectures mark _IO with a direction bit,
// which is taken here from another such request.
const base = unix.BLKRRPART&^0xffff | ';'<<8 | 100

// Requests.
const (
	GetAPIVersion       = base + 0
	CheckExtension      = base + 1
	SetIOMMU            = base + 2
	GroupGetStatus      = base + 3
	GroupSetContainer   = base + 4
	GroupUnsetContainer = base + 5
	GroupGetDeviceFD    = base + 6
	DeviceGetInfo       = base + 7
	DeviceGetRegionInfo = base + 8
	DeviceGetIRQInfo    = base + 9
	DeviceSetIRQs       = base + 10
	DeviceReset         = base + 11
	IOMMUGetInfo        = base + 12
	IOMMUMapDMA         = base + 13
	IOMMUUnmapDMA       = base + 14
)

// Values and flags, by structure.
const (
	APIVersion = 0

	Type1IOMMU   = 1
	Type1v2IOMMU = 3
	NoIOMMU      = 8

	GroupViable       = 1 << 0
	GroupContainerSet = 1 << 1

	DeviceCanReset = 1 << 0
	DevicePCI      = 1 << 1

	RegionRead    = 1 << 0
	RegionWrite   = 1 << 1
	RegionMmap    = 1 << 2
	RegionCaps    = 1 << 3
	CapSparseMmap = 1
	ConfigRegion  = 7
	VGARegion     = 8
	Regions       = 9

	IRQEventfd  = 1 << 0
	IRQNoResize = 1 << 3
	MSI         = 1
	MSIX        = 2
	IRQs        = 5

	IRQDataNone      = 1 << 0
	IRQDataEventfd   = 1 << 2
	IRQActionTrigger = 1 << 5

	IOMMUPageSizes = 1 << 0
	IOMMUCaps      = 1 << 1
	CapIOVARange   = 1

	DMARead  = 1 << 0
	DMAWrite = 1 << 1
)

// GroupStatus is struct vfio_group_status.
type GroupStatus struct{ Argsz, Flags uint32 }

// DeviceInfo is struct vfio_device_info, without its capabilities.
type DeviceInfo struct{ Argsz, Flags, Regions, IRQs uint32 }

// RegionInfo is struct vfio_region_info.
type RegionInfo struct {
	Argsz, Flags, Index, CapOffset uint32
	Size, Offset                   uint64
}

// IRQInfo is struct vfio_irq_info.
type IRQInfo struct{ Argsz, Flags, Index, Count uint32 }

// IRQSet is struct vfio_irq_set, which the descriptors follow.
type IRQSet struct{ Argsz, Flags, Index, Start, Count uint32 }

// IOMMUInfo is struct vfio_iommu_type1_info.
type IOMMUInfo struct {
	Argsz, Flags uint32
	PageSizes    uint64
	CapOffset, _ uint32
}

// DMAMap is struct vfio_iommu_type1_dma_map.
type DMAMap struct {
	Argsz, Flags      uint32
	Vaddr, IOVA, Size uint64
}

// DMAUnmap is struct vfio_iommu_type1_dma_unmap.
type DMAUnmap struct {
	Argsz, Flags uint32
	IOVA, Size   uint64
}

type capHeader struct {
	ID, Version uint16
	Next        uint32
}

// Pair is an element of either list capability: the offset and size of a
// sparse area, or the first and last address of an IOVA range.
type Pair [2]uint64

// Struct is any argument. Each starts with its own size.
type Struct interface {
	GroupStatus | DeviceInfo | RegionInfo | IRQInfo | IRQSet | IOMMUInfo | DMAMap | DMAUnmap |
		Bind | Attach | IOASAllocation | IOASRanges | IOASMapping | IOASUnmapping
}

// Encode returns v followed by tail, with the whole length as its size.
func Encode[T Struct](v T, tail ...byte) []byte {
	arg := append(make([]byte, binary.Size(v)), tail...)
	Put(arg, v)
	binary.NativeEndian.PutUint32(arg, uint32(len(arg)))
	return arg
}

// Put stores v at the start of arg, which must have room.
func Put[T Struct](arg []byte, v T) { _, _ = binary.Encode(arg, binary.NativeEndian, v) }

// Decode reads the start of arg, and reports whether it and the size that it
// states are enough for a T.
func Decode[T Struct](arg []byte) (v T, ok bool) {
	n, err := binary.Decode(arg, binary.NativeEndian, &v)
	return v, err == nil && binary.NativeEndian.Uint32(arg) >= uint32(n)
}

// EncodeList returns a list capability that ends its chain.
func EncodeList(id uint16, list []Pair) []byte {
	b, _ := binary.Append(nil, binary.NativeEndian, capHeader{ID: id, Version: 1})
	b, _ = binary.Append(b, binary.NativeEndian, [2]uint32{uint32(len(list))})
	b, _ = binary.Append(b, binary.NativeEndian, list)
	return b
}

// FindList looks for a list capability in the chain that starts at arg[at].
func FindList(arg []byte, at uint32, id uint16) (list []Pair, found bool) {
	const countAt, listAt, pairSize = 8, 16, 16
	for at != 0 && uint64(at)+listAt <= uint64(len(arg)) {
		var header capHeader
		entry := arg[at:]
		_, _ = binary.Decode(entry, binary.NativeEndian, &header)
		if header.ID == id {
			list = make([]Pair, min(binary.NativeEndian.Uint32(entry[countAt:]), uint32(len(entry)-listAt)/pairSize))
			_, _ = binary.Decode(entry[listAt:], binary.NativeEndian, list)
			return list, true
		}
		if header.Next <= at {
			break
		}
		at = header.Next
	}
	return nil, false
}
