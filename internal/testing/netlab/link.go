package netlab

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// WithLink calls f with the present state of the named interface.
func (n *Namespace) WithLink(name string, f func(netlink.Link) error) error {
	link, err := n.Netlink.LinkByName(name)
	if err == nil {
		err = f(link)
	}
	if err != nil {
		return fmt.Errorf("netlab: interface %q: %w", name, err)
	}
	return nil
}

// SetUp brings an interface up or down.
func (n *Namespace) SetUp(name string, up bool) error {
	if up {
		return n.WithLink(name, n.Netlink.LinkSetUp)
	}
	return n.WithLink(name, n.Netlink.LinkSetDown)
}

// Delete removes an interface, and with it a veth's peer.
func (n *Namespace) Delete(name string) error { return n.WithLink(name, n.Netlink.LinkDel) }

// Move hands an interface to another namespace, where it arrives down.
func (n *Namespace) Move(name string, to *Namespace) error {
	return n.WithLink(name, func(link netlink.Link) error { return n.Netlink.LinkSetNsFd(link, int(to.fd)) })
}

// SetMTU changes an interface's MTU.
func (n *Namespace) SetMTU(name string, mtu int) error {
	return n.WithLink(name, func(link netlink.Link) error { return n.Netlink.LinkSetMTU(link, mtu) })
}

// WaitRunning waits until an interface exists and can send: Linux starts its
// queues a moment after the carrier comes.
func (n *Namespace) WaitRunning(name string) error {
	for deadline := time.Now().Add(testenv.Patience); ; time.Sleep(time.Millisecond) {
		err := n.WithLink(name, func(link netlink.Link) error {
			if link.Attrs().RawFlags&unix.IFF_RUNNING == 0 {
				return errors.New("not running")
			}
			return nil
		})
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// Pin gives an interface a permanent neighbour, for which Linux sends no ARP.
func (n *Namespace) Pin(name, address string, mac net.HardwareAddr) error {
	return n.WithLink(name, func(link netlink.Link) error {
		return n.Netlink.NeighSet(&netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: net.ParseIP(address), HardwareAddr: mac})
	})
}

// AddAddress gives an interface addresses such as "192.0.2.1/24" and
// "2001:db8::1/64", usable at once.
func (n *Namespace) AddAddress(name string, prefixes ...string) error {
	return n.WithLink(name, func(link netlink.Link) error {
		for _, prefix := range prefixes {
			address, err := netlink.ParseAddr(prefix)
			if err != nil {
				return err
			}
			address.Flags = unix.IFA_F_NODAD
			if err := n.Netlink.AddrAdd(link, address); err != nil {
				return fmt.Errorf("adding %s: %w", prefix, err)
			}
		}
		return nil
	})
}
