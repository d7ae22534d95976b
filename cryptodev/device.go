package cryptodev

import (
	"errors"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/device/accel"
)

// ErrClosed is wrapped by the errors of a closed device.
var ErrClosed = accel.ErrClosed

// Config describes a device. The zero value works.
type Config struct {
	Queues int // queue pairs; 1 by default, at most 1024
	// Depth is how many operations each can have in flight: 256 by default, at
	// most 32768. It is rounded up to a power of two.
	Depth int

	_ [0]func() // not comparable, so that it can gain a list
}

// Device is an open crypto device.
type Device struct {
	life         accel.Device[Op]
	driver       string
	capabilities Capabilities
	queues       []*queue

	// Guarded by life.Control.
	backend  Backend
	sessions map[*Session]struct{} // whose ciphers are not yet closed
	retiring []*Session            // closed, but perhaps with operations in flight
}

// NewDevice checks config, calls open, and wraps the backend in a Device. It is
// how a driver's typed constructor ends. Without a name, the device is called
// after the driver, as in "crypto_soft0".
//
// If open fails it must leave nothing behind. Its error gains the device's name.
func NewDevice(rt *eal.Runtime, driver, name string, config Config, open func(Setup) (Backend, error)) (*Device, error) {
	d := &Device{driver: driver, sessions: map[*Session]struct{}{}}
	setup := accel.Setup{Class: class, Driver: driver, Name: name, Queues: config.Queues, Depth: config.Depth}
	err := d.life.Open(rt, setup, func(s accel.Setup) (_ accel.Driver, err error) {
		config.Queues, config.Depth = s.Queues, s.Depth
		if d.backend, err = open(Setup{Config: config, Name: s.Name, Log: s.Log}); err != nil {
			return nil, err
		}
		d.capabilities = d.backend.Capabilities()
		for i := range s.Queues {
			d.queues = append(d.queues, &queue{device: d, engine: d.backend.Queue(i)})
		}
		return closer{d}, nil
	})
	if err != nil {
		return nil, err
	}
	return d, nil
}

// closer closes a device's sessions along with its backend.
type closer struct{ *Device }

// Stop does not leave the keys to Close, which an idle lease can put off for ever.
func (c closer) Stop() error {
	err := c.backend.Stop()
	for s := range c.sessions {
		s.refuse()
	}
	return errors.Join(err, c.retire())
}

func (c closer) Close() error { return errors.Join(c.retire(), c.backend.Close()) }

// Name returns the device's name, such as "crypto_soft0" or "0000:03:00.0".
func (d *Device) Name() string { return d.life.Name() }

// Driver returns its driver's name, such as "crypto_mlx5".
func (d *Device) Driver() string { return d.driver }

// Capabilities returns what the device can do, in slices that are the caller's.
func (d *Device) Capabilities() Capabilities { return d.capabilities.clone() }

// QueueCount returns how many queue pairs the device has.
func (d *Device) QueueCount() int { return len(d.queues) }

// Close stops the device. Queue pairs that are still leased, even those in the
// middle of a burst, stay safe to use: they take no more operations, and hand
// back the unfinished ones as [Aborted]. Every session's key is wiped as soon as no
// operation is in flight. Counters stay readable.
func (d *Device) Close() error { return d.life.Close() }
