//go:build !amd64 || gopmd_debug

package mlx5net

import (
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func harvest(out, posted []mbuf.Buf, entries []prm.CQE, want expectation) (n, bytes int) {
	return harvestGo(out, posted, entries, want)
}

func harvestMinis(out, posted []mbuf.Buf, minis []prm.MiniCQE, title *prm.CQE, longest uint32) (n, bytes int) {
	return harvestMinisGo(out, posted, minis, title, longest)
}

func offer(scatter []prm.DataSeg, bufs []mbuf.Buf) { offerGo(scatter, bufs) }

func gather(segments []prm.DataSeg, held, bufs []mbuf.Buf, pool *mbuf.Pool, key, longest uint32) (n, bytes int) {
	return gatherGo(segments, held, bufs, pool, key, longest)
}
