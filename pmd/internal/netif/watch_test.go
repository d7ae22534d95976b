package netif

import (
	"errors"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

// watched opens "b", and returns a function that waits for a callback to see a state.
func watched(t *testing.T, n *netlab.Namespace) (*Interface, func(what string, ok func(State) bool)) {
	i, err := open(n, "b")
	testenv.Must(t, err)
	t.Cleanup(i.Close)
	var seen atomic.Pointer[State]
	i.OnChange(func() { seen.Store(new(i.State())) })
	return i, func(what string, ok func(State) bool) {
		t.Helper()
		testenv.Eventually(t, what, func() bool { return seen.Load() != nil && ok(*seen.Load()) })
	}
}

func TestChangesAreReported(t *testing.T) {
	n := netlab.SilentPair(t, netlab.VethOptions{})
	i, await := watched(t, n)
	link, mac := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: i.Index}}, packet.RandomMAC()
	testenv.Must(t, n.Netlink.LinkSetMTU(link, 3000), n.Netlink.LinkSetHardwareAddr(link, mac[:]))
	await("the MTU and address", func(s State) bool { return s.MTU == 3000 && s.MAC == mac })
	testenv.Must(t, n.Netlink.LinkSetDown(link), n.Netlink.LinkSetName(link, "c"))
	await("the name", func(s State) bool { return s.Name == "c" && !s.Up && !s.Carrier })
	testenv.Must(t, n.Delete("c"))
	await("the deletion", func(s State) bool { return s.Gone })
	if err := i.SetMTU(1500); !errors.Is(err, unix.ENODEV) || !errors.Is(i.Err(), unix.ENODEV) {
		t.Errorf("a deleted interface gave %v and %v", err, i.Err())
	}
}

// A reading that overlaps the move may describe the interface as it is afterwards.
func TestMoveUnderAnotherIndexIsNeverMissed(t *testing.T) {
	for range 20 {
		n := netlab.SilentPair(t, netlab.VethOptions{})
		taken := netlab.ForTest(t)
		testenv.Must(t, netlab.Veth(netlab.End{In: taken, Name: "c"}, netlab.End{In: taken, Name: "d"}, netlab.VethOptions{}))
		i, await := watched(t, n)
		var moved atomic.Bool
		var reader sync.WaitGroup
		reader.Go(func() {
			for !moved.Load() {
				i.Reread()
			}
		})
		err := n.Move("b", taken)
		moved.Store(true)
		reader.Wait()
		testenv.Must(t, err)
		await("the move", func(s State) bool { return s.Gone })
	}
}

func TestQueueCountIsFollowed(t *testing.T) {
	ethtool := testenv.Program(t, "ethtool", "ethtool")
	n := netlab.SilentPair(t, netlab.VethOptions{Queues: 4})
	i, await := watched(t, n)
	testenv.Must(t, n.Do(i.FollowQueues), n.Do(exec.Command(ethtool, "-L", "b", "rx", "2", "tx", "3").Run))
	await("the queues", func(s State) bool { return s.RxQueues == 2 && s.TxQueues == 3 })
}

func TestLostEventsAreMadeUpFor(t *testing.T) {
	n := netlab.SilentPair(t, netlab.VethOptions{})
	i, await := watched(t, n)
	testenv.Must(t, i.events[0].SetReceiveBufferSize(1, false))
	i.mu.Lock() // stalls the listener, while the other end's events fill its socket
	var err error
	for mtu := 2000; mtu < 2050; mtu++ {
		err = errors.Join(err, n.WithLink("a", func(a netlink.Link) error { return n.Netlink.LinkSetMTU(a, mtu) }))
	}
	err = errors.Join(err, n.WithLink("b", func(b netlink.Link) error { return n.Netlink.LinkSetMTU(b, 3000) }))
	i.mu.Unlock()
	testenv.Must(t, err)
	await("the MTU", func(s State) bool { return s.MTU == 3000 })
}

// After an overrun, Linux drops events without a word until the socket is empty.
func TestEventsLostWhileCatchingUpAreMadeUpFor(t *testing.T) {
	n := netlab.SilentPair(t, netlab.VethOptions{})
	b, err := n.Netlink.LinkByName("b")
	testenv.Must(t, err)
	i := &Interface{Index: b.Attrs().Index, requests: sockets{}}
	i.state.Store(&State{})
	defer i.Close()
	var events *nl.NetlinkSocket
	testenv.Must(t, n.Do(func() (err error) {
		events, err = nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK)
		return errors.Join(err, i.requests.open(unix.NETLINK_ROUTE))
	}))
	testenv.Must(t, events.SetReceiveBufferSize(16<<10, false))
	for mtu := 2000; mtu < 2050; mtu++ {
		testenv.Must(t, n.SetMTU("a", mtu))
	}
	change := sync.OnceValue(func() error { return n.SetMTU("b", 3000) })
	testenv.Must(t, i.listen(events, func(syscall.NetlinkMessage) bool {
		if err := change(); err != nil {
			t.Error(err)
		}
		return false
	}))
	testenv.Eventually(t, "the MTU follows", func() bool { return i.State().MTU == 3000 })
}

func TestCloseLeavesNoDescriptor(t *testing.T) {
	n := netlab.SilentPair(t, netlab.VethOptions{})
	before, _ := os.ReadDir("/proc/self/fd")
	i, err := open(n, "b")
	testenv.Must(t, err, n.Do(i.FollowQueues))
	i.Close()
	if after, err := os.ReadDir("/proc/self/fd"); err != nil || len(after) > len(before) {
		t.Errorf("%d descriptors became %d: %v", len(before), len(after), err)
	}
}
