// Package netlab builds private networks for tests and benchmarks, as root.
//
// Namespaces have no names: each lasts as long as a descriptor or process
// holds it, so even a killed test leaves nothing. Nothing is ever made in the
// machine's own namespace.
package netlab

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Namespace is an anonymous network namespace.
type Namespace struct {
	// Netlink acts inside the namespace, from any goroutine.
	Netlink *netlink.Handle
	fd      netns.NsHandle
}

// New makes a namespace that has only its loopback interface, up.
func New() (*Namespace, error) {
	n := &Namespace{fd: netns.None()}
	err := visit(func() (err error) {
		n.fd, err = netns.New()
		return err
	}, func() (err error) {
		if n.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
			return err
		}
		return n.SetUp("lo", true)
	})
	if err != nil {
		n.Close()
		return nil, fmt.Errorf("netlab: making a network namespace, which takes root: %w", err)
	}
	return n, nil
}

// Close lets the namespace and its interfaces go, once nothing else is in it.
func (n *Namespace) Close() {
	if n.Netlink != nil {
		n.Netlink.Close()
	}
	if n.fd.IsOpen() {
		_ = n.fd.Close() // nothing to flush
	}
}

// Do calls f on this goroutine, with its thread inside the namespace. Sockets
// and ports that f opens stay there. Goroutines that it starts are outside.
func (n *Namespace) Do(f func() error) error {
	return visit(func() error { return netns.Set(n.fd) }, f)
}

func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := netns.Set(home); err != nil {
			panic("netlab: a thread cannot return to its namespace: " + err.Error())
		}
	}()
	return f()
}

// Sysctl sets a value under /proc/sys/net, such as "ipv4/ip_forward".
func (n *Namespace) Sysctl(path, value string) error {
	return n.Do(func() error { return os.WriteFile("/proc/sys/net/"+path, []byte(value), 0) })
}

// Silence turns IPv6 off on present and future interfaces, so that Linux sends
// nothing of its own. Call it before making any.
func (n *Namespace) Silence() error {
	if err := n.Sysctl("ipv6/conf/all/disable_ipv6", "1"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// End is an interface in a namespace.
type End struct {
	In   *Namespace
	Name string
}

// VethOptions describes a veth pair. The zero value has one queue and MTU 1500.
type VethOptions struct{ Queues, MTU int }

// Veth joins two namespaces, or one to itself, and brings both ends up.
// Offloads are left as Linux sets them.
func Veth(a, b End, o VethOptions) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = a.Name, o.MTU
	attrs.NumRxQueues, attrs.NumTxQueues = cmp.Or(o.Queues, 1), cmp.Or(o.Queues, 1)
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = b.Name, netlink.NsFd(b.In.fd)
	if err := a.In.Netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("netlab: making the veth pair %q and %q: %w", a.Name, b.Name, err)
	}
	return cmp.Or(a.In.SetUp(a.Name, true), b.In.SetUp(b.Name, true), a.In.WaitRunning(a.Name), b.In.WaitRunning(b.Name))
}
