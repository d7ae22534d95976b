package pci

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/eal/host"
)

const (
	busDir     = "/sys/bus/pci"
	devicesDir = busDir + "/devices"
)

// ErrNotFound is wrapped by the error for an address that has no device.
var ErrNotFound = errors.New("no such PCI device")

// Device is what sysfs says of a function.
type Device struct {
	Address   Address `json:"address"`
	ID        ID      `json:"id"`
	Subsystem ID      `json:"subsystem"`
	// Class holds the class, subclass and interface: 0x020000 is Ethernet.
	Class uint32 `json:"class"`
	// Node is the NUMA node, or -1 if the machine names none.
	Node int `json:"numa_node"`
	// Group is the IOMMU group, or -1 if there is none.
	Group int `json:"iommu_group"`
	// Driver is the kernel driver that holds the device, if any.
	Driver string `json:"driver"`
	// Interfaces are the network interfaces that the driver made of it.
	Interfaces []string `json:"interfaces,omitempty"`
}

// Scan describes every device, in order of address. It opens none.
func Scan(h host.Host) ([]Device, error) { return scan(h, devicesDir) }

// ScanGroup describes the devices of one IOMMU group.
func ScanGroup(h host.Host, group int) ([]Device, error) {
	return scan(h, fmt.Sprintf("/sys/kernel/iommu_groups/%d/devices", group))
}

func scan(h host.Host, dir string) ([]Device, error) {
	names, err := h.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var devices []Device
	for _, name := range names {
		address, err := ParseAddress(name)
		if err != nil {
			continue // a group can hold devices of other buses
		}
		switch d, err := Lookup(h, address); {
		case err == nil:
			devices = append(devices, d)
		case !errors.Is(err, ErrNotFound): // else it was unplugged meanwhile
			return nil, err
		}
	}
	return devices, nil
}

// Lookup describes one device.
func Lookup(h host.Host, address Address) (Device, error) {
	a := attributes{host: h, dir: address.Path() + "/"}
	d := Device{
		Address:    address,
		ID:         ID{uint16(a.number("vendor")), uint16(a.number("device"))},
		Subsystem:  ID{uint16(a.number("subsystem_vendor")), uint16(a.number("subsystem_device"))},
		Class:      uint32(a.number("class")),
		Node:       a.number("numa_node"),
		Group:      -1,
		Driver:     a.link("driver"),
		Interfaces: a.interfaces(),
	}
	if group, err := strconv.Atoi(a.link("iommu_group")); err == nil {
		d.Group = group
	}
	if a.err != nil {
		return Device{}, fmt.Errorf("%v: %w", address, a.err)
	}
	if d.ID.Vendor == 0xffff {
		return Device{}, fmt.Errorf("%v: %w; gopmd devices --all lists them", address, ErrNotFound)
	}
	return d, nil
}

// attributes reads a device's directory, and keeps the first error other than
// a file being absent.
type attributes struct {
	host host.Host
	dir  string
	err  error
}

func (a *attributes) found(err error) bool {
	if !errors.Is(err, fs.ErrNotExist) {
		a.err = cmp.Or(a.err, err)
	}
	return err == nil
}

// number returns -1 for an absent file.
func (a *attributes) number(name string) int {
	text, err := host.ReadText(a.host, a.dir+name)
	if !a.found(err) {
		return -1
	}
	n, err := strconv.ParseInt(text, 0, 32)
	a.found(err)
	return int(n)
}

func (a *attributes) link(name string) string {
	target, err := a.host.Readlink(a.dir + name)
	if !a.found(err) {
		return ""
	}
	return path.Base(target)
}

func (a *attributes) list(name string) []string {
	names, err := a.host.ReadDir(a.dir + name)
	a.found(err)
	return names
}

func (a *attributes) interfaces() (names []string) {
	for _, child := range a.list("") {
		if child == "net" {
			names = append(names, a.list(child)...)
		} else if strings.HasPrefix(child, "virtio") { // its interface belongs to a child device
			names = append(names, a.list(child+"/net")...)
		}
	}
	return names
}
