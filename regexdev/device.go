package regexdev

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/device/accel"
)

// ErrClosed is wrapped by the errors of a closed device.
var ErrClosed = accel.ErrClosed

const (
	defaultMaxMatches = 254
	mostMatches       = 1 << 20
)

// Config describes a device. Only the rules are required.
type Config struct {
	RuleSet
	Queues int // queue pairs; 1 by default, at most 1024
	// Depth is how many operations each can have in flight: 256 by default, at
	// most 32768. It is rounded up to a power of two.
	Depth int
	// MaxMatches is how many an operation reports: 254 by default, at most
	// 1048576. A device that cannot report so many lowers it; see Capabilities.
	MaxMatches int
}

// Capabilities are a device's limits on one operation.
type Capabilities struct {
	MaxLength   int `json:"max_length"`
	MaxSegments int `json:"max_segments"` // 0 if there is no limit
	MaxMatches  int `json:"max_matches"`

	_ [0]func() // not comparable, so that it can gain a list
}

// Device is an open regex device.
type Device struct {
	life         accel.Device[Op]
	driver       string
	capabilities Capabilities
	engines      []QueueBackend
	backend      Backend // guarded by life.Control
}

// NewDevice checks config, calls open, loads the rules, and wraps the backend in
// a Device. It is how a driver's typed constructor ends. Without a name, the
// device is called after the driver, as in "regex_soft0".
//
// If open fails it must leave nothing behind. Its error gains the device's name.
func NewDevice(rt *eal.Runtime, driver, name string, config Config, open func(Setup) (Backend, error)) (*Device, error) {
	d := &Device{driver: driver}
	setup := accel.Setup{Class: class, Driver: driver, Name: name, Queues: config.Queues, Depth: config.Depth}
	err := d.life.Open(rt, setup, func(s accel.Setup) (_ accel.Driver, err error) {
		matches := cmp.Or(config.MaxMatches, defaultMaxMatches)
		if matches < 1 || matches > mostMatches {
			return nil, fmt.Errorf("%d matches per operation: choose 1 to %d", matches, mostMatches)
		}
		config.Queues, config.Depth, config.MaxMatches = s.Queues, s.Depth, matches
		if d.backend, err = open(Setup{Config: config, Name: s.Name, Log: s.Log}); err != nil {
			return nil, err
		}
		d.capabilities = d.backend.Capabilities()
		for i := range s.Queues {
			d.engines = append(d.engines, d.backend.Queue(i))
		}
		if err := d.backend.Load(config.RuleSet); err != nil {
			return nil, errors.Join(err, d.backend.Stop(), d.backend.Close())
		}
		return d.backend, nil
	})
	if err != nil {
		return nil, err
	}
	return d, nil
}

// Name returns the device's name, such as "regex_soft0" or "0000:03:00.0".
func (d *Device) Name() string { return d.life.Name() }

// Driver returns its driver's name, such as "regex_mlx5".
func (d *Device) Driver() string { return d.driver }

// Capabilities returns the device's limits.
func (d *Device) Capabilities() Capabilities { return d.capabilities }

// Load replaces all the rules. Operations enqueued after it returns use the new
// ones. If a rule is refused, the error wraps a [RuleError] and the old ones stay.
func (d *Device) Load(set RuleSet) error {
	return d.life.Control(func() error { return d.backend.Load(set) })
}

// QueueCount returns how many queue pairs the device has.
func (d *Device) QueueCount() int { return len(d.engines) }

// Close stops the device. Queue pairs that are still leased, even those in the
// middle of a burst, stay safe to use: they take no more operations, and hand
// back the unfinished ones as [Aborted]. Counters stay readable.
func (d *Device) Close() error { return d.life.Close() }
