package virtio

// The PCI transport (section 4.1, and virtio_pci.h of Linux).

// PCI ids.
const (
	PCIVendor          = 0x1af4
	PCINet             = 0x1041
	PCINetTransitional = 0x1000 // may have the legacy interface too
)

// Offsets in struct virtio_pci_cap, a vendor capability that locates a window.
const (
	CapType       = 3
	CapBAR        = 4
	CapOffset     = 8
	CapLength     = 12
	CapMultiplier = 16 // only in that of WindowNotify
	CapLen        = 16
)

// The types of window (VIRTIO_PCI_CAP_*_CFG).
const (
	WindowCommon = 1
	WindowNotify = 2
	WindowISR    = 3
	WindowDevice = 4
)

// Offsets in struct virtio_pci_common_cfg.
const (
	CommonDeviceFeatureSelect = 0  // 4 bytes
	CommonDeviceFeature       = 4  // 4 bytes
	CommonDriverFeatureSelect = 8  // 4 bytes
	CommonDriverFeature       = 12 // 4 bytes
	CommonConfigVector        = 16 // 2 bytes
	CommonRings               = 18 // 2 bytes
	CommonStatus              = 20 // 1 byte
	CommonGeneration          = 21 // 1 byte
	CommonRingSelect          = 22 // 2 bytes
	CommonRingSize            = 24 // 2 bytes
	CommonRingVector          = 26 // 2 bytes
	CommonRingEnable          = 28 // 2 bytes
	CommonRingNotifyOffset    = 30 // 2 bytes
	CommonRingAreas           = 32 // descriptors, driver and device: two halves of 4 bytes each
	CommonLen                 = 56
)

// NoVector stands for no MSI-X vector.
const NoVector = 0xffff
