package vfio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/host"
)

// combined is a write-combining mapping of a whole BAR. VFIO maps only uncached, so
// it comes from sysfs, whichever driver holds the device.
type combined struct {
	file   host.File // closed, but it still unmaps
	mapped []byte
}

// MapCombined is [BAR.Map] with write-combining, for a window into which a driver
// copies descriptors or packets between barrier.WCStart and barrier.WCFlush. That
// takes a prefetchable BAR and root. Otherwise the Region is uncached, which works
// but is slower, and ok is false.
//
// Use neither Map nor Registers on such a BAR: x86 gives memory only one type. For
// that reason the Region is uncached, although ok is true, under an igb_uio that was
// loaded without wc_activate=1. The kernel does not tell.
func (b *BAR) MapCombined(offset, length int, order binary.ByteOrder) (_ barrier.Region, ok bool, err error) {
	memory, err := b.combine(offset, length)
	if err != nil {
		return barrier.Region{}, false, b.device.named(fmt.Errorf("mapping BAR %d for write-combining: %w", b.index, err))
	}
	if memory == nil {
		region, err := b.Map(offset, length, order)
		return region, false, err
	}
	region, err := barrier.NewRegion(memory, order)
	return region, err == nil, err
}

// combine returns nil where Map is to serve or refuse the request.
func (b *BAR) combine(offset, length int) ([]byte, error) {
	d, c := b.device, &b.combined
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || b.size < os.Getpagesize() || !fits(offset, length, b.size) {
		return nil, nil
	}
	if c.mapped == nil {
		var err error
		if c.file, err = d.host.Open(fmt.Sprintf("%s/resource%d_wc", d.info.Address.Path(), b.index)); err == nil {
			c.mapped, err = c.file.Mmap(0, b.size, unix.PROT_READ|unix.PROT_WRITE)
			err = errors.Join(err, c.file.Close())
		}
		// Not prefetchable; no root; lockdown; a container's sysfs; claimed by the kernel.
		refusals := []error{unix.ENOENT, unix.EACCES, unix.EPERM, unix.EROFS, unix.EINVAL}
		if slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	return c.mapped[offset:][:length:length], nil
}
