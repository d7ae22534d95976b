package eal

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/eal/host"
)

// Simulator is a Host that can attach models by name, as that of package sim can.
type Simulator interface {
	host.Host
	// Simulate attaches the model that args names, asking args for the model's
	// own keys, and returns the name of the device that a driver would open.
	Simulate(args *DeviceArgs) (device string, err error)
}

var newSimulator func() Simulator

// RegisterSimulator says how to make the mock machine of [Config.Sim]. Package
// sim calls it from its init function.
func RegisterSimulator(newHost func() Simulator) { newSimulator = newHost }

// DeviceArgs is [ParseDeviceArgs] for a device of this runtime. If the device is
// simulated, the error for an unknown key also lists its model's keys.
func (rt *Runtime) DeviceArgs(text string) (*DeviceArgs, error) {
	args, err := ParseDeviceArgs(text)
	if err == nil {
		args.modelKeys = rt.modelKeys[args.name]
	}
	return args, err
}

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
		if newSimulator == nil {
			return errors.New(`--sim needs the device models: add import _ "github.com/gopmd/gopmd/sim/all" to the program`)
		}
		c.Host = newSimulator()
		rt.ownHost, _ = c.Host.(io.Closer)
	}
	machine, ok := c.Host.(Simulator)
	if !ok {
		return errors.New("the Host cannot attach models: leave it unset, or take one from package sim")
	}
	rt.modelKeys = map[string][]string{}
	for _, text := range c.Sim {
		if err := rt.simulate(machine, text); err != nil {
			return errors.Join(fmt.Errorf("--sim: %w", err), rt.closeHost())
		}
	}
	return nil
}

func (rt *Runtime) simulate(machine Simulator, text string) error {
	args, err := ParseDeviceArgs(text)
	if err != nil {
		return err
	}
	name, err := machine.Simulate(args)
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
	rt.modelKeys[name] = args.known
	rt.config.Devices = append(rt.config.Devices, strings.Join(device, ","))
	return nil
}

func (rt *Runtime) closeHost() error {
	if rt.ownHost == nil {
		return nil
	}
	return rt.ownHost.Close()
}
