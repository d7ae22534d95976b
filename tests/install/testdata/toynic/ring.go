package toynic

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/mbuf"
)

// ring is the descriptors of one direction. The device has those from head up to tail.
type ring struct {
	memory         *hugepage.Block
	desc, doorbell barrier.Region
	bufs           []mbuf.Buf // the packet that each descriptor keeps alive, if any
	head, tail     uint32
}

func (r *ring) open(rt *eal.Runtime, bar *vfio.BAR, block, depth int) (err error) {
	// Aligned to its size, a ring lies in one hugepage, as it must without an IOMMU.
	size := depth * descSize
	if r.memory, err = rt.Memory().Alloc(size, hugepage.Options{Align: size}); err != nil {
		return err
	}
	if r.desc, err = barrier.NewRegion(r.memory.Bytes(), binary.LittleEndian); err != nil {
		return err
	}
	if r.doorbell, err = bar.Map(doorbells+block, 8, binary.LittleEndian); err != nil {
		return err
	}
	r.bufs = make([]mbuf.Buf, depth)
	control, base := bar.Registers(binary.LittleEndian), r.memory.IOVA(0)
	control.Write32(block+regBaseLow, uint32(base))
	control.Write32(block+regBaseHigh, uint32(base>>32))
	control.Write32(block+regDepth, uint32(depth))
	return control.Err()
}

func (r *ring) room() int { return len(r.bufs) - int(r.tail-r.head) }

func (r *ring) slot(index uint32) int { return int(index) & (len(r.bufs) - 1) }

// post fills the next descriptor, which then owns the packet keep.
func (r *ring) post(iova uint64, length int, flags uint32, keep mbuf.Buf) {
	i := r.slot(r.tail)
	r.desc.Write32(i*descSize+descAddressLow, uint32(iova))
	r.desc.Write32(i*descSize+descAddressHigh, uint32(iova>>32))
	r.desc.Write32(i*descSize+descLength, uint32(length))
	r.desc.Write32(i*descSize+descFlags, flags)
	r.bufs[i] = keep
	r.tail++
}

// publish hands the posted descriptors to the device.
func (r *ring) publish() { r.doorbell.Write32(0, r.tail) }

// take returns the oldest descriptor's packet and length, if the device is done with it.
func (r *ring) take() (b mbuf.Buf, length uint32, done bool) {
	i := r.slot(r.head)
	if r.head == r.tail || r.desc.Read32(i*descSize+descFlags)&flagDone == 0 {
		return b, 0, false
	}
	b, r.bufs[i] = r.bufs[i], mbuf.Buf{}
	r.head++
	return b, r.desc.Read32(i*descSize + descLength), true
}

func (r *ring) free() error {
	if r.memory == nil {
		return nil
	}
	mbuf.Free(r.bufs...)
	return r.memory.Free()
}
