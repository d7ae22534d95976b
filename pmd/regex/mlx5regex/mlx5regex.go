// Package mlx5regex is the regex_mlx5 driver, for the regex engines of
// BlueField-2 and -3. It has run only against the model in package sim, never on
// an adapter.
//
// The engines take only a compiled database. For hardware that comes from NVIDIA's
// proprietary compiler, rxpc, and for the model from mlx5sim.CompileRules.
//
// A device is named by its PCI address. The key database names a compiled file,
// which takes the place of the rules that the device is opened with.
package mlx5regex

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/regexdev"
)

const driverName = "regex_mlx5"

// Options describes a device.
type Options struct {
	Address string // such as "03:00.0"

	_ [0]func() // not comparable, so that it can gain a list
}

func init() {
	regexdev.Register(regexdev.Driver{Name: driverName, PCI: mlx5.IDs(), Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config regexdev.Config) (*regexdev.Device, error) {
		args.Func("database", func(path string) (err error) {
			config.Compiled, err = readDatabase(path)
			return err
		})
		if err := args.Err(); err != nil {
			return nil, err
		}
		return Open(rt, Options{Address: args.Name()}, config)
	}})
}

// Open opens the regex engines of a PCI function, which other classes may have
// open too. If there are none, the error wraps [errors.ErrUnsupported].
func Open(rt *eal.Runtime, o Options, config regexdev.Config) (*regexdev.Device, error) {
	address, err := pci.ParseName(o.Address)
	if err != nil {
		return nil, err
	}
	return regexdev.NewDevice(rt, driverName, address.String(), config, func(s regexdev.Setup) (regexdev.Backend, error) {
		return newDevice(rt, s)
	})
}

type device struct {
	hca          *mlx5.Device
	memory       *hugepage.Memory
	capabilities regexdev.Capabilities
	queues       []*queue
	parts        mlx5.Closers
}

func newDevice(rt *eal.Runtime, s regexdev.Setup) (_ *device, err error) {
	d := &device{memory: rt.Memory()}
	defer d.parts.CloseIfFailed(&err)
	if d.hca, err = mlx5.Open(rt, s.Name, mlx5.ClassRegex); err != nil {
		return nil, err
	}
	d.parts.Push(d.hca)
	caps := d.hca.Caps()
	if caps.Regex == nil {
		return nil, fmt.Errorf("%w: the adapter has no regex engine; use a BlueField-2 or -3, or regex_soft", errors.ErrUnsupported)
	}
	d.capabilities = regexdev.Capabilities{MaxLength: prm.RegexMaxLength, MaxMatches: min(s.MaxMatches, prm.RegexMaxMatches), MaxSegments: 1}
	if general := caps.Page(prm.CapTypeGeneral); !prm.CapUMRIndirectMkeyDisabled.Get(general) && !prm.CapUMRModifyEntitySizeDisabled.Get(general) {
		d.capabilities.MaxSegments = int(min(maxSegments, caps.General.MaxKeyEntries))
	}
	for i := range s.Queues {
		q, err := d.newQueue(s)
		if err != nil {
			return nil, fmt.Errorf("queue %d: %w", i, err)
		}
		d.queues = append(d.queues, q)
	}
	return d, nil
}

func (d *device) Capabilities() regexdev.Capabilities { return d.capabilities }

func (d *device) Queue(index int) regexdev.QueueBackend { return d.queues[index] }

func (d *device) Stop() (err error) {
	for _, q := range d.queues {
		err = errors.Join(err, q.Stop())
	}
	return err
}

func (d *device) Close() error { return d.parts.Close() }
