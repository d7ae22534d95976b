// Package vfio gives a driver a PCI device: its configuration space, registers,
// interrupts and DMA. The device is bound to vfio-pci or, on a machine without an
// IOMMU, to uio_pci_generic or igb_uio. A driver need not know which, provided that
// it can do without interrupts.
//
// While a runtime has a device open, every block of its memory is mapped for
// that device at the block's IOVA. Unless a method says otherwise, any goroutine may call it.
//
// The whole package is for drivers. One calls [Open], resets and programs the device
// through [Device.BAR], and only then allows DMA with [Device.SetBusMaster].
package vfio

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/uio"
	"github.com/gopmd/gopmd/internal/abi/pcireg"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
)

// ErrClosed is wrapped by the errors of a closed device.
var ErrClosed = errors.New("the device is closed")

// Device is an open PCI function.
type Device struct {
	info     pci.Device
	host     host.Host
	uio      *uio.Function // nil on VFIO
	domain   *domain       // nil without an IOMMU
	release  func() error  // of the container or iommufd
	config   pci.Config
	canReset bool
	forget   func() // undoes Memory.OnClose

	file guardedFile

	mu         sync.Mutex
	closed     bool
	bars       [pcireg.BARs]*BAR
	kind       InterruptKind
	interrupts []*Interrupt
	mappings   map[*Mapping]struct{}
}

// Open opens the device at a PCI address, with bus mastering off. The caller
// must close it before the runtime; if it does not, closing the runtime stops
// the device's DMA and returns an error.
func Open(rt *eal.Runtime, address string) (*Device, error) {
	if !barrier.HasDMA || !barrier.HasMMIO {
		return nil, fmt.Errorf("vfio: driving a device on %s: %w; use a driver that goes through the kernel, such as net_af_xdp", runtime.GOARCH, errors.ErrUnsupported)
	}
	info, err := rt.LookupPCI(address)
	if err != nil {
		return nil, err
	}
	d := &Device{info: info, host: rt.Config().Host, mappings: map[*Mapping]struct{}{}}
	if err := d.reach(rt); err != nil {
		return nil, d.named(err)
	}
	d.mu.Lock()
	d.forget = rt.Memory().OnClose(d.abandon)
	err = d.setUp()
	d.mu.Unlock()
	if err != nil {
		return nil, errors.Join(d.named(err), d.Close())
	}
	if d.domain == nil {
		d.warnUnconfined(rt)
	}
	return d, nil
}

func (d *Device) setUp() error {
	if d.uio == nil {
		info, err := call(&d.file, abi.DeviceGetInfo, abi.DeviceInfo{})
		if err != nil {
			return fmt.Errorf("asking VFIO about the device: %w", err)
		}
		d.canReset = info.Flags&abi.DeviceCanReset != 0
	}
	region, _, err := d.region(abi.ConfigRegion)
	if err != nil {
		return err
	}
	d.config = pci.NewConfig(&d.file, int64(region.Offset), int(region.Size))
	return d.command(pcireg.CommandMemory, pcireg.CommandMaster)
}

func (d *Device) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%v: %w", d.info.Address, err)
}

// Info returns what sysfs said of the device when it was opened.
func (d *Device) Info() pci.Device { return d.info }

// Config returns the configuration space.
func (d *Device) Config() pci.Config { return d.config }

// SetBusMaster allows or stops DMA, and with it MSI and MSI-X.
//
// Before allowing it, reset the device through its own registers. Not every function
// can be reset by the kernel, so it may still have the rings of a process that was
// killed, and without an IOMMU it would write to them.
func (d *Device) SetBusMaster(on bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !on {
		return d.named(d.command(0, pcireg.CommandMaster))
	}
	if d.uio != nil {
		if err := d.file.do(d.uio.AllowDMA); err != nil {
			return d.named(err)
		}
	}
	return d.named(d.command(pcireg.CommandMaster, 0))
}

// command changes the command register. It ends with a read, whose answer
// cannot overtake the writes that the device has already sent.
func (d *Device) command(set, unset uint16) error {
	value, err := d.config.Read16(pcireg.Command)
	if err == nil {
		err = d.config.Write16(pcireg.Command, value&^unset|set)
	}
	if err == nil {
		value, err = d.config.Read16(pcireg.Command)
	}
	if err == nil && value == 0xffff {
		return pci.ErrRemoved
	}
	return err
}

// Reset resets the function; the kernel restores its configuration space. If
// the device has no reset of its own, the error matches errors.ErrUnsupported.
func (d *Device) Reset() error {
	err := errors.ErrUnsupported
	if d.uio != nil {
		err = d.file.do(func() error { return pci.Reset(d.host, d.info.Address) })
	} else if d.canReset {
		_, err = d.file.Ioctl(abi.DeviceReset, nil)
	}
	if err != nil {
		return d.named(fmt.Errorf("resetting this function alone: %w", err))
	}
	return nil
}

// abandon runs if the runtime closes first. The registers stay mapped, as a
// worker may still be using them.
func (d *Device) abandon() error {
	return errors.Join(d.SetBusMaster(false), d.named(errors.New("the device is still open: close it before the runtime")))
}

// Close stops DMA, and then releases interrupts, mappings and the device. After
// it the driver may free what the device was using, and must not touch a Region
// from [BAR.Map]. A second call does nothing.
func (d *Device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	d.forget()
	var errs []error
	if d.config != (pci.Config{}) {
		if err := d.command(0, pcireg.CommandMaster); !errors.Is(err, pci.ErrRemoved) {
			errs = append(errs, err)
		}
	}
	// The kernel turns bus mastering and interrupts off with the last reference
	// to the file, so DMA has ended below even if the write above failed.
	for _, bar := range d.bars {
		if bar != nil {
			errs = append(errs, bar.unmap())
		}
	}
	errs = append(errs, d.file.close())
	d.closeInterrupts()
	for m := range d.mappings {
		errs = append(errs, m.unmap())
	}
	return d.named(errors.Join(append(errs, d.release())...))
}
