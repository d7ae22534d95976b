package vdpa

import (
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/registry"
)

// Backend is a driver's side of a [Device]: hardware that walks split virtio-net
// rings. One method is called at a time.
type Backend interface {
	// Features returns the virtio and vhost feature bits to offer. VHOST_F_LOG_ALL
	// among them promises that queues mark the log.
	Features() uint64
	// MaxQueues returns how many pairs of rings can run.
	MaxQueues() int
	// SetMemory replaces the guest's memory, while no ring runs. The regions are in
	// order and do not overlap. They stay mapped until the next call, which may give
	// none. After an error there is no memory.
	SetMemory([]Region) error
	// SetLog is SetMemory for the dirty log, which has a bit for each 4096 bytes of
	// guest addresses. A log may be added while rings that do not use it run.
	SetLog(log []byte) error
	// Start has the hardware serve a ring. An error leaves nothing behind.
	Start(Ring) error
	// Stop returns the ring's used index once the hardware has let go of it.
	Stop(index int) (used uint16, err error)
	// Counters returns a ring's totals since the Backend was opened.
	Counters(index int) (Counters, error)
	// Close is called with no ring running, and neither memory nor a log.
	Close() error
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

// Counters are what hardware counts for one ring.
type Counters struct {
	// Received buffers were taken from the guest, and Completed ones given back.
	Received, Completed uint64
	// The errors, by cause.
	BadDescriptors, LongChains, InvalidBuffers, CompletionErrors uint64
}

// Driver opens one kind of device.
type Driver struct {
	Name string // such as "vdpa_mlx5"
	PCI  []pci.ID
	// Open reads its keys from args, and checks args.Err.
	Open func(rt *eal.Runtime, args *eal.DeviceArgs) (Backend, error)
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
