package intel

import "github.com/gopmd/gopmd/mbuf"

// The loops that ordinary packets pass through. On amd64 each has a twin in assembly.

// offerGo points receive descriptors, each width Descriptors long, at new buffers.
func offerGo(ring []Descriptor, fresh []mbuf.Buf, width int) {
	for i, b := range fresh {
		ring[i*width].set(b.IOVA(), 0)
	}
}

// gatherGo gives each packet one descriptor, copies it to held, and returns their total
// length. It returns 0 if one is chained, needs an offload, is too short or long, or is not of pool.
func gatherGo(ring []Descriptor, held, bufs []mbuf.Buf, pool *mbuf.Pool, f *TxFormat, longest int) (bytes int) {
	ring, held = ring[:len(bufs)], held[:len(bufs)]
	for i, b := range bufs {
		n := b.Len()
		if b.Chained() || b.Offloads() != 0 || b.DataPool() != pool || n < shortestSent || n > longest {
			return 0
		}
		ring[i].set(b.IOVA(), f.Data|f.End|uint64(n)<<(f.LengthShift&63)|uint64(n)<<(f.TotalShift&63))
		held[i], bytes = b, bytes+n
	}
	return bytes
}
