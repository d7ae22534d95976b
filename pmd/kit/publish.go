package kit

import "github.com/gopmd/gopmd/barrier"

// Publish32 stores an index in DMA memory, so that a device that sees it also sees
// the descriptors that were written before. The value is in the device's byte order.
// A doorbell register needs none of this: [barrier.Region] has the barrier built in.
func Publish32(index *uint32, value uint32) {
	barrier.ToDevice()
	barrier.StoreRelease32(index, value)
}

// Publish16 is Publish32 for a 16-bit index or flag. If the reader is known to be
// another CPU, as an emulated device is, hardware may be false, which saves a barrier.
func Publish16(index *uint16, value uint16, hardware bool) {
	if hardware {
		barrier.ToDevice()
	}
	barrier.StoreRelease16(index, value)
}
