package virtio

import "unsafe"

// headerBefore returns the virtio-net header in front of a frame.
func headerBefore(frame uintptr) *[headerLen]byte {
	return (*[headerLen]byte)(unsafe.Add(nil, frame-headerLen))
}
