package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/gopmd/gopmd/internal/sim/simfs"
)

// IOMMUMode says what stands between devices and memory.
type IOMMUMode int

// The modes.
const (
	// IOMMUOn translates and checks every access.
	IOMMUOn IOMMUMode = iota
	// IOMMUOff is a machine without one, where vfio-pci takes no device. The uio
	// drivers do, with the physical addresses that NoIOMMU describes.
	IOMMUOff
	// NoIOMMU is IOMMUOff with VFIO's no-IOMMU mode enabled. Models then use this
	// process's physical addresses, which takes hugepages and CAP_SYS_ADMIN.
	NoIOMMU
)

// Config describes a mock machine. The zero value is a well set-up one.
type Config struct {
	IOMMU IOMMUMode
	// AddressBits is the width of the IOMMU's addresses. Zero means 48.
	AddressBits int
	// LockedMemory limits the bytes that a container maps. Zero is no limit.
	LockedMemory int64
	// NoInterruptRemapping makes VFIO refuse the IOMMU as unsafe.
	NoInterruptRemapping bool
	// Passthrough is iommu=pt: the IOMMU leaves alone the devices that VFIO does not
	// have, so that those on uio drivers work.
	Passthrough bool
	// IOMMUFD gives each device on vfio-pci a node of its own, and NoGroupNodes
	// leaves that as the only way to open it.
	IOMMUFD, NoGroupNodes bool
	// Lockdown forbids writing configuration space and mapping BARs through sysfs.
	Lockdown bool

	_ [0]func() // not comparable, so that it can gain a list
}

// Host is a mock machine, and a host.Host. Any goroutine may use it.
type Host struct {
	config Config
	fs     *simfs.FS

	// kernel guards devices, groups and containers. It is taken before a
	// Device's lock, and that before the file system's.
	kernel  sync.Mutex
	devices []*Device

	containers map[*container]struct{} // those that have a group
	uioUsers   int                     // the open nodes of uio_pci_generic
	closed     bool
}

// New returns a machine with vfio-pci and the uio drivers loaded and no devices.
func New(config Config) *Host {
	config.AddressBits = cmp.Or(config.AddressBits, 48)
	h := &Host{config: config, containers: map[*container]struct{}{}}
	h.fs = simfs.New()
	h.boot()
	return h
}

// FS returns the machine's file system, to which this module's models of other
// kernel interfaces add their device nodes.
func (h *Host) FS() *simfs.FS { return h.fs }

// Devices returns the attached devices in order, removed ones included.
func (h *Host) Devices() []*Device {
	h.kernel.Lock()
	defer h.kernel.Unlock()
	return slices.Clone(h.devices)
}

// Leaks lists what programs hold of the machine: open files, mapped files, DMA
// mappings and enabled interrupts.
func (h *Host) Leaks() []string {
	var leaks []string
	h.kernel.Lock()
	for c := range h.containers {
		for _, m := range c.table {
			leaks = append(leaks, fmt.Sprintf("DMA mapping of %d bytes at %#x", m.size, m.iova))
		}
	}
	for _, d := range h.devices {
		if len(d.vectors) > 0 {
			leaks = append(leaks, "interrupts of "+d.Address())
		}
	}
	h.kernel.Unlock()
	leaks = append(leaks, h.fs.Leaks()...)
	slices.Sort(leaks)
	return leaks
}

// Close stops and closes the models. Its error reports [Host.Leaks], and DMA
// faults that [Device.TakeFaults] has not taken. A second call does nothing.
func (h *Host) Close() error {
	h.kernel.Lock()
	again := h.closed
	h.closed = true
	h.kernel.Unlock()
	if again {
		return nil
	}
	var errs []error
	if leaks := h.Leaks(); leaks != nil {
		errs = append(errs, fmt.Errorf("sim: leaked: %s", strings.Join(leaks, "; ")))
	}
	for _, d := range h.Devices() {
		errs = append(errs, d.close())
		if faults := d.TakeFaults(); faults != nil {
			errs = append(errs, fmt.Errorf("sim: %s: the first of its DMA faults: %w", d.Address(), faults[0]))
		}
	}
	return errors.Join(errs...)
}
