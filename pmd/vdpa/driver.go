package vdpa

import (
	"fmt"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/device/registry"
)

// Backend is a driver's side of a [Device]: hardware that walks split virtio-net
// rings. One method is called at a time.
//
// A Backend may also be a [DirtyLogger], a [RingCounter] or a [HostNotifier].
type Backend interface {
	// Capabilities is called once.
	Capabilities() Capabilities
	// SetMemory replaces the guest's memory, while no ring runs. The regions are in
	// order and do not overlap. They stay mapped until the next call, which may give
	// none. After an error there is no memory.
	SetMemory([]Region) error
	// Start has the hardware serve a ring. An error leaves nothing behind.
	Start(Ring) error
	// Stop returns the ring's used index once the hardware has let go of it.
	Stop(index int) (used uint16, err error)
	// Close is called with no ring running, and neither memory nor a log.
	Close() error
}

// DirtyLogger is a Backend whose guests can migrate, as it marks what it writes.
type DirtyLogger interface {
	// SetLog is SetMemory for the dirty log, which has a bit for each 4096 bytes of
	// guest addresses. A log may be added while rings that do not use it run.
	SetLog(log []byte) error
}

// RingCounter is a Backend that has counters.
type RingCounter interface {
	// RingStats returns a ring's totals since the Backend was opened.
	RingStats(index int) (RingStats, error)
}

// HostNotifier is a Backend whose doorbell a guest may ring by itself. Kicks must
// still be passed on, for a front end that does not map it.
type HostNotifier interface {
	// Doorbell is called once. It returns a page of a file that stays open until Close,
	// to whose start the guest writes a ring's index, or a negative fd for none.
	Doorbell() (fd int, offset uint64)
}

// Region is a piece of the guest's memory. The front end can take Bytes away, so
// only hardware should touch them.
type Region struct {
	GuestAddr uint64
	Bytes     []byte
}

// Ring is a split virtqueue. The guest receives on even ones and sends on odd ones.
type Ring struct {
	Index, Size int
	Features    uint64 // as negotiated
	MTU         int    // that the guest was told, or 0
	// Desc, Available and Used are guest addresses.
	Desc, Available, Used uint64
	// Base is where both indices start.
	Base uint16
	// Kick and Call are non-blocking eventfds that stay open until Stop, or -1 if
	// the other side is to poll.
	Kick, Call int
	// Log asks that writes to buffers be marked in the log. The Device marks the
	// used ring itself.
	Log bool
	// Fail reports that the ring has broken. Any goroutine may call it.
	Fail func(cause error)
}

// Setup is what a driver needs to open a device.
type Setup struct {
	Config                // as given; the Device checks Queues against the capabilities
	Name   string         // of the device
	Log    zerolog.Logger // labelled with the driver and the device
}

// Driver opens devices by name or by PCI address.
type Driver struct {
	// Name, such as "vdpa_mlx5", is how its devices' names start.
	Name string
	// PCI lists the devices that it drives, if any. For those, the name in args
	// is the full address, and the class key has been read.
	PCI []pci.ID
	// Open reads args, checks args.Err, and calls [NewDevice].
	Open func(rt *eal.Runtime, args *eal.DeviceArgs, config Config) (*Device, error)
}

var drivers = registry.Registry[Driver]{Class: "vdpa", Prefixes: []string{"vdpa_"}}

// Register makes a driver known to Open. Call it from the driver package's init
// function; it panics if the driver is incomplete or its name or an id is taken.
func Register(d Driver) {
	if d.Open == nil {
		panic(fmt.Sprintf("vdpa: driver %q is incomplete", d.Name))
	}
	drivers.Register(d.Name, d.PCI, d)
}

// Drivers returns the names of the linked drivers, sorted.
func Drivers() []string { return drivers.Names() }

// Open starts serving with a device given as DPDK's -a takes it, such as
// "03:00.2,class=vdpa". Closing the runtime closes it.
func Open(rt *eal.Runtime, device string, config Config) (*Device, error) {
	driver, args, err := drivers.Find(rt, device)
	if err != nil {
		return nil, err
	}
	return driver.Open(rt, args, config)
}

// Devices returns those of the runtime's devices that are vDPA devices: the ones
// with class=vdpa, or with a name that starts with vdpa_.
func Devices(rt *eal.Runtime) []string { return drivers.Devices(rt) }
