package vfioabi

// IOMMUFDPath is the node that makes an iommufd each time it is opened.
const IOMMUFDPath = "/dev/iommu"

// Requests on a device's own node, and those of linux/iommufd.h.
const (
	DeviceBindIOMMUFD   = base + 18
	DeviceAttachIOMMUFD = base + 19

	IOASAlloc      = base - 100 + 0x81
	IOASIOVARanges = base - 100 + 0x84
	IOASMap        = base - 100 + 0x85
	IOASUnmap      = base - 100 + 0x86
)

// Flags, by structure.
const (
	BindToken = 1 << 0

	IOASFixed    = 1 << 0
	IOASWritable = 1 << 1
	IOASReadable = 1 << 2
)

// Bind is struct vfio_device_bind_iommufd. Linux 6.12's ends before Token.
type Bind struct {
	Argsz, Flags uint32
	IOMMUFD      int32
	DeviceID     uint32
	Token        uint64 // the address of a UUID's 16 bytes
}

// Attach is struct vfio_device_attach_iommufd_pt.
type Attach struct{ Argsz, Flags, ID uint32 }

// IOASAllocation is struct iommu_ioas_alloc.
type IOASAllocation struct{ Argsz, Flags, ID uint32 }

// IOASRanges is struct iommu_ioas_iova_ranges. Ranges is the address of Count Pairs.
type IOASRanges struct {
	Argsz, ID, Count, _ uint32
	Ranges, Alignment   uint64
}

// IOASMapping is struct iommu_ioas_map.
type IOASMapping struct {
	Argsz, Flags, ID, _ uint32
	Vaddr, Size, IOVA   uint64
}

// IOASUnmapping is struct iommu_ioas_unmap.
type IOASUnmapping struct {
	Argsz, ID  uint32
	IOVA, Size uint64
}
