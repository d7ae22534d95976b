package sim

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/abi/pcireg"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/sim/simfs"
)

// This file is the uio drivers, and the files of sysfs that their users need. Unlike
// VFIO, none of them resets a device unasked, or keeps a second user out.

func (d *Device) publishResources() {
	h, dir := d.host, d.address.Path()
	var lines strings.Builder
	for i, bar := range d.description.BARs {
		if bar.Size == 0 {
			fmt.Fprintf(&lines, "%#016x %#016[1]x %#016[1]x\n", 0)
			continue
		}
		start := uint64(d.address.Bus)<<44 | uint64(i)<<regionShift
		fmt.Fprintf(&lines, "%#016x %#016x %#016x\n", start, start+uint64(bar.Size)-1, pcireg.ResourceMemory)
		open := func() (simfs.Ops, error) { return d.resourceFile(i), nil }
		if h.fs.SetNode(fmt.Sprint(dir, "/resource", i), open); bar.Prefetchable {
			h.fs.SetNode(fmt.Sprint(dir, "/resource", i, "_wc"), open)
		}
	}
	h.SetFile(dir+"/resource", lines.String())
	h.fs.SetNode(dir+"/config", d.openConfig)
	if !d.description.NoReset {
		h.setAttribute(dir+"/reset", nil, func(string) error {
			d.locked(d.reset)
			return nil
		})
	}
}

// regionFile reads and writes one region.
func (d *Device) regionFile(region int) simfs.Ops {
	base := int64(region) << regionShift
	return simfs.Ops{
		Pread:  func(p []byte, at int64) (int, error) { return d.access(p, base+at, Read) },
		Pwrite: func(p []byte, at int64) (int, error) { return d.access(p, base+at, Write) },
	}
}

func (d *Device) resourceFile(bar int) simfs.Ops {
	ops := d.regionFile(bar)
	ops.IsRegister = func(int64) bool { return true }
	ops.Mmap = func(at int64, length int) (int, int64, error) {
		d.mu.Lock()
		defer d.mu.Unlock()
		switch {
		case d.host.config.Lockdown:
			return 0, 0, unix.EPERM
		case d.bars[bar].file == nil || at+int64(length) > int64(len(d.bars[bar].memory)):
			return 0, 0, unix.EINVAL
		}
		return int(d.bars[bar].file.Fd()), at, nil
	}
	return ops
}

func (d *Device) openConfig() (simfs.Ops, error) {
	ops, locked := d.regionFile(abi.ConfigRegion), false
	read := ops.Pread
	ops.Pread = func(p []byte, at int64) (int, error) {
		if at >= pcireg.ConfigSize {
			return 0, nil
		}
		return read(p[:min(int64(len(p)), pcireg.ConfigSize-at)], at)
	}
	if d.host.config.Lockdown {
		ops.Pwrite = func([]byte, int64) (int, error) { return 0, unix.EPERM }
	}
	ops.Lock = func() (err error) {
		d.host.lockedKernel(func() {
			if d.claimed && !locked {
				err = unix.EWOULDBLOCK
			} else {
				d.claimed, locked = true, true
			}
		})
		return err
	}
	ops.Release = func() { d.host.lockedKernel(func() { d.claimed = d.claimed && !locked }) }
	return ops, nil
}

// The rest runs under Host.kernel.

func (d *Device) uioName() string { return fmt.Sprint("uio", d.address.Bus-1) }

func (d *Device) bindUIO(driver string) {
	h := d.host
	d.locked(func() { d.bypass = h.config.Passthrough })
	d.setCommand(pcireg.CommandMemory, true)
	d.setCommand(pcireg.CommandMaster, driver == pci.IGBUIO)
	h.fs.SetDir(d.address.Path() + "/uio/" + d.uioName())
	h.fs.SetNode("/dev/"+d.uioName(), func() (simfs.Ops, error) {
		h.lockedKernel(func() { d.useUIO(driver, 1) })
		return simfs.Ops{Release: func() { h.lockedKernel(func() { d.useUIO(driver, -1) }) }}, nil
	})
}

func (d *Device) unbindUIO() {
	d.locked(func() { d.bypass = false })
	d.setCommand(pcireg.CommandMaster, false)
	d.host.Delete(d.address.Path() + "/uio")
	d.host.Delete("/dev/" + d.uioName())
}

// useUIO is an open or a release of the node. uio_pci_generic ends DMA at every
// release. igb_uio starts it at the first open, and ends it at the last release.
func (d *Device) useUIO(driver string, change int) {
	d.opens += change
	first, last := change > 0 && d.opens == 1, d.opens == 0
	switch interrupts := d.address.Path() + "/msi_irqs"; {
	case driver == pci.UIOGeneric:
		if d.host.countUIOUsers(change); change < 0 {
			d.setCommand(pcireg.CommandMaster, false)
		}
	case first:
		d.host.SetFile(interrupts+"/24", "msix\n")
		d.setCommand(pcireg.CommandMaster, true)
		d.Step() // a device with work left over does not wait
	case last:
		d.host.Delete(interrupts)
		d.setCommand(pcireg.CommandMaster, false)
	}
	if first {
		d.startPolling()
	} else if last {
		d.endPolling()
	}
}

func (h *Host) countUIOUsers(change int) {
	h.uioUsers += change
	h.SetFile("/sys/module/"+pci.UIOGeneric+"/refcnt", fmt.Sprintln(h.uioUsers))
}

// setCommand changes a bit in the low byte of the command register.
func (d *Device) setCommand(bit byte, on bool) {
	d.locked(func() {
		if d.config.bytes[pcireg.Command] &^= bit; on {
			d.config.bytes[pcireg.Command] |= bit
		}
	})
}
