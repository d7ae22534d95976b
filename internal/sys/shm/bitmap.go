package shm

import (
	"encoding/binary"
	"sync/atomic"
)

// SetBit sets bit n%8 of byte n/8 in mapped memory, atomically against a peer
// that is clearing others.
func SetBit(bitmap []byte, n uint64) {
	addr := AddrOf(&bitmap[n/8])
	var word [4]byte // aligned, and so in the byte's own page
	word[addr%4] = 1 << (n % 8)
	atomic.OrUint32(&View[uint32](Bytes(addr&^3, 4), 0, 1)[0], binary.NativeEndian.Uint32(word[:]))
}
