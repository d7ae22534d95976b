package selftest

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/device/registry"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/netdev"
)

const (
	classEth    = "eth"
	classCrypto = "crypto"
	classRegex  = "regex"
	classRDMA   = "rdma"
	classVDPA   = "vdpa"
	classCalc   = "calc"
)

var allClasses = []string{classEth, classCrypto, classRegex, classRDMA, classVDPA, classCalc}

// target is a named device, and its part of the report.
type target struct {
	Device
	name   string
	wanted []string // by the class key
	keys   string   // the other keys, each after a comma
	// interfaces are the host's, which share the device's port.
	interfaces []string
}

func newTarget(text string) (*target, error) {
	args, err := eal.ParseDeviceArgs(text)
	if err != nil {
		return nil, err
	}
	t := &target{name: args.Name(), Device: Device{Kind: kindVirtual, Classes: []string{}}}
	if before, _, found := strings.Cut(t.name, ":"); found && !strings.Contains(before, "_") {
		address, err := pci.ParseName(t.name)
		if err != nil {
			return nil, err
		}
		t.name, t.Kind = address.String(), kindPCI
	}
	for _, value := range args.Strings("class") {
		for class := range strings.SplitSeq(strings.ToLower(value), ":") {
			if class = strings.TrimSpace(class); class == "net" { // DPDK's older name
				class = classEth
			}
			if !slices.Contains(allClasses, class) {
				return nil, fmt.Errorf("class=%.80q: give one or more of %s, joined by colons", value, strings.Join(allClasses, ", "))
			}
			t.wanted = append(t.wanted, class)
		}
	}
	t.interfaces = args.Strings("iface")
	for _, setting := range strings.Split(text, ",")[1:] {
		if key, _, _ := strings.Cut(setting, "="); !strings.EqualFold(strings.TrimSpace(key), "class") {
			t.keys += "," + setting
		}
	}
	return t, nil
}

// text returns the device as a class's Open takes it. A driver refuses the keys
// of another, so they go to the first class alone.
func (t *target) text(class string) string {
	if class == t.Classes[0] {
		return t.name + t.keys
	}
	return t.name
}

// identify runs the steps that come before any class's.
func (r *runner) identify(t *target) {
	r.execute(t, "device.1", "host", new(lines), inRuntime(checkHost))
	// A step that hangs must not write to the report later, so it fills in a copy.
	found := *t
	_, finished := r.execute(t, "device.2", "identify", new(lines), inRuntime(found.describe))
	if finished {
		found.Steps = t.Steps
		found.Firmware = r.scrub.names(found.Firmware)
		*t = found
	}
}

func inRuntime(check func(*step, *eal.Runtime) error) func(*step) error {
	return func(s *step) (err error) {
		rt, err := s.newRuntime()
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, rt.Close()) }()
		return check(s, rt)
	}
}

func checkHost(s *step, rt *eal.Runtime) error {
	switch {
	case s.Doctor == nil || s.target.Kind == kindVirtual:
		return skip("it is not a PCI device")
	case s.target.Kind == kindModel:
		return skip("a model needs nothing of the host")
	}
	device, err := rt.LookupPCI(s.target.name)
	if err != nil {
		return err
	}
	throughVFIO := &device
	if pathOf(device) != pathVFIO {
		throughVFIO = nil
	}
	findings, err := s.Doctor(rt.Config().Host, throughVFIO)
	for _, finding := range findings {
		s.note("%s", finding)
	}
	return err
}

// pathOf says how the drivers reach a device. One that has only an RDMA driver
// stays with the kernel, unless it has been given to VFIO.
func pathOf(device pci.Device) string {
	onlyRDMA := slices.Equal(registry.ClassesOf(device.ID), []string{classRDMA})
	if device.Driver == "mlx5_core" || onlyRDMA && device.Driver != "vfio-pci" {
		return pathUverbs
	}
	return pathVFIO
}

// describe finds what the device is, and which classes it has.
func (t *target) describe(s *step, rt *eal.Runtime) (err error) {
	var classes []string
	if t.Kind == kindVirtual {
		word, _, _ := strings.Cut(strings.ToLower(t.name), "_")
		if classes = t.wanted; slices.Contains(allClasses, word) {
			classes = []string{word}
		} else if classes == nil {
			classes = []string{classEth}
		}
	} else if classes, err = t.describePCI(rt); err != nil {
		return err
	}
	for _, class := range t.wanted {
		if !slices.Contains(classes, class) {
			s.note("it has no class %s", class)
		}
	}
	for _, class := range classes {
		if t.wanted == nil || slices.Contains(t.wanted, class) {
			t.Classes = append(t.Classes, class)
		}
	}
	return nil
}

func (t *target) describePCI(rt *eal.Runtime) (classes []string, err error) {
	device, err := rt.LookupPCI(t.name)
	if err != nil {
		return nil, err
	}
	h, dir := rt.Config().Host, device.Address.Path()
	t.ID, t.Subsystem, t.KernelDriver, t.Path = device.ID.String(), device.Subsystem.String(), device.Driver, pathOf(device)
	t.Revision, t.IOMMU = readText(h, dir+"/revision"), iommuMode(h, device)
	if t.Path == pathUverbs { // VFIO does not open a device that Linux drives
		t.interfaces = device.Interfaces
	}
	if speed := readText(h, dir+"/current_link_speed"); speed != "" {
		t.PCIe = speed + " x" + readText(h, dir+"/current_link_width")
	}
	linked := registry.ClassesOf(device.ID)
	if linked == nil {
		return nil, fmt.Errorf("gopmd has no driver for PCI id %v: test its interface with --vdev net_af_xdp0,iface=NAME", device.ID)
	}
	classes = slices.DeleteFunc(slices.Clone(allClasses), func(class string) bool { return !slices.Contains(linked, class) })
	if mlx5.Drives(device.ID) {
		return t.describeMLX5(rt, classes)
	}
	names, _ := h.ReadDir(dir + "/infiniband") // absent unless the kernel has it as an RDMA device
	for _, name := range names {
		t.Firmware = readText(h, path.Join(dir, "infiniband", name, "fw_ver"))
	}
	return classes, nil
}

// describeMLX5 narrows the classes to those that firmware offers, since one PCI
// id stands for adapters with different engines.
func (t *target) describeMLX5(rt *eal.Runtime, linked []string) ([]string, error) {
	adapter, err := mlx5.Query(rt, t.name)
	if err != nil {
		return nil, err
	}
	c := &adapter.Capabilities
	t.Firmware, t.Capabilities, t.Modes = adapter.Firmware, c, adapter.Modes
	if t.Modes != nil { // it has one of its function's interfaces, or their bond
		if port, err := mlx5.OpenEthernet(rt, t.name, netdev.ListPorts); err == nil { // else opening the port reports it
			t.interfaces = []string{port.Interface()}
			if err := port.Close(); err != nil {
				return nil, err
			}
		}
	}
	if slices.Contains(t.Modes, "representor") {
		return []string{classEth}, nil
	}
	wired := !slices.Contains(t.Modes, "switchdev") // else those classes are for its functions
	has := map[string]bool{
		classEth: c.General.Ethernet, classCrypto: c.Crypto != nil, classRegex: c.Regex != nil,
		classRDMA: c.General.RoCE && wired, classVDPA: c.Virtio != nil && wired, classCalc: c.VectorCalc != nil,
	}
	// Package calc has no registry, and is always linked.
	return slices.DeleteFunc(append(linked, classCalc), func(class string) bool { return !has[class] }), nil
}

func iommuMode(h host.Host, device pci.Device) string {
	group := fmt.Sprint("/sys/kernel/iommu_groups/", device.Group)
	switch {
	case device.Group < 0:
		return "off"
	case readText(h, vfioabi.NoIOMMUParameter) == "Y" && readText(h, group+"/name") == "vfio-noiommu":
		return "no-IOMMU mode"
	}
	return "on, default domain " + cmp.Or(readText(h, group+"/type"), "unknown")
}

// readText returns "" for a file that this kernel lacks.
func readText(h host.Host, name string) string {
	text, _ := host.ReadText(h, name)
	return text
}

// leaveAlone returns a skip if opening t's port would disturb the host.
func (s *step) leaveAlone(t *target) error {
	if s.Busy == nil || t.Kind == kindModel {
		return nil
	}
	for _, name := range t.interfaces {
		if why := s.Busy(name); why != "" {
			return skip(why)
		}
	}
	return nil
}
