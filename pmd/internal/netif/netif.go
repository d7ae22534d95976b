// Package netif reads and changes the Linux interface under a driver.
package netif

import (
	"errors"
	"fmt"
	"math"
	"net"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

// maxListed bounds the interfaces that an error names.
const maxListed = 32

// Interface is a Linux Ethernet interface. It stays bound to the network
// namespace of the thread that opened it, so any goroutine may call it, one at
// a time. The fields are as at Open.
//
// Embedded in a device, it provides Link, SetMAC and SetMTU.
type Interface struct {
	Name               string
	Index              int
	Kind               string // such as "veth" or "tuntap"; "device" for a NIC
	MaxMTU             int
	RxQueues, TxQueues int // allocated; a NIC may have fewer in use

	handle *netlink.Handle
	link   netlink.Link // as last seen
}

// CheckName refuses what Linux would not accept as an interface's name.
func CheckName(name string) error {
	if name == "" {
		return errors.New("no interface is named: add one, as in iface=eth1")
	}
	if len(name) >= unix.IFNAMSIZ || name == "." || name == ".." || strings.ContainsAny(name, "/: \t\n\v\f\r\x00") {
		return fmt.Errorf("%.80q cannot name an interface: use at most %d bytes, without spaces, slashes or colons", name, unix.IFNAMSIZ-1)
	}
	return nil
}

// Open finds an interface in the calling thread's network namespace.
func Open(name string) (*Interface, error) {
	if name == "" {
		return nil, CheckName(name)
	}
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("interface %.80q: opening a netlink socket: %w", name, err)
	}
	i := &Interface{Name: name, handle: handle}
	if err := i.find(); err != nil {
		i.Close()
		return nil, err
	}
	return i, nil
}

func (i *Interface) find() (err error) {
	if i.link, err = i.handle.LinkByName(i.Name); err != nil {
		if errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ERANGE) || errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("interface %.80q: %w; this network namespace has %s", i.Name, unix.ENODEV, i.others())
		}
		return i.Error("looking it up", err)
	}
	attrs := i.link.Attrs()
	if attrs.EncapType != "ether" && attrs.EncapType != "loopback" {
		return fmt.Errorf("interface %q has link type %s: choose an Ethernet interface", i.Name, attrs.EncapType)
	}
	i.Index, i.Kind, i.RxQueues, i.TxQueues = attrs.Index, i.link.Type(), attrs.NumRxQueues, attrs.NumTxQueues
	i.MaxMTU, err = maxMTU(i.Index)
	return i.Error("reading its largest MTU", err)
}

func (i *Interface) others() string {
	links, _ := i.handle.LinkList() // a partial list still helps
	var names []string
	for _, link := range links[:min(len(links), maxListed)] {
		names = append(names, fmt.Sprintf("%q", link.Attrs().Name))
	}
	if len(links) > maxListed {
		names = append(names, "and more (see ip link)")
	}
	return strings.Join(names, ", ")
}

// maxMTU reads IFLA_MAX_MTU, which netlink.LinkAttrs leaves out.
func maxMTU(index int) (int, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_ACK)
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	request.AddData(header)
	replies, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if err != nil {
		return 0, err
	}
	for _, reply := range replies {
		attrs, err := nl.ParseRouteAttrAsMap(reply[header.Len():])
		if err != nil {
			return 0, err
		}
		if value := attrs[unix.IFLA_MAX_MTU].Value; len(value) == 4 && nl.NativeEndian().Uint32(value) != 0 {
			return int(min(nl.NativeEndian().Uint32(value), math.MaxUint16)), nil
		}
	}
	return math.MaxUint16, nil
}

// Close lets go of the namespace. The interface is left as it is.
func (i *Interface) Close() { i.handle.Close() }

func (i *Interface) refresh() error {
	link, err := i.handle.LinkByIndex(i.Index)
	if err == nil {
		i.link = link
	}
	return err
}

// Info returns the present address and MTU, and MaxMTU, for a driver to
// complete. A vanished interface keeps its last ones.
func (i *Interface) Info() ethdev.Info {
	_ = i.refresh() // Link reports it
	attrs := i.link.Attrs()
	info := ethdev.Info{MTU: min(attrs.MTU, i.MaxMTU), MaxMTU: i.MaxMTU}
	copy(info.MAC[:], attrs.HardwareAddr)
	return info
}

// Link returns the present state of the link.
func (i *Interface) Link() ethdev.Link {
	var reason string
	switch err := i.refresh(); {
	case errors.As(err, new(netlink.LinkNotFoundError)):
		reason = "has been deleted or moved to another namespace: open the port again once it is back"
	case err != nil:
		reason = "cannot be read: " + err.Error()
	case i.link.Attrs().RawFlags&unix.IFF_UP == 0:
		reason = fmt.Sprintf("is down: run ip link set %q up", i.link.Attrs().Name)
	case i.link.Attrs().RawFlags&unix.IFF_LOWER_UP == 0:
		reason = "has no carrier: check its cable or peer"
	default:
		return ethdev.Link{Up: true}
	}
	return ethdev.Link{Reason: fmt.Sprintf("interface %q %s", i.Name, reason)}
}

// SetMAC changes the interface's address, for Linux too.
func (i *Interface) SetMAC(mac packet.MAC) error {
	err := i.handle.LinkSetHardwareAddr(i.link, net.HardwareAddr(mac[:]))
	return i.Error("setting its address", err, NetAdmin)
}

// SetMTU changes the interface's MTU, for Linux too.
func (i *Interface) SetMTU(mtu int) error {
	return i.Error(fmt.Sprintf("setting MTU %d", mtu), i.handle.LinkSetMTU(i.link, mtu), NetAdmin)
}

// SetUp brings the interface up.
func (i *Interface) SetUp() error {
	return i.Error("bringing it up", i.handle.LinkSetUp(i.link), NetAdmin)
}

// SetDown takes the interface down.
func (i *Interface) SetDown() error {
	return i.Error("taking it down", i.handle.LinkSetDown(i.link), NetAdmin)
}

// IsUp reports whether the interface has been brought up, with a carrier or not.
func (i *Interface) IsUp() bool {
	return i.refresh() == nil && i.link.Attrs().RawFlags&unix.IFF_UP != 0
}

// SetQueueLen sets how many frames Linux queues for sending.
func (i *Interface) SetQueueLen(n int) error {
	return i.Error("setting its queue length", i.handle.LinkSetTxQLen(i.link, n), NetAdmin)
}

// TxDropped returns how many frames Linux could not send on the interface.
func (i *Interface) TxDropped() uint64 {
	_ = i.refresh() // a vanished interface keeps its last count
	if stats := i.link.Attrs().Statistics; stats != nil {
		return stats.TxDropped
	}
	return 0
}

// TapQueues returns how many descriptors were attached to a multi-queue tap.
func (i *Interface) TapQueues() int {
	if tap, ok := i.link.(*netlink.Tuntap); ok {
		return tap.Queues + tap.DisabledQueues
	}
	return 0
}

// Error is the package's [Error] for this interface.
func (i *Interface) Error(action string, err error, needs ...Capability) error {
	return Error(i.Name, action, err, needs...)
}
