package rdma

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/device/registry"
)

// Loopback says whether datagrams carry the loopback indicator, which asks the
// device to deliver them to itself and send nothing on the wire.
type Loopback uint8

// By default an address handle follows its device, and a device its driver.
const (
	LoopbackDefault Loopback = iota
	LoopbackOn
	LoopbackOff
)

// Config describes a device. The zero value works.
type Config struct {
	// Addr is the address of the device's network interface to send from. The
	// default is its first IPv4 address, or else an IPv6 one.
	Addr netip.Addr
	// Loopback is the default of the device's address handles.
	Loopback Loopback

	_ [0]func() // not comparable, so that it can gain a list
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

// NewDevice calls open and wraps the backend in a Device. It is how a driver's
// typed constructor ends.
//
// If open fails it must leave nothing behind. Its error gains the device's name.
func NewDevice(rt *eal.Runtime, driver, name string, config Config, open func(Setup) (Backend, error)) (*Device, error) {
	d := &Device{name: name, driver: driver, loopback: config.Loopback, resource: resource{kind: "device"}}
	d.mu.Lock() // the runtime may close d once it is attached
	defer d.mu.Unlock()
	attachment, err := rt.Attach("", d) // a device can be open many times
	if err != nil {
		return nil, d.wrap(err)
	}
	log := rt.Logger("pmd."+strings.Replace(driver, "_", ".", 1)).With().Str("device", name).Logger()
	if d.backend, err = open(Setup{Config: config, Name: name, Log: log}); err != nil {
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
func (d *Device) wrap(err error) error { return registry.Named(d.name, err) }

// Name returns the device's name, such as "rxe0" or "0000:7d:00.0".
func (d *Device) Name() string { return d.name }

// Driver returns its driver's name, such as "rdma_hns".
func (d *Device) Driver() string { return d.driver }

// Capabilities returns what the device can do.
func (d *Device) Capabilities() Capabilities { return d.capabilities }

// Port is the state of a device's link.
type Port struct {
	Up   bool       `json:"up"`
	MTU  int        `json:"mtu"`  // the most payload in a packet: 256, 512, 1024, 2048 or 4096
	Addr netip.Addr `json:"addr"` // that packets are sent from
}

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
