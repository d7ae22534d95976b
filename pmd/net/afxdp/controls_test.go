package afxdp

import (
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

func TestDeviceCounters(t *testing.T) {
	const sent, ring = 300, 256
	l := newLab(t, netlab.VethOptions{})
	a, b := l.open("a", ethdev.Config{}), l.open("b", ethdev.Config{})
	b.addRule(onPort(1, true))
	for i := range sent + 1 { // one at a time, so that the veth's own ring never fills
		if i == sent {
			a.send(0, udpTo(1))
		} else {
			a.send(0, udpTo(2))
		}
		testenv.Eventually(t, "the driver counts the frame", func() bool { return b.DeviceCounters()["rx_queue_0_xdp_packets"] == uint64(i+1) })
	}
	c := b.DeviceCounters()
	if c["linux_rx_packets"] != sent+1 || c["rx_queue_0_xdp_redirect"] != ring || c["xsk_rx_dropped"]+c["xsk_rx_ring_full"] != sent-ring {
		t.Errorf("%v", c)
	}
}

func TestListsReachTheInterface(t *testing.T) {
	l := newLab(t, netlab.VethOptions{})
	b := l.open("b", ethdev.Config{})
	listed := func() bool {
		output, err := netlab.RunTool(t, l.net, "iproute2", "ip", "maddress", "show", "dev", "b")
		l.must(err)
		return strings.Contains(output, "03:00:00:00:00:07")
	}
	if l.must(b.SetFilter(ethdev.Filter{Multicast: []packet.MAC{{3, 5: 7}}})); !listed() || l.attrs("b").Allmulti != 0 {
		t.Error("Linux lacks the group, or takes every one")
	}
	if l.must(b.SetFilter(ethdev.Filter{AllMulticast: true})); listed() || l.attrs("b").Allmulti == 0 {
		t.Error("Linux has kept the group, or does not take every one")
	}
}
