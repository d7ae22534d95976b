package rdma

import (
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/registry"
	"github.com/gopmd/gopmd/internal/usage"
	"github.com/gopmd/gopmd/internal/uverbs"
)

// Backend is a driver's device. Its methods and those of what it makes are called
// one at a time, but for Poll, PostSend and PostRecv: each of those excludes only
// the other calls that concern the same completion queue. Arguments are checked
// and have their defaults, and nothing is closed while something else uses it.
type Backend interface {
	// Capabilities is called once.
	Capabilities() Capabilities
	Port() (Port, error)
	NewPD() (PDBackend, error)
	// NewCQ makes room for at least depth completions, a power of two.
	NewCQ(depth int) (CQBackend, error)
	io.Closer
}

// PDBackend is a driver's protection domain.
type PDBackend interface {
	// Register gets memory that will not move. Requests name it by virtual address.
	Register(memory []byte, access Access) (lkey, rkey uint32, mr io.Closer, err error)
	// NewAH gets LoopbackOn or LoopbackOff. Its result is [AH.Backend].
	NewAH(AHConfig) (io.Closer, error)
	// NewQP makes a queue pair that accepts receives. Each queue must hold its depth,
	// a power of two, of the largest requests that the configuration allows.
	NewQP(config QPConfig, send, recv CQBackend) (QPBackend, error)
	io.Closer
}

// CQBackend is a driver's completion queue.
type CQBackend interface {
	// Poll fills the start of completions and returns how many. For a receive, Op
	// is one of the OpRecv values, whatever the status. For a send, Op is any other,
	// Len does not matter, and ID is how many sends the queue pair was given before
	// that one, modulo SendDepth or a multiple of it.
	Poll(completions []Completion) int
	io.Closer
}

// QPBackend is a driver's queue pair. It is given only valid requests that it has
// room for, and need not remember them.
type QPBackend interface {
	Number() uint32
	// Start makes it ready to send. The two ends have the same MTU. A UD queue pair
	// has no peer.
	Start(local, peer Endpoint) error
	// PostSend gets a masked atomic only if those are [Native], and its masks matter.
	// The old value must be in host order by the time Poll reports an atomic.
	PostSend([]Send) error
	PostRecv([]Recv)
	// Flush enters the error state, in which every unfinished request completes.
	// Nothing is posted afterwards.
	Flush() error
	io.Closer
}

// Port is the state of a device's link.
type Port struct {
	Up   bool
	MTU  int        // the most payload in a packet: 256, 512, 1024, 2048 or 4096
	Addr netip.Addr // that packets are sent from
}

// Driver opens devices by name or by PCI address.
type Driver struct {
	// Name is "rdma_" and a word, such as "rdma_hns".
	Name string
	// PCI lists the devices that it drives, if any. For those, the name in args
	// is the full address. The class key has been read.
	PCI []pci.ID
	// Open reads args, checks args.Err, and calls [NewDevice].
	Open func(rt *eal.Runtime, args *eal.DeviceArgs, config Config) (*Device, error)
}

const (
	prefix = "rdma_"
	// softDriver gets the kernel's devices that are on no PCI function.
	softDriver = prefix + "rxe"
)

var drivers = registry.Registry[Driver]{Class: "rdma", Prefixes: []string{prefix}}

// Register makes a driver known to Open. Call it from the driver package's init
// function; it panics if the driver is incomplete or its name or an id is taken.
func Register(d Driver) {
	if d.Open == nil {
		panic(fmt.Sprintf("rdma: driver %q is incomplete", d.Name))
	}
	drivers.Register(d.Name, d.PCI, d)
}

// Drivers returns the names of the linked drivers, sorted.
func Drivers() []string { return drivers.Names() }

// Devices returns those of the runtime's devices that are RDMA devices: the ones
// with class=rdma, or with a name that starts with rdma_.
func Devices(rt *eal.Runtime) []string { return drivers.Devices(rt) }

// Open opens a device by its PCI address, its name in the kernel, such as "hns_0"
// or "rxe0", or that of its network interface. Settings may follow, as in
// "7d:00.0,class=rdma". Closing the runtime closes it.
func Open(rt *eal.Runtime, device string, config Config) (*Device, error) {
	driver, args, err := find(rt, device)
	if err != nil {
		return nil, err
	}
	return driver.Open(rt, args, config)
}

func find(rt *eal.Runtime, device string) (Driver, *eal.DeviceArgs, error) {
	name, settings, _ := strings.Cut(device, ",")
	if strings.Contains(name, ":") {
		return drivers.Find(rt, device)
	}
	name = strings.TrimSpace(name)
	known, err := uverbs.Find(rt.Config().Host, strings.TrimPrefix(name, prefix))
	switch {
	case err != nil:
		if driver, args, unknown := drivers.Find(rt, device); unknown == nil {
			return driver, args, nil // a driver may need no kernel device
		}
		return Driver{}, nil, usage.Mark(err)
	case known.PCI != "":
		return drivers.Find(rt, known.PCI+","+settings)
	}
	driver, _, err := drivers.Find(rt, softDriver+","+settings)
	if err != nil {
		return driver, nil, err
	}
	args, err := eal.ParseDeviceArgs(known.Name + "," + settings)
	if err == nil {
		args.Strings("class") // checked above
	}
	return driver, args, err
}
