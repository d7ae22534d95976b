package mlx5

import (
	"io"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// backends has the way to open a function, by the kernel driver that holds it.
// An opener that fails leaves nothing open.
var backends = map[string]func(*function) (backend, error){
	"mlx5_core": openUverbs,
	"vfio-pci":  openVFIO,
}

// backend is a way to reach firmware, shaped like the kernel's DevX interface.
// Any goroutine may call any method. When firmware refuses a command, the error
// is that of commandError.
type backend interface {
	// exec runs a command that involves no object.
	exec(in, out []byte) error
	// create runs a command that makes an object.
	create(in, out []byte) (Object, error)
	allocPD() (Resource, error)
	// registerUmem pins memory for objects to name by number.
	registerUmem(memory []byte, access Access) (Resource, error)
	// registerMR pins memory under a key, which is the Number, and for which its
	// first byte is at addr. pd came from allocPD.
	registerMR(pd Resource, memory []byte, addr uint64, access Access, use KeyUse) (Resource, error)
	// allocUAR also returns the page's prm.UARSize bytes, as big-endian registers.
	allocUAR() (Resource, barrier.Region, error)
	// eqn returns the event queue for completion queues.
	eqn() (uint32, error)
	// subscribe signals fd at each such event of an object from create, or of the
	// function if object is nil. The caller keeps fd open until it closes the result.
	subscribe(object Object, event prm.EventType, fd eventfd.FD) (io.Closer, error)
	// addRootRule gets a rule that has been checked.
	addRootRule(rule Rule) (io.Closer, error)
	port() Port
	// subscribePort is subscribe for changes of the port.
	subscribePort(fd eventfd.FD) (io.Closer, error)
	// clockPage returns a reader of the registers in prm.ClockPage, good until close.
	clockPage() (func(offset int) uint32, error)
	// firmwareVersion is as in "22.39.1002".
	firmwareVersion() string
	// failure is nil until the function has stopped for good. It must be cheap.
	failure() error
	// close ends all DMA, even if it reports an error.
	close() error
}

// doorbellMapper is a backend that can give out virtio doorbells.
type doorbellMapper interface {
	// allocVAR returns registers in the host's byte order, and the doorbell's offset in them.
	allocVAR() (_ Resource, _ barrier.Region, at int, _ error)
}

// nullKeyHolder is a backend that may not ask firmware for its special keys.
type nullKeyHolder interface {
	nullKey() (uint32, error)
}

// Resource is something that firmware knows by number.
type Resource interface {
	Number() uint32
	// Close destroys it. After a success, another call does nothing.
	Close() error
}

// Object is a resource made by a firmware command.
type Object interface {
	Resource
	// Query and Modify run a whole command, which must name the object.
	Query(in, out []byte) error
	Modify(in, out []byte) error
}

// Access is what a key allows besides local reads.
type Access uint8

// The kinds of access.
const (
	LocalWrite Access = 1 << iota
	RemoteWrite
	RemoteRead
	RemoteAtomic
)

func (a Access) writes() bool { return a&^RemoteRead != 0 }

// Port controls the function's Ethernet port. An MTU leaves out the Ethernet
// header, a VLAN tag and the FCS.
type Port interface {
	MAC() (packet.MAC, error)
	MTU() (current, largest int, err error)
	SetMTU(mtu int) error
	Link() (Link, error)
	// SetUp asks for the link to be up or down.
	SetUp(up bool) error
	// SetFilter says which frames the adapter's switch passes to this function.
	// They reach a queue only through a Rule.
	SetFilter(Filter) error
}

// Link is the state of a port's link.
type Link struct {
	Up   bool
	Mbps int // 0 if unknown
}

// Filter selects frames by destination. Broadcasts always pass.
type Filter struct {
	Promiscuous, AllMulticast bool
	Unicast, Multicast        []packet.MAC
}
