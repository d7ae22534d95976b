package netif

import (
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// recheckMoved is how often a tap in another namespace is read without an event.
// None comes when that namespace is destroyed, or without CAP_NET_BROADCAST.
const recheckMoved = 250 * time.Millisecond

// errHidden is for a tap that works, in a namespace that we may not look into.
var errHidden = errors.New("it is in another network namespace")

// tap finds an interface through a descriptor that is attached to it. It reads
// another namespace by its ID, since a socket there would keep that namespace,
// and all its interfaces, from ever being destroyed.
type tap struct {
	fd    int
	moved bool // it has left its first namespace, and may be anywhere
}

// FollowTap makes the Interface follow a tap into other network namespaces. The
// descriptor must be attached to that tap until Close.
func (i *Interface) FollowTap(fd int) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.tap = &tap{fd: fd}
}

// Moved reports whether the tap has left the namespace of Open.
func (i *Interface) Moved() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.tap.moved
}

// noteMove needs mu.
func (i *Interface) noteMove() {
	i.tap.moved = true
	// Where these fail, recheckMoved is enough.
	_ = unix.SetsockoptInt(i.events[0].GetFd(), unix.SOL_NETLINK, unix.NETLINK_LISTEN_ALL_NSID, 1)
	_ = i.events[0].SetReceiveTimeout(new(unix.NsecToTimeval(int64(recheckMoved))))
}

func (t *tap) namespace() (netns.NsHandle, error) {
	fd, err := unix.IoctlRetInt(t.fd, unix.TUNGETDEVNETNS)
	return netns.NsHandle(fd), err
}

// readMoved returns ENODEV only if the tap has been deleted. It needs mu.
func (i *Interface) readMoved() (link netlink.Link, maxMTU int, err error) {
	var request unix.Ifreq
	if err := unix.IoctlIfreq(i.tap.fd, unix.TUNGETIFF, &request); err != nil {
		return nil, 0, unix.ENODEV
	}
	ns, err := i.tap.namespace()
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL) { // the latter before Linux 5.2
		if link, maxMTU, err = i.getLink(i.Index); err == nil && link.Attrs().Name == request.Name() {
			return link, maxMTU, nil // it is back
		}
		return nil, 0, errHidden
	} else if err != nil {
		return nil, 0, err
	}
	defer ns.Close()
	where, err := i.selectNamespace(ns)
	if err != nil {
		return nil, 0, err
	}
	link, maxMTU, err = i.getLink(0, append(where, nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(request.Name())))...)
	if errors.Is(err, unix.ENODEV) { // renamed or moved again meanwhile
		err = unix.EAGAIN
	}
	return link, maxMTU, err
}

// selectNamespace returns the attributes that aim RTM_GETLINK at ns. It needs mu.
func (i *Interface) selectNamespace(ns netns.NsHandle) ([]*nl.RtAttr, error) {
	home, err := unix.IoctlRetInt(i.requests[unix.NETLINK_ROUTE].Socket.GetFd(), unix.SIOCGSKNS)
	if err != nil {
		return nil, err
	}
	defer unix.Close(home)
	if ns.Equal(netns.NsHandle(home)) {
		return nil, nil
	}
	const anyID = ^uint32(0)
	header, byFD := nl.NewRtGenMsg(), nl.NewRtAttr(unix.NETNSA_FD, nl.Uint32Attr(uint32(ns)))
	_, err = i.requests.ask(unix.NETLINK_ROUTE, unix.RTM_NEWNSID, header, byFD, nl.NewRtAttr(unix.NETNSA_NSID, nl.Uint32Attr(anyID)))
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, err
	}
	reply, err := i.requests.ask(unix.NETLINK_ROUTE, unix.RTM_GETNSID, header, byFD)
	if err != nil {
		return nil, err
	}
	id := attribute(reply[header.Len():], unix.NETNSA_NSID)
	return []*nl.RtAttr{nl.NewRtAttr(unix.IFLA_TARGET_NETNSID, nl.Uint32Attr(id))}, nil
}

// enter opens a socket beside the tap, as Linux changes no interface by a namespace's ID.
func (t *tap) enter() (sockets, error) {
	ns, err := t.namespace()
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	socket, err := nl.GetNetlinkSocketAt(ns, netns.None(), unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("it has moved to another network namespace, and entering that needs CAP_SYS_ADMIN: %w", err)
	}
	return sockets{unix.NETLINK_ROUTE: {Socket: socket}}, nil
}
