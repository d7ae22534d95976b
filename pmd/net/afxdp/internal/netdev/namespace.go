package netdev

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// In calls f in a network namespace. Entering one that is not the process's own
// takes CAP_SYS_ADMIN.
func In(namespace netns.NsHandle, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- visit(namespace, f)
	}()
	return <-done
}

// visit unlocks its thread if that is back home. Otherwise the thread ends.
func visit(namespace netns.NsHandle, f func() error) error {
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	if home.Equal(namespace) {
		defer runtime.UnlockOSThread()
		return f()
	}
	if err := netns.Set(namespace); err != nil {
		return fmt.Errorf("entering its network namespace, which takes CAP_SYS_ADMIN: %w", err)
	}
	err = f()
	if netns.Set(home) == nil {
		runtime.UnlockOSThread()
	}
	return err
}

// AtPeer calls f in the namespace of a veth's other end, with that end's index.
// It keeps no hold on the namespace, which would outlive its container.
func AtPeer(ifindex int, f func(peer int) error) error {
	veth, err := netlink.LinkByIndex(ifindex)
	if err != nil {
		return err
	}
	peer, wanted := veth.Attrs().ParentIndex, veth.Attrs().NetNsID
	if wanted < 0 {
		return f(peer)
	}
	// Linux gives only the namespace's number, so look where lsns does.
	for _, pattern := range []string{"/run/netns/*", "/proc/[0-9]*/ns/net"} {
		paths, _ := filepath.Glob(pattern) // the pattern is well formed
		for _, path := range paths {
			namespace, err := netns.GetFromPath(path)
			if err != nil {
				continue
			}
			if id, err := netlink.GetNetNsIdByFd(int(namespace)); err == nil && id == wanted {
				return errors.Join(In(namespace, func() error { return f(peer) }), namespace.Close())
			}
			namespace.Close()
		}
	}
	return errors.New("its network namespace is not visible to this process")
}
