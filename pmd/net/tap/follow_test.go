package tap_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

// awaitLink waits for a link that is down for a reason, or up if that is empty.
func (r *rig) awaitLink(port *ethdev.Port, reason string) {
	r.Helper()
	testenv.Eventually(r, "a link with the reason "+reason, func() bool {
		link := port.Link()
		return link.Up == (reason == "") && strings.Contains(link.Reason, reason)
	})
}

func (r *rig) receiver(port *ethdev.Port) *ethdev.RxQueue {
	rx, err := port.LeaseRx(0, r.cache)
	testenv.Must(r, err)
	r.Cleanup(rx.Release)
	return rx
}

func TestLinkDownCountsDropsAndDeletionEndsTheQueues(t *testing.T) {
	r := newRig(t)
	port, tx := r.open("net_tap0", ethdev.Config{})
	rx := r.receiver(port)
	ip := func(args string) func() error {
		return func() error {
			_, err := netlab.RunTool(t, r.net, "iproute2", "ip", strings.Fields(args)...)
			return err
		}
	}
	for _, step := range []struct {
		change func() error
		reason string
	}{
		{func() error { return r.net.SetUp("dtap0", false) }, "is down"},
		{func() error { return r.net.SetUp("dtap0", true) }, ""},
		{ip("link set dtap0 carrier off"), "no carrier"},
		{func() error { return r.net.Delete("dtap0") }, "deleted"},
	} {
		testenv.Must(t, step.change())
		r.awaitLink(port, step.reason)
		port.ResetStats()
		r.send(tx)
		porttest.Receive(rx, r.cache)
		if stats := port.Stats(); stats.TxPackets+stats.Drops[ethdev.TxLinkDown] != 1 || (stats.TxPackets == 1) != (step.reason == "") {
			t.Errorf("%q: got %+v", step.reason, stats)
		}
		if gone := step.reason == "deleted"; errors.Is(rx.Err(), unix.ENODEV) != gone || errors.Is(tx.Err(), unix.ENODEV) != gone {
			t.Errorf("%q: the queues gave %v and %v", step.reason, rx.Err(), tx.Err())
		}
	}
}

// Linux holds a tag apart from its frame once it has received it, as the bridge here has.
func TestRaisedMTUTakesEffectAndTagsAreKept(t *testing.T) {
	r := newRig(t)
	_, tx := r.open("net_tap0", ethdev.Config{})
	out, _ := r.open("net_tap1", ethdev.Config{})
	rx := r.receiver(out)
	attrs := netlink.NewLinkAttrs()
	attrs.Name = "bridge"
	bridge := &netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}
	join := func(link netlink.Link) error { return r.net.Netlink.LinkSetMaster(link, bridge) }
	testenv.Must(t, r.net.Netlink.LinkAdd(bridge), r.net.WithLink("dtap0", join), r.net.WithLink("dtap1", join), r.net.SetUp("bridge", true),
		r.net.SetMTU("dtap0", 60000), r.net.SetMTU("dtap1", 60000))
	for _, tags := range [][]byte{nil, {0x81, 0, 0, 1}, {0x88, 0xa8, 0, 2}, {0x88, 0xa8, 0, 3, 0x81, 0, 0, 4}} {
		want := slices.Concat([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2}, tags, []byte{0x88, 0xb5}, pooltest.Noise(1, 60000))
		testenv.Eventually(t, "a frame of the new size crosses", func() bool {
			porttest.Offer(t, tx, r.cache, want)
			return slices.ContainsFunc(porttest.Receive(rx, r.cache), func(got []byte) bool { return bytes.Equal(got, want) })
		})
	}
}

func TestMovedTapIsFollowedAndKeepsNoNamespaceAlive(t *testing.T) {
	r := newRig(t)
	port, tx := r.open("net_tap0,iface=tap", ethdev.Config{})
	home, last := r.net, silentNamespace(t)
	for i, next := range []*netlab.Namespace{silentNamespace(t), silentNamespace(t), home, last} {
		// Takes the tap's index, which must then change.
		testenv.Must(t, netlab.Veth(netlab.End{In: next, Name: "a"}, netlab.End{In: next, Name: "b"}, netlab.VethOptions{}), r.net.Move("tap", next))
		r.net = next
		r.awaitLink(port, "is down")
		testenv.Must(t, next.SetMTU("tap", 3000+i), next.SetUp("tap", true))
		r.awaitLink(port, "")
		testenv.Eventually(t, "the MTU follows", func() bool { return port.Info().MTU == 3000+i })
		mac := packet.RandomMAC()
		testenv.Must(t, port.SetMTU(4000+i), port.SetMAC(mac))
		r.send(tx)
		if attrs := r.attrs("tap"); attrs.MTU != 4000+i || !bytes.Equal(attrs.HardwareAddr, mac[:]) || attrs.Statistics.RxPackets != uint64(i+1) || r.attrs("b").MTU != 1500 {
			t.Errorf("after move %d the tap is %+v", i, attrs)
		}
	}
	last.Close()
	r.awaitLink(port, "deleted")
}

// No event tells of a namespace's end, and those of other interfaces must not hide it.
func TestMovedTapIsSeenToGoAmidOtherEvents(t *testing.T) {
	r := newRig(t)
	port, _ := r.open("net_tap0,iface=tap", ethdev.Config{})
	away := silentNamespace(t)
	testenv.Must(t, netlab.Veth(netlab.End{In: r.net, Name: "a"}, netlab.End{In: r.net, Name: "b"}, netlab.VethOptions{}), r.net.Move("tap", away))
	r.awaitLink(port, "is down")
	away.Close()
	mtu := 0
	testenv.Eventually(t, "the tap is known to be deleted", func() bool {
		mtu ^= 1
		testenv.Must(t, r.net.SetMTU("a", 2000+mtu))
		return strings.Contains(port.Link().Reason, "deleted")
	})
}

func TestLackOfDescriptorsNamesItsRemedy(t *testing.T) {
	r := newRig(t)
	var limit unix.Rlimit
	testenv.Must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit), unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: limit.Max}))
	defer func() { testenv.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	for _, device := range []string{"net_tap0", "net_af_packet0,iface=lo,framecnt=2"} {
		if _, err := r.try(device, ethdev.Config{Queues: 64}); !errors.Is(err, unix.EMFILE) || strings.Count(err.Error(), "ulimit -n") != 1 || strings.Contains(err.Error(), "modprobe") {
			t.Errorf("%s: got %v", device, err)
		}
	}
}
