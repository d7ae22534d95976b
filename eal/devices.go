package eal

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
)

// LookupPCI describes the device at an address, if the configuration allows it
// to be opened. A driver calls it before it touches a PCI device.
func (rt *Runtime) LookupPCI(address string) (pci.Device, error) {
	a, err := pci.ParseAddress(address)
	_, simulated := rt.simulated[a.String()]
	switch {
	case err != nil:
		return pci.Device{}, err
	case slices.Contains(rt.blocked, a):
		return pci.Device{}, fmt.Errorf("%v: the device is blocked; remove -b %[1]v to use it", a)
	case rt.config.NoPCI && !simulated:
		return pci.Device{}, fmt.Errorf("%v: PCI devices are forbidden; remove --no-pci to use it", a)
	}
	return pci.Lookup(rt.config.Host, a)
}

// DeviceArgs is [ParseDeviceArgs] for a device of this runtime. If --sim
// attached it, the error for an unknown key lists the model's keys too.
func (rt *Runtime) DeviceArgs(text string) (*DeviceArgs, error) {
	args, err := ParseDeviceArgs(text)
	if err == nil {
		args.model = rt.simulated[args.name]
	}
	return args, err
}

func parseBlockList(list []string) (blocked []pci.Address, err error) {
	for _, text := range list {
		address, err := pci.ParseAddress(text)
		if err != nil {
			return nil, fmt.Errorf("block list: %w", err)
		}
		blocked = append(blocked, address)
	}
	return blocked, nil
}

// devicesFromEnvironment names a pod's devices if the command line names none.
func (o *options) devicesFromEnvironment() error {
	blocked, err := parseBlockList(o.Block)
	if err != nil || o.NoPCI || len(o.Devices)+len(o.Sim) > 0 {
		return err
	}
	addresses, err := pci.FromEnvironment(os.Environ())
	for _, address := range addresses {
		if !slices.Contains(blocked, address) {
			o.Devices = append(o.Devices, address.String())
		}
	}
	return err
}

// Simulator is a mock host that can attach models by name. Package sim has one.
type Simulator interface {
	host.Host
	io.Closer
	// Simulate attaches the model that args names, asking args for the model's
	// own keys, and returns the name of the device that a driver would open.
	Simulate(args *DeviceArgs) (device string, err error)
}

var newSimulator atomic.Pointer[func() Simulator]

// RegisterSimulator makes [Config.Sim] work. Package sim calls it.
func RegisterSimulator(create func() Simulator) { newSimulator.Store(&create) }

// chooseHost fills in the host, and attaches and names the simulated devices.
func (rt *Runtime) chooseHost() error {
	c := &rt.config
	if len(c.Sim) == 0 {
		if c.Host == nil {
			c.Host = host.Linux{}
		}
		return nil
	}
	if c.Host == nil {
		create := newSimulator.Load()
		if create == nil {
			return errors.New(`--sim needs the device models: add import _ "github.com/gopmd/gopmd/sim/all" to the program`)
		}
		rt.ownHost = (*create)()
		c.Host = rt.ownHost
	}
	simulator, ok := c.Host.(Simulator)
	if !ok {
		return errors.New("the Host cannot attach models: leave it unset, or take one from package sim")
	}
	rt.simulated = map[string][]string{}
	for _, text := range c.Sim {
		if err := rt.simulate(simulator, text); err != nil {
			return errors.Join(fmt.Errorf("--sim: %w", err), rt.closeHost())
		}
	}
	return nil
}

func (rt *Runtime) simulate(simulator Simulator, text string) error {
	args, err := ParseDeviceArgs(text)
	if err != nil {
		return err
	}
	name, err := simulator.Simulate(args)
	if args.err != nil {
		return args.err
	}
	if err != nil {
		return err
	}
	device := []string{name}
	for _, s := range args.settings {
		if !slices.Contains(args.known, s.key) {
			device = append(device, s.key+"="+s.value)
		}
	}
	rt.simulated[name] = args.known
	rt.config.Devices = append(rt.config.Devices, strings.Join(device, ","))
	return nil
}

func (rt *Runtime) closeHost() error {
	if rt.ownHost == nil {
		return nil
	}
	return rt.ownHost.Close()
}
