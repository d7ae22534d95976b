package sim

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/abi/pcireg"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
)

// Slot says how a device is plugged in. The zero value gives it an IOMMU group
// of its own and binds it to vfio-pci.
type Slot struct {
	// Driver names a kernel driver, which then holds the device at first. It may be
	// uio_pci_generic or igb_uio.
	Driver string
	// Interface is the network interface that Driver makes of it, if any.
	Interface string
	// GroupWith is a device whose IOMMU group it shares.
	GroupWith *Device
	// SRIOV makes it a physical function, as far as vfio-pci's VF token goes.
	SRIOV bool
	// VirtualFunctionOf is the device with SRIOV whose VF token it needs, for as
	// long as that one is bound to vfio-pci.
	VirtualFunctionOf *Device
	// Node is its NUMA node.
	Node int

	_ [0]func() // not comparable, so that it can gain a list
}

// Device is a model attached to a Host. Any goroutine may use it, but the
// model's own methods may not.
type Device struct {
	host        *Host
	model       Model
	poller      Poller // nil if the model is not one
	description Description
	slot        Slot
	address     pci.Address
	group       *group
	bars        [pcireg.BARs]doorbells
	wake        chan struct{}

	// Guarded by host.kernel.
	driver, override string
	opens            int
	claimed          bool   // its file "config" is locked
	vfToken          string // of a physical function; nobody knows it until it is set
	stopPolling      func()

	// mu is held during every call of the model. Changing the fields of the first
	// paragraph takes host.kernel too, so either lock is enough to read them.
	mu      sync.Mutex
	removed bool
	bypass  bool // the IOMMU passes its addresses through
	table   table
	vectors []eventfd.FD // -1 where none is connected
	irqKind uint32

	config   *ConfigSpace
	manual   bool
	recent   int // the index in table of the last hit
	physical physicalMemory
	faults   []Fault
}

// doorbells is the memory behind a BAR's mappings.
type doorbells struct {
	file   *os.File
	memory []byte
}

// Attach plugs a model in at the next free address. These are in PCI domain
// 0xf51a, where they cannot be mistaken for a real machine's.
func (h *Host) Attach(model Model, slot Slot) (*Device, error) {
	d := &Device{host: h, model: model, description: model.Describe(), slot: slot, wake: make(chan struct{}, 1)}
	d.poller, _ = model.(Poller)
	var err error
	if d.config, err = NewConfigSpace(d.description); err != nil {
		return nil, err
	}
	if err := d.makeDoorbells(); err != nil {
		return nil, errors.Join(fmt.Errorf("sim: making a BAR: %w", err), d.freeDoorbells())
	}
	d.Do(func() { model.Connect((*bus)(d)) })
	if err := h.plug(d); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func (h *Host) plug(d *Device) error {
	const domain, maxDevices = 0xf51a, 255
	h.kernel.Lock()
	defer h.kernel.Unlock()
	number := len(h.devices) + 1
	switch other := d.slot.GroupWith; {
	case h.closed || number > maxDevices:
		return fmt.Errorf("sim: the host is closed, or has its limit of %d devices", maxDevices)
	case other == nil:
		d.group = &group{host: h, number: number}
	case other.host != h:
		return errors.New("sim: GroupWith is a device of another host")
	default:
		d.group = other.group
	}
	d.address = pci.Address{Domain: domain, Bus: uint8(number)}
	h.devices, d.group.devices = append(h.devices, d), append(d.group.devices, d)
	d.publish()
	driver := vfioPCI
	if d.slot.Driver != "" {
		driver = d.slot.Driver
		h.loadDriver(driver)
	}
	_ = d.bind(driver) // a device that its driver refuses stays unbound
	d.group.publishTable()
	return nil
}

func (d *Device) makeDoorbells() error {
	for i, bar := range d.description.BARs {
		if bar.Size == 0 {
			continue
		}
		fd, err := unix.MemfdCreate("sim-bar", unix.MFD_CLOEXEC)
		if err != nil {
			return err
		}
		b := &d.bars[i]
		b.file = os.NewFile(uintptr(fd), "sim-bar")
		if err := b.file.Truncate(int64(bar.Size)); err != nil {
			return err
		}
		if b.memory, err = unix.Mmap(fd, 0, bar.Size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
			return err
		}
	}
	return nil
}

func (d *Device) freeDoorbells() (err error) {
	for i, b := range d.bars {
		if b.memory != nil {
			err = errors.Join(err, unix.Munmap(b.memory))
		}
		if b.file != nil {
			err = errors.Join(err, b.file.Close())
		}
		d.bars[i] = doorbells{}
	}
	return err
}

// Address returns the device's PCI address, as a driver is given it.
func (d *Device) Address() string { return d.address.String() }

// Host returns the machine that the device is in.
func (d *Device) Host() *Host { return d.host }

// Model returns the model. Touch its state only inside [Device.Do].
func (d *Device) Model() Model { return d.model }

// Do calls f while none of the model's methods runs. f may use the model's Bus.
func (d *Device) Do(f func()) {
	d.locked(f)
	d.nudge()
}

func (d *Device) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// nudge ends the poller's sleep.
func (d *Device) nudge() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// SetManual stops or resumes the polling of the model in the background. While
// it is stopped only Step polls, so a test decides when the device makes
// progress and a benchmark can leave the model's time out.
func (d *Device) SetManual(manual bool) { d.Do(func() { d.manual = manual }) }

// Step polls the model once, and reports whether it did any work.
func (d *Device) Step() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.step()
}

func (d *Device) step() bool { return d.poller != nil && d.mastering() && d.poller.Poll() }

func (d *Device) mastering() bool { return !d.removed && d.config.BusMaster() }

// poll runs while the device is open. After work it spins briefly, and then
// sleeps for longer and longer.
func (d *Device) poll(stop <-chan struct{}) {
	const spin, longestSleep = 100 * time.Microsecond, 2 * time.Millisecond
	timer := time.NewTimer(0)
	defer timer.Stop()
	for lastWork := time.Now(); ; {
		var active bool
		d.locked(func() {
			if active = !d.manual && d.mastering(); active && d.step() {
				lastWork = time.Now()
			}
		})
		var timeout <-chan time.Time
		if idle := time.Since(lastWork); active && idle < spin {
			d.nudge()
			runtime.Gosched()
		} else if active {
			timer.Reset(min(idle/4, longestSleep))
			timeout = timer.C
		}
		select {
		case <-stop:
			return
		case <-d.wake:
		case <-timeout:
		}
	}
}

func (d *Device) startPolling() {
	if d.poller == nil {
		return
	}
	stop := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { d.poll(stop) })
	d.stopPolling = func() {
		close(stop)
		running.Wait()
	}
}

func (d *Device) endPolling() {
	if d.stopPolling != nil {
		d.stopPolling()
		d.stopPolling = nil
	}
}

// Remove pulls the device out without warning. It leaves sysfs, its registers
// and configuration space read as all ones, and its DMA and interrupts end.
// Files stay open and doorbells stay mapped.
func (d *Device) Remove() {
	d.host.kernel.Lock()
	defer d.host.kernel.Unlock()
	if d.removed {
		return
	}
	d.endPolling()
	d.locked(func() { d.removed = true })
	if d.group != nil {
		d.unbind()
		d.host.Delete(d.group.dir() + "/devices/" + d.Address())
		d.host.Delete(d.address.Path())
	}
}

func (d *Device) close() (err error) {
	d.Remove()
	// Not under the lock, as the model may wait for goroutines that call Do.
	if closer, ok := d.model.(io.Closer); ok {
		err = closer.Close()
	}
	d.host.kernel.Lock()
	defer d.host.kernel.Unlock()
	d.locked(func() { err = errors.Join(err, d.freeDoorbells()) })
	return err
}
