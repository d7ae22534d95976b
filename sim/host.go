package sim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
)

// IOMMUMode says what stands between devices and memory.
type IOMMUMode int

const (
	// IOMMUOn translates and checks every access.
	IOMMUOn IOMMUMode = iota
	// IOMMUOff is a machine without one, where vfio-pci takes no device.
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
}

// Host is a mock machine, and a host.Host. Any goroutine may use it.
type Host struct {
	config Config

	// kernel guards devices, groups and containers. It is taken before a
	// Device's lock, and that before mu.
	kernel  sync.Mutex
	devices []*Device

	containers map[*container]struct{} // those that have a group
	closed     bool

	mu      sync.Mutex
	tree    map[string]entry
	files   map[int]*File
	mmaps   map[*byte]*File
	failure *failure
}

// New returns a machine with vfio-pci loaded and no devices.
func New(config Config) *Host {
	config.AddressBits = cmp.Or(config.AddressBits, 48)
	h := &Host{
		config: config, containers: map[*container]struct{}{},
		tree: map[string]entry{}, files: map[int]*File{}, mmaps: map[*byte]*File{},
	}
	h.boot()
	return h
}

// TB is the part of testing.TB that Start uses.
type TB interface {
	Helper()
	Cleanup(func())
	Error(args ...any)
	Fatal(args ...any)
}

// Start returns a runtime on a new machine that has one device, bound to
// vfio-pci and named in the runtime's Devices. When the test ends both are
// closed, and it fails if anything leaked or a DMA fault was not taken.
func Start(t TB, model Model) (*eal.Runtime, *Device) {
	t.Helper()
	h := New(Config{})
	check := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	t.Cleanup(func() { check(h.Close()) })
	device, err := h.Attach(model, Slot{})
	if err != nil {
		t.Fatal(err)
	}
	rt, err := eal.Init(eal.Config{Host: h, Devices: []string{device.Address()}, Memory: hugepage.Config{Policy: hugepage.Never}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { check(rt.Close()) })
	return rt, device
}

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
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, f := range h.files {
		leaks = append(leaks, "open file "+f.name)
	}
	for _, f := range h.mmaps {
		leaks = append(leaks, "mmap of "+f.name)
	}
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

type failure struct {
	countdown int
	errno     unix.Errno
	call      string // once it has happened
}

// FailCall makes the nth system call from now fail, counting from 1. Close,
// munmap and register accesses neither count nor fail. The function that it
// returns cancels the failure, and names the call that failed or returns "".
func (h *Host) FailCall(n int, errno unix.Errno) (finish func() string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := &failure{countdown: n, errno: errno}
	h.failure = f
	return func() string {
		h.mu.Lock()
		defer h.mu.Unlock()
		f.countdown = 0
		return f.call
	}
}

// enter counts a system call, and fails it if its turn has come.
func (h *Host) enter(call, name string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if f := h.failure; f != nil && f.countdown > 0 {
		if f.countdown--; f.countdown == 0 {
			f.call = call + " " + name
			return f.errno
		}
	}
	return nil
}

// A Factory adds a model to a machine for the --sim option, and returns the name
// by which a driver opens it: usually [Device.Address]. It asks args for its own
// keys and does not call args.Err, since the other keys go to the driver.
type Factory func(h *Host, args *eal.DeviceArgs) (device string, err error)

var factories = struct {
	sync.Mutex
	byName map[string]Factory
}{byName: map[string]Factory{}}

func init() { eal.RegisterSimulator(func() eal.Simulator { return New(Config{}) }) }

// Register gives a model a lower-case name for --sim. Call it from the model
// package's init function; it panics if the name is taken.
func Register(name string, factory Factory) {
	factories.Lock()
	defer factories.Unlock()
	if factories.byName[name] != nil {
		panic(fmt.Sprintf("sim: model %q is registered twice", name))
	}
	factories.byName[name] = factory
}

// Simulate attaches a registered model. It implements eal.Simulator.
func (h *Host) Simulate(args *eal.DeviceArgs) (device string, err error) {
	factories.Lock()
	factory, names := factories.byName[strings.ToLower(args.Name())], slices.Sorted(maps.Keys(factories.byName))
	factories.Unlock()
	if factory == nil {
		return "", fmt.Errorf("no model %.80q among those linked, %v: check the name, or import sim/all", args.Name(), names)
	}
	return factory(h, args)
}
