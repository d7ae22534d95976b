package cryptodev

import (
	"errors"
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/accel"
)

// ErrClosed is wrapped by the errors of a closed device.
var ErrClosed = accel.ErrClosed

// Config describes a device. The zero value works.
type Config struct {
	Queues int // queue pairs; 1 by default, at most 1024
	// Depth is how many operations each can have in flight: 256 by default, at
	// most 32768. It is rounded up to a power of two.
	Depth int
}

// Device is an open crypto device.
type Device struct {
	life         accel.Device[Op]
	driver       string
	capabilities []Capability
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
	setup := accel.Setup{Driver: driver, Name: name, Queues: config.Queues, Depth: config.Depth}
	err := d.life.Open(rt, setup, func(s accel.Setup) (_ accel.Driver, err error) {
		if d.backend, err = open(Setup{Config{s.Queues, s.Depth}, s.Name, s.Log}); err != nil {
			return nil, err
		}
		d.capabilities = d.backend.Capabilities()
		for i := range s.Queues {
			d.queues = append(d.queues, &queue{device: d, engine: d.backend.Engine(i)})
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

// Capabilities returns what the device can do, an entry per algorithm.
func (d *Device) Capabilities() []Capability {
	all := slices.Clone(d.capabilities)
	for i := range all {
		c := &all[i]
		for _, list := range []*[]int{&c.KeySizes, &c.WrappedKeySizes, &c.DataUnits, &c.TagSizes} {
			*list = slices.Clone(*list)
		}
	}
	return all
}

// Close stops the device. Queue pairs that are still leased, even those in the
// middle of a burst, stay safe to use: they take no more operations, and hand
// back the unfinished ones as [Aborted]. Every session's key is wiped as soon as no
// operation is in flight. Counters stay readable.
func (d *Device) Close() error { return d.life.Close() }

// Stats is a reading of counters.
type Stats struct {
	Enqueued uint64 `json:"enqueued"`
	Dequeued uint64 `json:"dequeued"` // whatever their status
	Bytes    uint64 `json:"bytes"`    // of the operations that were OK
	// The dequeued operations that had each status but OK.
	AuthFailed   uint64 `json:"auth_failed"`
	Invalid      uint64 `json:"invalid"` // any of the Bad statuses
	DeviceErrors uint64 `json:"device_errors"`
	Aborted      uint64 `json:"aborted"`
}

// Places in accel.Counters.
const (
	countEnqueued = iota
	countDequeued
	countBytes
	countAuthFailed
	countInvalid
	countDeviceErrors
	countAborted
)

func statsOf(c accel.Counters) Stats {
	return Stats{c[countEnqueued], c[countDequeued], c[countBytes], c[countAuthFailed], c[countInvalid], c[countDeviceErrors], c[countAborted]}
}

// Stats returns the device's counters since it was opened or last reset.
func (d *Device) Stats() Stats { return statsOf(d.life.Counters(0, len(d.queues))) }

// QueueStats returns the counters of one queue pair.
func (d *Device) QueueStats(index int) Stats { return statsOf(d.life.Counters(index, index+1)) }

// ResetStats sets the counters to zero. Queue pairs may be running.
func (d *Device) ResetStats() { d.life.ResetCounters() }
