// Package accel is the life cycle that the accelerator classes, cryptodev and
// regexdev, have in common: a device attached to the runtime, queues that are
// leased, operations that come back in order, closing under a running burst,
// and counters.
package accel

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"sync"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/device/lease"
	"github.com/gopmd/gopmd/internal/device/registry"
)

// ErrClosed is wrapped by the errors of a closed device.
var ErrClosed = errors.New("the device is closed")

const (
	maxQueues    = 1024
	defaultDepth = 256
	maxDepth     = 1 << 15
)

// Driver is the part of a driver that closing needs.
type Driver interface {
	// Stop ends DMA. A queue may still be inside its last burst.
	Stop() error
	// Close follows Stop, once no queue is leased.
	Close() error
}

// Setup describes a device to open.
type Setup struct {
	Class  Class
	Driver string // such as "crypto_soft"
	Name   string // made from Driver if empty
	Queues int    // 1 by default
	Depth  int    // operations in flight on each queue; rounded up to a power of two
	Log    zerolog.Logger
}

// Device holds the state of one device whose operations are of type Op. It is
// safe for concurrent use.
type Device[Op any] struct {
	name   string
	log    zerolog.Logger
	queues []*Queue[Op]

	mu     sync.Mutex
	driver Driver
	life   lease.Life
	unlist func() // nil until it is open
}

// Open attaches d to the runtime and calls open with the defaults and the log
// filled in. If open fails it must leave nothing behind.
func (d *Device[Op]) Open(rt *eal.Runtime, s Setup, open func(Setup) (Driver, error)) error {
	d.name = s.Name
	if err := d.open(rt, s, open); err != nil {
		return errors.Join(registry.Named(cmp.Or(d.name, s.Driver), err), d.Close())
	}
	return nil
}

// open holds the lock throughout, as the runtime may close d once it is attached.
func (d *Device[Op]) open(rt *eal.Runtime, s Setup, open func(Setup) (Driver, error)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	s.Queues, s.Depth = cmp.Or(s.Queues, 1), cmp.Or(s.Depth, defaultDepth)
	if s.Queues < 1 || s.Queues > maxQueues {
		return fmt.Errorf("%d queues: choose 1 to %d", s.Queues, maxQueues)
	}
	if s.Depth < 1 || s.Depth > maxDepth {
		return fmt.Errorf("a depth of %d: choose 1 to %d", s.Depth, maxDepth)
	}
	s.Depth = 1 << bits.Len(uint(s.Depth-1))
	if err := d.attach(rt, s.Driver); err != nil {
		return err
	}
	d.log = rt.Logger(lease.Component(s.Driver)).With().Str("device", d.name).Logger()
	s.Name, s.Log = d.name, d.log
	driver, err := open(s)
	if err != nil {
		return err
	}
	d.driver = driver
	d.life.Opened(driver.Close)
	for range s.Queues {
		d.queues = append(d.queues, &Queue[Op]{ring: make([]*Op, s.Depth)})
	}
	d.unlist = d.list(rt, s)
	return nil
}

func (d *Device[Op]) attach(rt *eal.Runtime, driver string) (err error) {
	if d.name != "" {
		// One PCI function may serve several classes at once, each under its own claim.
		claim := d.name
		if class, _, _ := strings.Cut(driver, "_"); strings.Contains(claim, ":") {
			claim += " (" + class + ")"
		}
		return d.life.Attach(rt, claim, d)
	}
	d.name, err = d.life.AttachNumbered(rt, driver, 0, d)
	return err
}

// Name returns the device's name.
func (d *Device[Op]) Name() string { return d.name }

// Queues returns every queue, leased or not. The caller must not change the slice.
func (d *Device[Op]) Queues() []*Queue[Op] { return d.queues }

// Control calls f, unless the device is closed, while no other control call,
// Stop or Close runs. The error gains the device's name.
func (d *Device[Op]) Control(f func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Closed() {
		return d.named(ErrClosed)
	}
	return d.named(f())
}

// Tidy is Control for work that nobody waits for. It calls f even if the device
// is closed, and logs its error under what.
func (d *Device[Op]) Tidy(what string, f func() error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := f(); err != nil {
		d.log.Error().Err(err).Msg(what)
	}
}

func (d *Device[Op]) named(err error) error { return registry.Named(d.name, err) }

// Close stops the device. What leased queues need is freed when the last of
// them is released.
func (d *Device[Op]) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unlist != nil {
		d.unlist()
	}
	return d.named(d.life.Close(func() error {
		d.setState(stopping)
		defer d.setState(stopped)
		return d.driver.Stop()
	}))
}

func (d *Device[Op]) setState(s uint32) {
	for _, q := range d.queues {
		q.state.Store(s)
	}
}

// Counters returns the sum of the counters of queues from to to-1, as far as
// they exist, since the last ResetCounters.
func (d *Device[Op]) Counters(from, to int) (sum Counters) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := max(from, 0); i < min(to, len(d.queues)); i++ {
		q := d.queues[i]
		for c, n := range q.load() {
			sum[c] += n - q.zero[c]
		}
	}
	return sum
}

// ResetCounters sets the counters to zero. Queues may be running.
func (d *Device[Op]) ResetCounters() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range d.queues {
		q.zero = q.load()
	}
}
