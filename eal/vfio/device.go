// Package vfio gives a driver a PCI device that is bound to vfio-pci: its
// configuration space, registers and interrupts, and DMA through the IOMMU.
//
// While a runtime has a device open, every block of its memory is mapped for
// that device at the block's IOVA. The devices of a runtime share one IOMMU
// domain. Unless a method says otherwise, any goroutine may call it.
//
// The whole package is for drivers. One calls [Open], programs the device through
// [Device.BAR], and allows DMA with [Device.SetBusMaster] once its rings are ready.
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
	"github.com/gopmd/gopmd/internal/abi/pcireg"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
)

// ErrClosed is wrapped by the errors of a closed device.
var ErrClosed = errors.New("the device is closed")

// Device is an open PCI function.
type Device struct {
	info      pci.Device
	container *container
	config    pci.Config
	canReset  bool
	forget    func() // undoes Memory.OnClose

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
	d := &Device{info: info, container: eal.Shared[container](rt), mappings: map[*Mapping]struct{}{}}
	if d.file.file, err = d.container.openDevice(rt, info); err != nil {
		return nil, d.named(err)
	}
	d.mu.Lock()
	d.forget = rt.Memory().OnClose(d.abandon)
	err = d.setUp()
	d.mu.Unlock()
	if err != nil {
		return nil, errors.Join(d.named(err), d.Close())
	}
	return d, nil
}

func (d *Device) setUp() error {
	info, err := call(&d.file, abi.DeviceGetInfo, abi.DeviceInfo{})
	if err != nil {
		return fmt.Errorf("asking VFIO about the device: %w", err)
	}
	d.canReset = info.Flags&abi.DeviceCanReset != 0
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
func (d *Device) SetBusMaster(on bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if on {
		return d.named(d.command(pcireg.CommandMaster, 0))
	}
	return d.named(d.command(0, pcireg.CommandMaster))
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
	if !d.canReset {
		return d.named(fmt.Errorf("resetting this function alone: %w", errors.ErrUnsupported))
	}
	if _, err := d.file.Ioctl(abi.DeviceReset, nil); err != nil {
		return d.named(fmt.Errorf("resetting: %w", err))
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
	return d.named(errors.Join(append(errs, d.container.release(d.info))...))
}

// guardedFile lets calls race with Close, and fails those that come too late.
type guardedFile struct {
	mu   sync.RWMutex
	file host.File // nil once closed
}

func (g *guardedFile) use(f func(host.File) (int, error)) (int, error) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.file == nil {
		return 0, ErrClosed
	}
	return f(g.file)
}

func (g *guardedFile) Pread(p []byte, offset int64) (int, error) {
	return g.use(func(f host.File) (int, error) { return f.Pread(p, offset) })
}

func (g *guardedFile) Pwrite(p []byte, offset int64) (int, error) {
	return g.use(func(f host.File) (int, error) { return f.Pwrite(p, offset) })
}

func (g *guardedFile) Ioctl(request uint32, arg []byte) (int, error) {
	return g.use(func(f host.File) (int, error) { return f.Ioctl(request, arg) })
}

func (g *guardedFile) close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	file := g.file
	g.file = nil
	return file.Close()
}
