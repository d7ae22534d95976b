package toynic

import "github.com/gopmd/gopmd/eal/pci"

// The device is imaginary: this file is its whole datasheet. It has one ring
// each way, and receives what it sends. Everything is little-endian.
var deviceID = pci.ID{Vendor: 0x1234, Device: 0x70e1}

// Each ring has a block of registers in BAR 0, and a doorbell on another page.
const (
	rxBlock, txBlock = 0x00, 0x10
	regBaseLow       = 0x0 // the IOVA of the descriptors
	regBaseHigh      = 0x4
	regDepth         = 0x8     // their number, a power of two from minDepth to maxDepth
	doorbells        = 0x10000 // plus the block: how many descriptors were ever posted, in 16 bits
	barSize          = 0x20000
)

const minDepth, maxDepth = 8, 4096

// A descriptor names one buffer.
const (
	descAddressLow  = 0x0
	descAddressHigh = 0x4
	descLength      = 0x8 // receiving, the device replaces it with the frame's
	descFlags       = 0xc
	descSize        = 0x10

	flagMore = 1 << 0 // from the driver: the frame goes on in the next descriptor
	flagDone = 1 << 1 // from the device: it has finished with the buffer
)
