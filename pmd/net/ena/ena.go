// Package ena is net_ena, the driver of Amazon's Elastic Network Adapter, which EC2
// instances have. See docs/ena.md.
//
// Amazon publishes no datasheet. Comments cite its Linux driver, in
// drivers/net/ethernet/amazon/ena, and its DPDK driver, in drivers/net/ena.
package ena

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	driverName             = "net_ena"
	minDepth, defaultDepth = 128, 1024
)

var ids = []pci.ID{{Vendor: 0x1d0f, Device: 0xec20}, {Vendor: 0x1d0f, Device: 0xec21}}

// LLQ says where packets to be sent are described. In a low-latency queue the
// descriptors and the start of each frame are in the device's own memory.
type LLQ int

// The choices.
const (
	LLQRecommended LLQ = iota // as the device advises
	LLQOff                    // in host memory, which is very slow on recent instances
	LLQNormal                 // with 96 bytes of the frame
	LLQWide                   // with 224 bytes of the frame
)

// Options describes a port. Only Address is required.
type Options struct {
	// Address, such as "0000:00:06.0", is that of a device bound to vfio-pci or a
	// uio driver. It is also the port's name.
	Address string
	LLQ     LLQ
	// SendTimeout is how long a queue may complete none of its sends before the device is
	// reset. Zero takes the device's advice, or else 5 seconds. If negative, it is for ever.
	SendTimeout time.Duration
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, PCI: ids, Needs: needs, Limits: limits, Open: openArgs})
}

func needs(_ *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	return ethdev.Needs{RingBuffers: 2 * cmp.Or(config.Depth, defaultDepth)}
}

// limits has to start the device, as only commands tell them.
func limits(rt *eal.Runtime, args *eal.DeviceArgs, limits *ethdev.Limits) error {
	var a admin
	functions := kit.PCI{IDs: ids, ReadLimits: func(function *vfio.Device, limits *ethdev.Limits) error {
		if err := a.open(rt, function); err != nil {
			return err
		}
		c, err := a.connect(LLQRecommended)
		c.limit(limits)
		return errors.Join(err, a.reset(resetNormal))
	}}
	err := functions.Limits(rt, args, limits)
	return errors.Join(err, a.free())
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	const unset = -1
	policy, seconds, interval, llq, wide := 1, unset, 0, true, false
	args.Int("llq_policy", &policy, 0, 3)
	args.Bool("enable_llq", &llq) // these two are the keys of DPDK 22.11
	args.Bool("large_llq_hdr", &wide)
	args.Int("miss_txc_to", &seconds, 0, 60)
	args.Int("control_path_poll_interval", &interval, 0, 1000) // ignored: the control path always polls
	if err := args.Err(); err != nil {
		return nil, err
	}
	o := Options{Address: args.Name(), LLQ: []LLQ{LLQOff, LLQRecommended, LLQNormal, LLQWide}[policy]}
	if !llq {
		o.LLQ = LLQOff
	} else if wide {
		o.LLQ = LLQWide
	}
	if seconds != unset {
		o.SendTimeout = cmp.Or(time.Duration(seconds)*time.Second, -1)
	}
	return Open(rt, o, config)
}

// Open opens an adapter. The pool must be in the runtime's memory.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, driverName, o.Address, config, func(setup ethdev.Setup) (ethdev.Backend, error) {
		if o.LLQ < LLQRecommended || o.LLQ > LLQWide {
			return nil, fmt.Errorf("LLQ %d: choose one of the package's constants", o.LLQ)
		}
		d := &device{options: o, setup: setup}
		functions := kit.PCI{IDs: ids, ReadLimits: func(function *vfio.Device, limits *ethdev.Limits) (err error) {
			if err = d.admin.open(rt, function); err == nil {
				d.can, err = d.connect(o.LLQ)
				d.can.limit(limits)
			}
			return err
		}}
		if _, err := functions.Open(rt, o.Address, setup); err != nil {
			return nil, errors.Join(err, d.free())
		}
		return kit.Start(d, func() error { return d.open(rt) })
	})
}
