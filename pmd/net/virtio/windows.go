package virtio

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/internal/abi/virtio"
)

// windows are the parts of a function's BARs that its capabilities point out.
type windows struct {
	common, config vfio.Registers
	// A ring's doorbell lies at firstDoorbell plus its own offset times multiplier.
	doorbells                 barrier.Region
	firstDoorbell, multiplier uint64
	offered                   virtio.Features // after greet
}

// findWindows also greets the device.
func findWindows(function *vfio.Device) (w windows, err error) {
	capabilities, err := function.Config().Capabilities()
	if err != nil {
		return w, err
	}
	missing := map[byte]bool{virtio.WindowCommon: true, virtio.WindowNotify: true, virtio.WindowDevice: true}
	for _, c := range capabilities {
		if c.ID != pci.CapVendor {
			continue
		}
		var body [virtio.CapLen]byte
		if err := function.Config().Read(c.Offset, body[:]); err != nil {
			return w, err
		}
		// The first of each type is the device's favourite. BAR numbers above 5 are reserved.
		if kind := body[virtio.CapType]; missing[kind] && body[virtio.CapBAR] <= 5 {
			if err := w.add(function, c.Offset, body[:]); err != nil {
				return w, fmt.Errorf("the virtio capability at %#x: %w", c.Offset, err)
			}
			delete(missing, kind)
		}
	}
	if len(missing) > 0 || w.common.Len() < virtio.CommonLen {
		return w, errors.New("it lacks the registers of virtio 1.0: a legacy device needs QEMU's disable-modern=off")
	}
	err = w.greet()
	return w, err
}

func (w *windows) add(function *vfio.Device, at int, body []byte) error {
	bar, err := function.BAR(int(body[virtio.CapBAR]))
	if err != nil {
		return err
	}
	offset, length := int(binary.LittleEndian.Uint32(body[virtio.CapOffset:])), int(binary.LittleEndian.Uint32(body[virtio.CapLength:]))
	registers, err := bar.Registers(binary.LittleEndian).Slice(offset, length)
	if err != nil {
		return err
	}
	switch body[virtio.CapType] {
	case virtio.WindowCommon:
		w.common = registers
	case virtio.WindowDevice:
		w.config = registers
	default:
		multiplier, err := function.Config().Read32(at + virtio.CapMultiplier)
		if err != nil {
			return err
		}
		w.firstDoorbell, w.multiplier = uint64(offset%8), uint64(multiplier)
		w.doorbells, err = bar.Map(offset-offset%8, length+offset%8, binary.LittleEndian)
		return err
	}
	return nil
}

// doorbell returns the kick of the selected ring.
func (w *windows) doorbell(index int) (func(), error) {
	at := w.firstDoorbell + uint64(w.common.Read16(virtio.CommonRingNotifyOffset))*w.multiplier
	if at%2 != 0 || at+2 > uint64(w.doorbells.Len()) {
		return nil, fmt.Errorf("the device puts the doorbell of ring %d at %#x, misaligned or outside its window", index, at)
	}
	return func() { w.doorbells.Write16(int(at), uint16(index)) }, nil
}
