package rdma

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/gopmd/gopmd/eal"
)

// ErrClosed is wrapped by the errors of anything that has been closed.
var ErrClosed = errors.New("already closed")

// Loopback says whether datagrams carry the loopback indicator, which asks the
// device to deliver them to itself and send nothing on the wire.
type Loopback uint8

// By default an address handle follows its device, and a device its driver.
const (
	LoopbackDefault Loopback = iota
	LoopbackOn
	LoopbackOff
)

// Support is how a device offers a feature.
type Support uint8

// The kinds of support.
const (
	Unsupported Support = iota
	Emulated            // by a loop of compare-swaps; see [Atomic]
	Native
)

func (s Support) String() string { return nameOf(s, "unsupported", "emulated", "native") }

// Capabilities is what a device can do.
type Capabilities struct {
	UD       bool // datagram queue pairs and address handles
	Loopback bool // the loopback indicator
	// A driver never reports Emulated: this package adds that.
	Atomics, MaskedAtomics Support

	MaxDepth, MaxCQDepth int
	MaxSGEs, MaxInline   int
	MaxReads             int // reads and atomics in flight on a queue pair
}

// Config describes a device. The zero value works.
type Config struct {
	// Addr is the address of the device's network interface to send from. The
	// default is its first IPv4 address, or else an IPv6 one.
	Addr netip.Addr
	// Loopback is the default of the device's address handles.
	Loopback Loopback
}

// Device is an open RDMA device.
type Device struct {
	name, driver string
	capabilities Capabilities
	loopback     Loopback

	mu sync.Mutex // guards every resource; it is taken before a CQ's lock
	resource
	backend Backend
}

// resource is a node in the tree of what a device holds.
type resource struct {
	parent   *resource
	children []*resource
	release  func() error // nil once closed
}

func (r *resource) adopt(child *resource, release func() error) {
	child.parent, child.release = r, release
	r.children = append(r.children, child)
}

// close stops at a failure, as the device may still be using that memory.
func (r *resource) close() error {
	if r.release == nil {
		return nil
	}
	for len(r.children) > 0 {
		if err := r.children[len(r.children)-1].close(); err != nil {
			return err
		}
	}
	if err := r.release(); err != nil {
		return err
	}
	r.release = nil
	if r.parent != nil {
		r.parent.children = slices.DeleteFunc(r.parent.children, func(c *resource) bool { return c == r })
	}
	return nil
}

// NewDevice calls open and wraps the backend in a Device. It is how a driver's
// typed constructor ends. If open fails it must leave nothing behind.
func NewDevice(rt *eal.Runtime, driver, name string, config Config, open func() (Backend, error)) (*Device, error) {
	d := &Device{name: name, driver: driver, loopback: config.Loopback}
	d.mu.Lock() // the runtime may close d once it is attached
	defer d.mu.Unlock()
	attachment, err := rt.Attach("", d) // a device can be open many times
	if err != nil {
		return nil, d.wrap(err)
	}
	if d.backend, err = open(); err != nil {
		attachment.Detach()
		return nil, d.wrap(err)
	}
	d.release = func() error {
		defer attachment.Detach()
		return d.backend.Close()
	}
	d.capabilities = d.backend.Capabilities()
	c := &d.capabilities
	c.MaxDepth = min(c.MaxDepth, maxDepth)
	if c.Atomics == Native && c.MaskedAtomics != Native {
		c.MaskedAtomics = Emulated
	}
	if c.UD {
		if d.loopback, err = d.chooseLoopback(config.Loopback); err != nil {
			return nil, errors.Join(d.wrap(err), d.close())
		}
	}
	return d, nil
}

func (d *Device) chooseLoopback(l Loopback) (Loopback, error) {
	if l == LoopbackDefault {
		l = d.loopback
	}
	switch {
	case l > LoopbackOff:
		return l, fmt.Errorf("a Loopback of %d: choose LoopbackDefault, LoopbackOn or LoopbackOff", l)
	case l != LoopbackOn:
		return LoopbackOff, nil
	case !d.capabilities.Loopback:
		return l, fmt.Errorf("%w: the device has no loopback indicator; send to its own address instead", errors.ErrUnsupported)
	}
	return l, nil
}

// wrap makes an error start with the device's name.
func (d *Device) wrap(err error) error {
	if err == nil || strings.HasPrefix(err.Error(), d.name+":") {
		return err
	}
	return fmt.Errorf("%s: %w", d.name, err)
}

// control runs f under the device's lock, unless r is closed.
func (d *Device) control(r *resource, f func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.release == nil {
		return d.wrap(ErrClosed)
	}
	return d.wrap(f())
}

// create is control for a function that makes something.
func create[T any](d *Device, parent *resource, f func() (*T, error)) (made *T, err error) {
	err = d.control(parent, func() error {
		made, err = f()
		return err
	})
	return made, err
}

func (d *Device) closeResource(r *resource) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.wrap(r.close())
}

// Name returns the device's name, such as "rxe0" or "0000:7d:00.0".
func (d *Device) Name() string { return d.name }

// Driver returns its driver's name, such as "rdma_hns".
func (d *Device) Driver() string { return d.driver }

// Capabilities returns what the device can do.
func (d *Device) Capabilities() Capabilities { return d.capabilities }

// Port returns the present state of the link.
func (d *Device) Port() (port Port, err error) {
	err = d.control(&d.resource, func() error {
		port, err = d.backend.Port()
		return err
	})
	return port, err
}

// Close closes the device and everything on it. Unfinished requests are dropped.
func (d *Device) Close() error { return d.closeResource(&d.resource) }

func nameOf[T ~uint8](value T, names ...string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return fmt.Sprint("unknown ", uint8(value))
}
