package tap_test

import (
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

type rig struct {
	*testing.T
	net   *netlab.Namespace
	rt    *eal.Runtime
	cache *mbuf.Cache
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, net: silentNamespace(t), cache: pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{}))}
	r.rt = porttest.RuntimeWith(t, eal.Config{})
	return r
}

func (r *rig) try(device string, config ethdev.Config) (port *ethdev.Port, err error) {
	config.Pool = r.cache.Pool()
	err = r.net.Do(func() error {
		port, err = ethdev.Open(r.rt, device, config)
		return err
	})
	return port, err
}

// open leases the port's last transmit queue.
func (r *rig) open(device string, config ethdev.Config) (*ethdev.Port, *ethdev.TxQueue) {
	port, err := r.try(device, config)
	testenv.Must(r, err)
	_, queues := port.QueueCounts()
	tx, err := port.LeaseTx(queues-1, r.cache)
	testenv.Must(r, err)
	r.Cleanup(tx.Release)
	return port, tx
}

func (r *rig) send(tx *ethdev.TxQueue) {
	frame := slices.Concat([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5}, make([]byte, 46))
	tx.SendOrDrop([]mbuf.Buf{pooltest.Packet(r, r.cache, frame)})
}

// attrs is nil if there is no such interface.
func (r *rig) attrs(name string) *netlink.LinkAttrs {
	if link, err := r.net.Netlink.LinkByName(name); err == nil {
		return link.Attrs()
	}
	return nil
}

func TestNamesAndAddresses(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct{ device, name, mac string }{
		{"net_tap0,mac=fixed", "dtap0", "02:64:74:61:70:30"},
		{"net_tap1,mac=FIXED", "dtap1", "02:64:74:61:70:31"},
		{"net_tap2,iface=mine,mac=02:00:00:00:00:aa", "mine", "02:00:00:00:00:aa"},
	} {
		port, tx := r.open(c.device, ethdev.Config{TxQueues: 3})
		r.send(tx)
		attrs := r.attrs(c.name)
		if attrs == nil || attrs.HardwareAddr.String() != c.mac || attrs.Statistics.RxPackets != 1 || port.Info().MAC.String() != c.mac {
			t.Errorf("%s: got %+v on %+v", c.device, port.Info(), attrs)
		}
	}
}

func TestInterfaceGoesWithThePortUnlessPersistent(t *testing.T) {
	r := newRig(t)
	for _, step := range []struct {
		keys  string
		stays bool
	}{{"", false}, {",persist", true}, {"", true}} {
		port, _ := r.open("net_tap0,iface=tap"+step.keys, ethdev.Config{Queues: 2})
		testenv.Must(t, port.Close()) // with a queue still leased
		if stays := r.attrs("tap") != nil; stays != step.stays {
			t.Errorf("with keys %q, that the interface stays is %v", step.keys, stays)
		}
	}
	if _, err := r.try("net_tap0,iface=failed,persist", ethdev.Config{MTU: 1}); err == nil || r.attrs("failed") != nil {
		t.Errorf("got %v, and want an error and no interface", err)
	}
}

func TestKernelDropsAreMissed(t *testing.T) {
	r := newRig(t)
	port, _ := r.open("net_tap0", ethdev.Config{Depth: 16})
	_, linux := r.open("net_af_packet0,iface=dtap0,qdisc_bypass=1", ethdev.Config{})
	for range 100 {
		r.send(linux)
	}
	testenv.Eventually(t, "the drops are counted", func() bool { return port.Stats().RxMissed == 100-16 })
}

func TestRestartKeepsTheInterface(t *testing.T) {
	r, elsewhere := newRig(t), netlab.ForTest(t)
	port, tx := r.open("net_tap0,iface=tap", ethdev.Config{})
	r.send(tx)
	tx.Release()
	if got := port.DeviceCounters()["linux_rx_packets"]; got != 1 {
		t.Errorf("Linux counted %d packets, want 1", got)
	}
	testenv.Must(t, r.net.Move("tap", elsewhere), elsewhere.SetUp("tap", true), elsewhere.AddAddress("tap", "192.0.2.1/24", "2001:db8::1/64"))
	testenv.Must(t, port.SetLinkUp(false))
	for _, queues := range []int{3, 2} {
		testenv.Must(t, port.Stop(), port.Start(t.Context(), ethdev.QueueConfig{Queues: queues, Depth: 64 << queues}))
		testenv.Must(t, elsewhere.WithLink("tap", func(link netlink.Link) error {
			addresses, err := elsewhere.Netlink.AddrList(link, netlink.FAMILY_ALL)
			addresses = slices.DeleteFunc(addresses, func(a netlink.Addr) bool { return a.IP.IsLinkLocalUnicast() })
			if tap := link.(*netlink.Tuntap); len(addresses) != 2 || tap.Queues != queues || tap.TxQLen != 64<<queues || tap.RawFlags&unix.IFF_LOWER_UP != 0 {
				t.Errorf("with %d queues and the link down, the interface is %+v with %v", queues, tap, addresses)
			}
			return err
		}))
	}
	if r.attrs("tap") != nil {
		t.Error("a second tap was made in the first namespace")
	}
}
