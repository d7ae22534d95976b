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
	shows := func(text string, args ...string) bool {
		output, err := netlab.RunTool(t, l.net, "iproute2", "ip", append(args, "show", "dev", "b")...)
		l.must(err)
		return strings.Contains(output, text)
	}
	for _, f := range []ethdev.Filter{{Multicast: []packet.MAC{{3, 5: 7}}}, {AllMulticast: true}, {}} {
		l.must(b.SetFilter(f))
		if group, all := shows("03:00:00:00:00:07", "maddress"), shows("allmulti 1", "-details", "link"); group != (f.Multicast != nil) || all != f.AllMulticast {
			t.Errorf("with %+v, Linux has the group: %v, and takes every group: %v", f, group, all)
		}
	}
}
