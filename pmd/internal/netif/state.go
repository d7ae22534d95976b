package netif

import (
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/ethtool"
	"github.com/gopmd/gopmd/packet"
)

// State is what Linux last said of an interface. One that is gone keeps its
// last name, address and sizes.
type State struct {
	Name        string
	MAC         packet.MAC
	MTU, MaxMTU int
	Mbps        int // 0 if unknown
	// RxQueues and TxQueues are those in use after [Interface.FollowQueues], if the
	// interface's driver tells, and otherwise those allocated.
	RxQueues, TxQueues int
	Up                 bool // it has been brought up
	Carrier            bool // it is up, and Linux passes frames to its driver
	Gone               bool // for good: deleted, or moved out of reach
}

// State returns the present state, without a system call.
func (i *Interface) State() State { return *i.state.Load() }

// Carrier reports whether a frame sent now can leave. Without a carrier Linux
// discards frames and reports success. It is cheap enough for every burst.
func (i *Interface) Carrier() bool { return i.state.Load().Carrier }

// Gone reports whether the interface has gone for good. It is cheap enough for every burst.
func (i *Interface) Gone() bool { return i.state.Load().Gone }

// Err returns what to end a queue with once the interface is gone, and nil until then.
func (i *Interface) Err() error {
	if !i.Gone() {
		return nil
	}
	return i.GoneError()
}

// Refuse is the Send of an interface without a carrier: it takes nothing, and ends
// the queue if the interface is gone.
func (i *Interface) Refuse(q *ethdev.Queue) int {
	q.Refuse(ethdev.TxLinkDown)
	if err := i.Err(); err != nil {
		q.End(err)
	}
	return 0
}

// GoneError is Err for a driver that has seen the deletion before its event came.
func (i *Interface) GoneError() error { return goneError{i} }

// goneError holds only a pointer, so the packet path can make one without allocating.
type goneError struct{ of *Interface }

func (e goneError) Error() string {
	how := "deleted or moved to another namespace"
	if e.of.tap != nil {
		how = "deleted"
	}
	return fmt.Sprintf("interface %q has been %s: open the port again once it is back", e.of.State().Name, how)
}

func (e goneError) Unwrap() error { return unix.ENODEV }

// Info returns the address, MTU and MaxMTU, for a driver to complete.
func (i *Interface) Info() ethdev.Info {
	s := i.state.Load()
	return ethdev.Info{MAC: s.MAC, MTU: s.MTU, MaxMTU: s.MaxMTU, OfLinux: true}
}

// Link returns the state of the link.
func (i *Interface) Link() ethdev.Link {
	var reason string
	s := i.state.Load()
	switch {
	case s.Carrier:
		return ethdev.Link{Up: true, Mbps: s.Mbps}
	case s.Gone:
		return ethdev.Link{Reason: i.GoneError().Error()}
	case s.Up:
		reason = "has no carrier: check its cable or peer"
	default:
		reason = fmt.Sprintf("is down: run ip link set dev %s up", ShellWord(s.Name))
	}
	return ethdev.Link{Reason: fmt.Sprintf("interface %q %s", s.Name, reason)}
}

// Reread brings State up to date at once, after a change that did not go through the Interface.
func (i *Interface) Reread() { _ = i.update() } // if it fails, the event follows

// refresh reads the state anew. It needs mu.
func (i *Interface) refresh() error {
	if i.Gone() {
		return nil
	} else if i.closed.Load() {
		return os.ErrClosed
	}
	link, maxMTU, err := i.read()
	switch {
	case errors.Is(err, unix.ENODEV):
		i.markGone()
	case errors.Is(err, errHidden): // refuse nothing, and leave the limits to Linux
		s := i.State()
		s.Up, s.Carrier, s.MTU = true, true, s.MaxMTU
		i.state.Store(&s)
	}
	if err != nil {
		return err
	}
	i.link = link
	i.noteDrops(link)
	attrs := link.Attrs()
	s := State{Name: attrs.Name, MTU: min(attrs.MTU, maxMTU), MaxMTU: maxMTU, Up: attrs.RawFlags&unix.IFF_UP != 0}
	copy(s.MAC[:], attrs.HardwareAddr)
	// The operational state follows the carrier when Linux starts the interface's queues.
	s.Carrier = attrs.RawFlags&unix.IFF_LOWER_UP != 0 && attrs.OperState != netlink.OperDown && attrs.OperState != netlink.OperLowerLayerDown
	if s.Carrier && i.Kind != "tuntap" { // whose speed is made up, and is 10 Mbit/s in older kernels
		s.Mbps = ethtool.Speed(i.requests[unix.NETLINK_ROUTE].Socket.GetFd(), s.Name)
	}
	if s.RxQueues, s.TxQueues = i.channels(); s.RxQueues == 0 {
		s.RxQueues, s.TxQueues = attrs.NumRxQueues, attrs.NumTxQueues
	}
	i.state.Store(&s)
	return nil
}

// markGone needs mu.
func (i *Interface) markGone() {
	s := i.State()
	s.Up, s.Carrier, s.Gone = false, false, true
	i.state.Store(&s)
}

// read needs mu.
func (i *Interface) read() (link netlink.Link, maxMTU int, err error) {
	if i.tap == nil || !i.tap.moved {
		if link, maxMTU, err = i.getLink(i.Index); i.tap == nil || !errors.Is(err, unix.ENODEV) {
			return link, maxMTU, err
		}
		i.noteMove()
	}
	return i.readMoved()
}

// getLink also returns IFLA_MAX_MTU, which netlink.LinkAttrs leaves out.
func (i *Interface) getLink(index int, attrs ...*nl.RtAttr) (link netlink.Link, maxMTU int, err error) {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	reply, err := i.requests.ask(unix.NETLINK_ROUTE, unix.RTM_GETLINK, header, attrs...)
	if err != nil {
		return nil, 0, err
	}
	if link, err = netlink.LinkDeserialize(nil, reply); err != nil {
		return nil, 0, err
	}
	// Linux may move the interface between finding and describing it. The new index
	// is of another namespace: here it would name another interface.
	if index != 0 && link.Attrs().Index != index {
		return nil, 0, unix.ENODEV
	}
	if limit := attribute(reply[header.Len():], unix.IFLA_MAX_MTU); limit != 0 {
		return link, int(min(limit, math.MaxUint16)), nil
	}
	return link, math.MaxUint16, nil
}
