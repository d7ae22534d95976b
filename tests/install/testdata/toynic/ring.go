package toynic

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/pmd/kit"
)

// ring is the descriptors of one direction.
type ring struct{ desc, doorbell barrier.Region }

// open tells the device, in a block of its registers, about the nth of rings.
func (r *ring) open(bar *vfio.BAR, block int, rings *kit.Rings, nth, depth int) (err error) {
	memory, base := rings.Area(nth, 0)
	if r.desc, err = barrier.NewRegion(memory, binary.LittleEndian); err != nil {
		return err
	}
	if r.doorbell, err = bar.Map(doorbells+block, 8, binary.LittleEndian); err != nil {
		return err
	}
	control := bar.Registers(binary.LittleEndian)
	control.Write32(block+regBaseLow, uint32(base))
	control.Write32(block+regBaseHigh, uint32(base>>32))
	control.Write32(block+regDepth, uint32(depth))
	return control.Err()
}

func (r *ring) describe(slot int, iova uint64, length int, flags uint32) {
	r.desc.Write32(slot*descSize+descAddressLow, uint32(iova))
	r.desc.Write32(slot*descSize+descAddressHigh, uint32(iova>>32))
	r.desc.Write32(slot*descSize+descLength, uint32(length))
	r.desc.Write32(slot*descSize+descFlags, flags)
}

// publish hands the device the descriptors before a position.
func (r *ring) publish(next uint16) { r.doorbell.Write16(0, next) }

func (r *ring) done(slot int) bool { return r.desc.Read32(slot*descSize+descFlags)&flagDone != 0 }

func (r *ring) length(slot int) uint32 { return r.desc.Read32(slot*descSize + descLength) }
