package mlx5

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path"
	"strconv"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/packet"
)

const netClass = "/sys/class/net"

// Netdev controls a port through the kernel's network interface.
type Netdev interface {
	Port
	// OnChange has changed, unless nil, called after each change of the interface.
	OnChange(changed func())
	Close() error
}

// SharesPort reports whether the kernel uses the port too.
func (d *Device) SharesPort() bool {
	_, ok := d.backend.(*devx)
	return ok
}

// Interface returns the name that the kernel's interface had at Open, if there is one.
func (d *Device) Interface() string {
	if b, ok := d.backend.(*devx); ok {
		return b.sysfs.device.Netdev
	}
	return ""
}

// ControlNetdev lets Port change a port that the kernel owns, which until then it
// can only read. open gets the interface's name and that reading Port; it is not
// called for VFIO, nor twice. It is a parameter so that only the drivers that
// change a port link a netlink library; see pmd/common/mlx5/netdev.
func (d *Device) ControlNetdev(open func(name string, sysfs Port) (Netdev, error)) error {
	b, ok := d.backend.(*devx)
	if !ok {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	sysfs, ok := b.netdev.(sysfsPort)
	if !ok {
		return nil
	}
	if sysfs.device.Netdev == "" {
		return d.named(errNoNetdev)
	}
	netdev, err := open(sysfs.device.Netdev, sysfs)
	if err == nil {
		b.netdev = netdev
	}
	return d.named(err)
}

// findEthernet finds the e-switch's port and the interface, where the mode changes those.
func (b *devx) findEthernet(list PortLister) error {
	port, netdev, err := b.findSwitchPort(list)
	if err != nil || port == nil {
		return err
	}
	if b.function.name.Representor == "" && !b.bonded {
		for _, name := range b.function.info.Interfaces {
			if uplinkName.MatchString(portName(b.sysfs.host, name)) {
				netdev = name
			}
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.switchPort == nil {
		b.switchPort, b.sysfs.device.Netdev = port, cmp.Or(netdev, b.sysfs.device.Netdev)
		b.netdev = b.sysfs
	}
	return nil
}

func (b *devx) port() Port {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.netdev
}

var (
	errNoNetdev = errors.New("it has no network interface here: run in the network namespace that has it, with the port in Ethernet mode")
	errReadOnly = fmt.Errorf("changing the kernel's port before ControlNetdev: %w", errors.ErrUnsupported)
)

// sysfsPort reads the kernel's network interface.
type sysfsPort struct {
	host   host.Host
	device uverbs.Device
}

func (p sysfsPort) read(attribute string) (string, error) {
	if p.device.Netdev == "" {
		return "", errNoNetdev
	}
	return host.ReadText(p.host, path.Join(netClass, p.device.Netdev, attribute))
}

func (p sysfsPort) number(attribute string) (int, error) {
	text, err := p.read(attribute)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(text)
}

// lengthErrors is the sum of the port's counts of frames with a bad length.
func (p sysfsPort) lengthErrors() (uint64, error) {
	text, err := p.read("statistics/rx_length_errors")
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(text, 10, 64)
}

func (p sysfsPort) MAC() (mac packet.MAC, err error) {
	text, err := p.read("address")
	if err != nil {
		return mac, err
	}
	address, err := net.ParseMAC(text)
	if err != nil || len(address) != len(mac) {
		return mac, fmt.Errorf("interface %q has no Ethernet address: put the port in Ethernet mode", p.device.Netdev)
	}
	return packet.MAC(address), nil
}

// MTU gives the present one as the largest, since it cannot be changed.
func (p sysfsPort) MTU() (current, largest int, err error) {
	current, err = p.number("mtu")
	return current, current, err
}

func (p sysfsPort) Link() (Link, error) {
	state, err := p.read("operstate")
	if state != "up" {
		return Link{}, err
	}
	speed, _ := p.number("speed") // unreadable or -1 if unknown
	return Link{Up: true, Mbps: max(speed, 0)}, nil
}

func (sysfsPort) SetMTU(int) error       { return errReadOnly }
func (sysfsPort) SetUp(bool) error       { return errReadOnly }
func (sysfsPort) SetFilter(Filter) error { return errReadOnly }
func (sysfsPort) OnChange(func())        {}
func (sysfsPort) Close() error           { return nil }
