package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gopmd/gopmd/eal"
)

// A Factory adds a model to a machine for the --sim option, and returns the name
// by which a driver opens it: usually [Device.Address]. It asks args for its own
// keys and does not call args.Err, since the other keys go to the driver.
type Factory func(h *Host, args *eal.DeviceArgs) (device string, err error)

var factories = struct {
	sync.Mutex
	byName map[string]Factory
}{byName: map[string]Factory{}}

func init() { eal.RegisterSimulator(func() eal.Simulator { return New(Config{}) }) }

// Register gives a model a lower-case name for --sim. Call it from the model
// package's init function; it panics if the name is taken.
func Register(name string, factory Factory) {
	factories.Lock()
	defer factories.Unlock()
	if factories.byName[name] != nil {
		panic(fmt.Sprintf("sim: model %q is registered twice", name))
	}
	factories.byName[name] = factory
}

// Models returns the names of the linked models, sorted.
func Models() []string {
	factories.Lock()
	defer factories.Unlock()
	return slices.Sorted(maps.Keys(factories.byName))
}

// Simulate attaches a registered model. The runtime calls it for each --sim option.
func (h *Host) Simulate(args *eal.DeviceArgs) (device string, err error) {
	factories.Lock()
	factory := factories.byName[strings.ToLower(args.Name())]
	factories.Unlock()
	if factory == nil {
		return "", fmt.Errorf("no model %.80q among those linked, %v: check the name, or import sim/all", args.Name(), Models())
	}
	return factory(h, args)
}
