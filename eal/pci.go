package eal

import (
	"fmt"
	"os"
	"slices"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

// LookupPCI describes the device at an address, if the configuration allows it
// to be opened. A driver calls it before it touches a PCI device. For a sub-function
// or a representor, it describes the function that has it; see [pci.ParseName].
//
// If no IOMMU stands before the device, the runtime's memory changes to physical
// addresses, which it can only while nothing is allocated. Init sees to that for
// the devices that the configuration names.
func (rt *Runtime) LookupPCI(address string) (pci.Device, error) {
	a, err := pci.ParseName(address)
	_, simulated := rt.modelKeys[a.String()]
	switch {
	case err != nil:
		return pci.Device{}, err
	case slices.Contains(rt.blocked, a):
		return pci.Device{}, fmt.Errorf("%v: the device is blocked; remove -b %[1]v to use it", a)
	case a.Representor != "" && slices.Contains(rt.blocked, pci.Name{Address: a.Address}):
		return pci.Device{}, fmt.Errorf("%v: the device is blocked; remove -b %v to use it", a, a.Address)
	case rt.config.NoPCI && !simulated:
		return pci.Device{}, fmt.Errorf("%v: PCI devices are forbidden; remove --no-pci to use it", a)
	}
	device, err := pci.LookupName(rt.config.Host, a)
	if err != nil {
		return pci.Device{}, err
	}
	unconfined, err := pci.Unconfined(rt.config.Host, device)
	if err != nil {
		return pci.Device{}, fmt.Errorf("%v: %w", a, err)
	}
	if unconfined {
		if err := rt.memory.UsePhysical(); err != nil {
			return pci.Device{}, fmt.Errorf("%v: on %s without an IOMMU, the device needs physical addresses: %w", a, device.Driver, err)
		}
	}
	return device, nil
}

// chooseAddresses looks the named devices up before anything is allocated.
func (rt *Runtime) chooseAddresses() {
	for _, text := range rt.config.Devices {
		if args, err := ParseDeviceArgs(text); err == nil {
			_, _ = rt.LookupPCI(args.name) // opening the device reports what is wrong
		}
	}
}

func parseBlockList(list []string) (blocked []pci.Name, err error) {
	for _, text := range list {
		device, err := ParseDeviceArgs(text) // as in DPDK, it may keep the keys of its -a
		if err != nil {
			return nil, fmt.Errorf("block list: %w", err)
		}
		address, err := pci.ParseName(device.name)
		if err != nil {
			return nil, fmt.Errorf("block list: %w", err)
		}
		blocked = append(blocked, address)
	}
	return blocked, nil
}

// devicesFromEnvironment adds a pod's devices, unless the command line names PCI devices
// itself. They come last, so that virtual ports have the same numbers in and out of a pod.
func (o *options) devicesFromEnvironment(h host.Host, allowed bool) error {
	blocked, err := parseBlockList(o.Block)
	if err != nil || o.NoPCI || allowed || len(o.Sim) > 0 {
		return err
	}
	var values []string // of the virtual devices' keys
	for _, text := range o.Devices {
		args, err := ParseDeviceArgs(text)
		if err != nil {
			return err
		}
		if _, err := pci.ParseName(args.name); err == nil { // --vdev takes an address too
			return nil
		}
		for _, s := range args.settings {
			values = append(values, s.value)
		}
	}
	virtual := len(o.Devices) > 0
	names, err := pci.NamesFromEnvironment(os.Environ())
	for _, name := range names {
		if !slices.Contains(blocked, name) && (!virtual || !leftToLinux(h, name, values)) {
			o.Devices = append(o.Devices, name.String())
		}
	}
	return err
}

// leftToLinux reports whether a pod was given a device for the sake of its interface: a
// virtual port is on that, or the kernel's driver offers no other way to the device.
func leftToLinux(h host.Host, name pci.Name, values []string) bool {
	device, err := pci.LookupName(h, name)
	if err != nil || len(device.Interfaces) == 0 {
		return false
	}
	_, noVerbs := uverbs.Find(h, name.String())
	return noVerbs != nil || slices.ContainsFunc(device.Interfaces, func(iface string) bool { return slices.Contains(values, iface) })
}
