// Package netif follows and changes the Linux interface under a driver.
package netif

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/packet"
)

// maxListed bounds the interfaces that an error names.
const maxListed = 32

// Interface is a Linux Ethernet interface, whose [State] is kept up to date by
// netlink events. It stays bound to the network namespace of the thread that
// opened it, so any goroutine may call it. The fields are as at Open.
//
// Embedded in a device, it provides Link, Counters, SetMAC and SetMTU.
type Interface struct {
	Name               string
	Index              int
	Kind               string // such as "veth" or "tuntap"; "device" for a NIC
	Loopback           bool   // whose Kind is "device" too
	MaxMTU             int
	RxQueues, TxQueues int // allocated; a NIC may have fewer in use

	state atomic.Pointer[State]

	mu        sync.Mutex // orders readings, so that an old one never replaces a newer
	requests  sockets
	ethtool   uint16       // the generic netlink family, after FollowQueues
	link      netlink.Link // as last read
	txDropped uint64
	tap       *tap // after FollowTap

	events    []*nl.NetlinkSocket
	listeners sync.WaitGroup
	closed    atomic.Bool

	notifying sync.Mutex
	notified  State
	changed   func()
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
	link, err := netlink.LinkByName(name)
	if errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ERANGE) || errors.Is(err, unix.EINVAL) {
		return nil, fmt.Errorf("interface %.80q: %w; this network namespace has %s", name, unix.ENODEV, others())
	} else if err != nil {
		return nil, Error(name, "looking it up", err)
	}
	attrs := link.Attrs()
	if attrs.EncapType != "ether" && attrs.EncapType != "loopback" {
		return nil, fmt.Errorf("interface %q has link type %s: choose an Ethernet interface", name, attrs.EncapType)
	}
	i := &Interface{
		Name: name, Index: attrs.Index, Kind: link.Type(), Loopback: attrs.EncapType == "loopback",
		RxQueues: attrs.NumRxQueues, TxQueues: attrs.NumTxQueues, link: link, requests: sockets{},
	}
	i.state.Store(&State{Name: name})
	if err = i.follow(); err == nil && i.State().Name != attrs.Name {
		err = unix.ENODEV // it has just been moved or renamed, and the index may be another's
	}
	if err != nil {
		i.Close()
		return nil, i.Error("following it by netlink", err)
	}
	i.MaxMTU = i.State().MaxMTU
	return i, nil
}

func others() string {
	links, _ := netlink.LinkList() // a partial list still helps
	var names []string
	for _, link := range links[:min(len(links), maxListed)] {
		names = append(names, fmt.Sprintf("%q", link.Attrs().Name))
	}
	if len(links) > maxListed {
		names = append(names, "and more (see ip link)")
	}
	return strings.Join(names, ", ")
}

// Close stops following the interface, waits for a running callback, and lets go
// of the namespace. The interface is left as it is, and State stays readable.
func (i *Interface) Close() {
	i.mu.Lock() // no reading is using the descriptors, and none will
	i.closed.Store(true)
	i.mu.Unlock()
	for _, events := range i.events {
		events.Close()
	}
	i.listeners.Wait()
	i.requests.close()
}

// SetMAC changes the interface's address, for Linux too.
func (i *Interface) SetMAC(mac packet.MAC) error {
	return i.set("setting its address", unix.IfInfomsg{}, nl.NewRtAttr(unix.IFLA_ADDRESS, mac[:]))
}

// SetMTU changes the interface's MTU, for Linux too.
func (i *Interface) SetMTU(mtu int) error {
	return i.set(fmt.Sprintf("setting MTU %d", mtu), unix.IfInfomsg{}, nl.NewRtAttr(unix.IFLA_MTU, nl.Uint32Attr(uint32(mtu))))
}

// SetUp brings the interface up.
func (i *Interface) SetUp() error {
	return i.set("bringing it up", unix.IfInfomsg{Change: unix.IFF_UP, Flags: unix.IFF_UP})
}

// SetDown takes the interface down.
func (i *Interface) SetDown() error {
	return i.set("taking it down", unix.IfInfomsg{Change: unix.IFF_UP})
}

// SetQueueLen sets how many frames Linux queues for sending.
func (i *Interface) SetQueueLen(n int) error {
	return i.set("setting its queue length", unix.IfInfomsg{}, nl.NewRtAttr(unix.IFLA_TXQLEN, nl.Uint32Attr(uint32(n))))
}

// set makes a change, which State shows when it returns.
func (i *Interface) set(action string, header unix.IfInfomsg, attrs ...*nl.RtAttr) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	err := i.refresh() // since a tap may just have moved, and its index be another interface's
	if i.Gone() {
		return i.Err()
	}
	requests := i.requests
	header.Index = int32(i.Index)
	if i.tap != nil && i.tap.moved && err == nil {
		// Should it move again now, its name goes with it, but its index may be another's.
		header.Index, attrs = 0, append(attrs, nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(i.State().Name)))
		requests, err = i.tap.enter()
		defer requests.close()
	}
	if err != nil {
		return i.Error(action, err, NetAdmin)
	}
	if _, err := requests.ask(unix.NETLINK_ROUTE, unix.RTM_SETLINK, &nl.IfInfomsg{IfInfomsg: header}, attrs...); err != nil {
		return i.Error(action, err, NetAdmin)
	}
	return i.Error(action, i.refresh())
}

// IsUp reports whether the interface has been brought up, with a carrier or not.
func (i *Interface) IsUp() bool { return i.State().Up }

// TxDropped asks how many frames Linux could not send on the interface. A
// vanished interface keeps its last count.
func (i *Interface) TxDropped() uint64 {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !i.Gone() && !i.closed.Load() {
		if link, _, err := i.read(); err == nil {
			i.noteDrops(link)
		}
	}
	return i.txDropped
}

// noteDrops needs mu.
func (i *Interface) noteDrops(link netlink.Link) {
	if stats := link.Attrs().Statistics; stats != nil {
		i.txDropped = max(i.txDropped, stats.TxDropped)
	}
}

// TapQueues returns how many descriptors were attached to a multi-queue tap.
func (i *Interface) TapQueues() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	if tap, ok := i.link.(*netlink.Tuntap); ok {
		return tap.Queues + tap.DisabledQueues
	}
	return 0
}

// Error is the package's [Error] for this interface.
func (i *Interface) Error(action string, err error, needs ...Capability) error {
	return Error(i.State().Name, action, err, needs...)
}
