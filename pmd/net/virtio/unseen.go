package virtio

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/mbuf"
)

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	return map[ethdev.DropReason]uint64{ethdev.RxMissed: d.missed.Load()}
}

// discardReceived frees and counts the frames in a receive ring whose session
// has ended. The first lacks buffers belong to a frame that was begun before.
func (r *ring) discardReceived(lacks int) (frames uint64) {
	for ; ; lacks-- {
		if n, _ := r.finished(1); n == 0 {
			return frames
		}
		id, _, err := r.peek()
		if err != nil {
			return frames
		}
		b := r.Bufs[id]
		if lacks <= 0 {
			if frames++; r.session.features.Has(virtio.NetMergeable) {
				lacks = int(vnet.NumBuffers(headerBefore(b.Addr())[:]))
			}
		}
		r.popReceived(id)
		mbuf.Free(b)
	}
}
