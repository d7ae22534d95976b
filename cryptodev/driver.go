package cryptodev

import (
	"fmt"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/device/registry"
)

// Backend is the control side of a driver. The Device calls its methods, and
// Cipher.Close, one at a time, while its queues may be running.
//
// This interface and [QueueBackend] never gain methods: what is added later is an
// optional interface.
type Backend interface {
	// Capabilities is called once.
	Capabilities() Capabilities
	// Queue is called once for each queue pair, when the device opens.
	Queue(index int) QueueBackend
	// NewCipher gets a configuration that is within the capabilities. It must
	// not keep the key's slice.
	NewCipher(SessionConfig) (Cipher, error)
	// Stop ends DMA. A queue may still be inside its last call, so whatever
	// those use must stay valid.
	Stop() error
	// Close follows Stop, once no queue pair is leased and every Cipher is closed.
	Close() error
}

// Cipher is a driver's state for a session; see [Session.Cipher].
type Cipher interface {
	// Close wipes the key. No operation that uses it is in flight.
	Close() error
}

// QueueBackend is a driver's queue pair. One goroutine at a time calls it, and it is
// never given more operations at once than the depth.
type QueueBackend interface {
	// Submit starts those of ops that are Pending, which have been checked
	// against their session, their buffers and the capabilities. The driver
	// finishes an operation, now or in Poll, by setting its Status.
	Submit(ops []*Op)
	// Poll finishes the operations that the device has done, without waiting.
	Poll()
	// Abort makes the device let go of unfinished operations, and forgets them.
	// It may come after Stop.
	Abort()
}

// Setup is what a driver needs to open a device.
type Setup struct {
	Config                // checked, with its defaults filled in
	Name   string         // of the device
	Log    zerolog.Logger // labelled with the driver and the device
}

// Driver opens devices by name or by PCI address.
type Driver struct {
	// Name, such as "crypto_soft", is how its devices' names start.
	Name string
	// PCI lists the devices that it drives, if any. For those, the name in args
	// is the full address, and the class key has been read.
	PCI []pci.ID
	// Open reads args, checks args.Err, and calls [NewDevice].
	Open func(rt *eal.Runtime, args *eal.DeviceArgs, config Config) (*Device, error)
}

var drivers = registry.Registry[Driver]{Class: "crypto", Prefixes: []string{"crypto_"}}

// Register makes a driver known to Open. Call it from the driver package's init
// function; it panics if the driver is incomplete or its name or an id is taken.
func Register(d Driver) {
	if d.Open == nil {
		panic(fmt.Sprintf("cryptodev: driver %q is incomplete", d.Name))
	}
	drivers.Register(d.Name, d.PCI, d)
}

// Drivers returns the names of the linked drivers, sorted.
func Drivers() []string { return drivers.Names() }

// Open opens a device given as DPDK's --vdev or -a takes it, such as
// "crypto_soft0" or "03:00.0,class=crypto". Closing the runtime closes it.
func Open(rt *eal.Runtime, device string, config Config) (*Device, error) {
	driver, args, err := drivers.Find(rt, device)
	if err != nil {
		return nil, err
	}
	return driver.Open(rt, args, config)
}

// Devices returns those of the runtime's devices that are crypto devices: the
// ones with a name that starts with crypto_, or with class=crypto.
func Devices(rt *eal.Runtime) []string { return drivers.Devices(rt) }
