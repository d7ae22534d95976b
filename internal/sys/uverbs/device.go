// Package uverbs talks to Linux's RDMA drivers through /dev/infiniband, as
// libibverbs does: it finds a device, opens a context, and sends the core verbs
// commands with each driver's private data. It needs Linux 5.10 or later.
//
// Every command is an ioctl. The older write interface is refused to a thread
// whose credentials are not the opener's, and goroutines change threads.
//
// The layouts are exported, with [ParseRequest], for models of a kernel.
package uverbs

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
)

// Where Linux shows RDMA devices.
const (
	VerbsClass  = "/sys/class/infiniband_verbs"
	DeviceClass = "/sys/class/infiniband"
	NodeDir     = "/dev/infiniband"
)

// ErrNotFound means that no RDMA device has the name asked for.
var ErrNotFound = errors.New("no such RDMA device")

// Device is what sysfs says of an RDMA device.
type Device struct {
	Name string // such as "mlx5_0"
	Node string // such as "/dev/infiniband/uverbs0"
	// ABI is the version of the driver's private data.
	ABI int
	// PCI is the function's address, or empty for a device on no PCI function.
	PCI string
	// Subfunction is its name on the auxiliary bus, if it is part of a function.
	Subfunction string
	// Netdev is the network interface of port 1, if there is one.
	Netdev string
}

// Scan lists the RDMA devices and opens none. Without ib_uverbs there are none.
func Scan(h host.Host) ([]Device, error) {
	nodes, err := h.ReadDir(VerbsClass)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	abi, err := readNumber(h, VerbsClass+"/abi_version")
	if err != nil {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	} else if abi != CoreABI {
		return nil, fmt.Errorf("the kernel's verbs ABI is version %d, and only %d is supported", abi, CoreABI)
	}
	var devices []Device
	for _, node := range nodes {
		if !strings.HasPrefix(node, "uverbs") {
			continue
		}
		switch d, err := describe(h, node); {
		case err == nil:
			devices = append(devices, d)
		case !errors.Is(err, fs.ErrNotExist): // else it has just been removed
			return nil, fmt.Errorf("list RDMA devices: %w", err)
		}
	}
	return devices, nil
}

// Find returns the device that has a name, a PCI address, a sub-function or else a
// network interface. If there is none, the error wraps [ErrNotFound].
func Find(h host.Host, name string) (Device, error) {
	devices, err := Scan(h)
	if err != nil {
		return Device{}, err
	}
	name = strings.TrimSpace(name)
	address, notAddress := pci.ParseName(name)
	for _, matches := range []func(Device) bool{
		func(d Device) bool { return d.Name == name },
		func(d Device) bool { return notAddress == nil && d.PCI == address.String() },
		func(d Device) bool { return d.Subfunction != "" && d.Subfunction == address.Subfunction },
		func(d Device) bool { return name != "" && d.Netdev == name },
	} {
		if i := slices.IndexFunc(devices, matches); i >= 0 {
			return devices[i], nil
		}
	}
	if len(devices) == 0 {
		return Device{}, fmt.Errorf("%.80q: %w; there are none: load the device's RDMA driver and ib_uverbs with modprobe", name, ErrNotFound)
	}
	names := make([]string, len(devices))
	for i, d := range devices {
		names[i] = strings.TrimSpace(d.Name + " " + d.PCI)
	}
	return Device{}, fmt.Errorf("%.80q: %w; there are %q", name, ErrNotFound, names)
}

func describe(h host.Host, node string) (d Device, err error) {
	dir := path.Join(VerbsClass, node)
	d.Node = path.Join(NodeDir, node)
	if d.Name, err = host.ReadText(h, dir+"/ibdev"); err != nil {
		return d, err
	}
	if d.ABI, err = readNumber(h, dir+"/abi_version"); err != nil {
		return d, err
	}
	parent, err := h.Readlink(dir + "/device")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return d, err
	}
	if name, err := pci.ParseName(path.Base(parent)); err == nil {
		if d.Subfunction = name.Subfunction; d.Subfunction == "" {
			d.PCI = name.String()
		}
	}
	d.Netdev = netdevOf(h, path.Join(DeviceClass, d.Name), dir+"/device/net")
	return d, nil
}

// uplink matches the phys_port_name of a physical port.
var uplink = regexp.MustCompile(`^p\d+$`)

// netdevOf asks the GID table, then Soft-RoCE's attribute, and then the parent
// device, which in switchdev mode lists representors too.
func netdevOf(h host.Host, deviceDir, netDir string) string {
	for _, file := range []string{"ports/1/gid_attrs/ndevs/0", "parent"} {
		if name, err := host.ReadText(h, path.Join(deviceDir, file)); err == nil && name != "" {
			return name
		}
	}
	names, _ := h.ReadDir(netDir) // a device need not have an interface
	if len(names) == 1 {
		return names[0]
	}
	for _, name := range names {
		if port, err := host.ReadText(h, path.Join(netDir, name, "phys_port_name")); err == nil && uplink.MatchString(port) {
			return name
		}
	}
	return ""
}

func readNumber(h host.Host, file string) (int, error) {
	text, err := host.ReadText(h, file)
	if err != nil {
		return 0, err
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, fmt.Errorf("%s holds %.40q, not a number", file, text)
	}
	return n, nil
}
