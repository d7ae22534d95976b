package barrier

import (
	"encoding/binary"
	"runtime"
)

// CopyRelaxed writes bytes in their own order, as [Region.WriteRelaxed64] would, or with
// wider stores where the CPU allows them, or with 32-bit stores where it has no 64-bit MMIO.
// The offset and length are multiples of 8.
func (r Region) CopyRelaxed(offset int, p []byte) {
	if runtime.GOARCH == "amd64" && (offset|len(p))%8 == 0 {
		copy(r.mem[offset:offset+len(p):len(r.mem)], p)
		return
	}
	if !HasMMIO64 {
		for at := 0; at < len(p); at += 4 {
			write32(r.at(offset+at, 4), binary.NativeEndian.Uint32(p[at:]))
		}
		return
	}
	for at := 0; at < len(p); at += 8 {
		writeRelaxed64(r.at(offset+at, 8), binary.NativeEndian.Uint64(p[at:]))
	}
}
