//go:build !amd64 || gopmd_debug

package intel

import "github.com/gopmd/gopmd/mbuf"

func harvest(out, posted []mbuf.Buf, ring []Descriptor, mask uint32, longest int) (n, bytes int) {
	return harvestGo(out, posted, ring, mask, longest)
}

func offer(ring []Descriptor, fresh []mbuf.Buf, width int) { offerGo(ring, fresh, width) }

func gather(ring []Descriptor, held, bufs []mbuf.Buf, pool *mbuf.Pool, f *TxFormat, longest int) (bytes int) {
	return gatherGo(ring, held, bufs, pool, f, longest)
}
