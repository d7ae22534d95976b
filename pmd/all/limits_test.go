package all_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	_ "github.com/gopmd/gopmd/internal/sim/e1000model"
	_ "github.com/gopmd/gopmd/internal/sim/vmxnet3model"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/afpacket"
	"github.com/gopmd/gopmd/pmd/net/afxdp"
	"github.com/gopmd/gopmd/pmd/net/memif"
	"github.com/gopmd/gopmd/pmd/net/mlx5net"
	"github.com/gopmd/gopmd/pmd/net/null"
	"github.com/gopmd/gopmd/pmd/net/pcap"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
	"github.com/gopmd/gopmd/pmd/net/tap"
	"github.com/gopmd/gopmd/pmd/net/vhost"
	"github.com/gopmd/gopmd/pmd/net/virtio"
	"github.com/gopmd/gopmd/sim"
	_ "github.com/gopmd/gopmd/sim/enasim"
	_ "github.com/gopmd/gopmd/sim/gvnicsim"
	_ "github.com/gopmd/gopmd/sim/iavfsim"
	_ "github.com/gopmd/gopmd/sim/ixgbesim"
	_ "github.com/gopmd/gopmd/sim/mlx5sim"
	_ "github.com/gopmd/gopmd/sim/virtionet"
)

// limited has devices of every driver. One without a name is a model.
var limited = []struct {
	driver, device, model string
	member                string
	queues, maxDepth      int
}{
	{driver: "net_af_packet", device: "net_af_packet0,iface=a,qpairs=3,framesz=128", queues: 3, maxDepth: 32768},
	{driver: "net_af_xdp", device: "net_af_xdp0,iface=a,start_queue=1", queues: 2, maxDepth: 32768},
	{driver: "net_bonding", device: "net_bonding0,mode=1,member=net_af_packet0", member: "net_af_packet0,iface=a,qpairs=3,framesz=128", queues: 3, maxDepth: 32768},
	{driver: "net_e1000_em", model: "e1000e", queues: 2, maxDepth: 4096},
	{driver: "net_e1000_igb", model: "igb", queues: 16, maxDepth: 4096},
	{driver: "net_e1000_igb_vf", model: "igbvf", queues: 1, maxDepth: 4096},
	{driver: "net_gve", model: "gvnic,pairs=3", queues: 3, maxDepth: 4096},
	{driver: "net_gve", model: "gvnic,format=dqo", queues: 8, maxDepth: 4096},
	{driver: "net_iavf", model: "iavf", queues: 16, maxDepth: 4096},
	{driver: "net_ena", model: "ena,pairs=3", queues: 3, maxDepth: 8192},
	{driver: "net_ixgbe", model: "ixgbe", queues: 16, maxDepth: 4096},
	{driver: "net_ixgbe_vf", model: "ixgbe_vf", queues: 4, maxDepth: 4096},
	{driver: "net_memif", device: "net_memif0,role=server,socket=PATH", queues: 256, maxDepth: 16384},
	{driver: "net_mlx5", model: "mlx5", queues: 256, maxDepth: 32768},
	{driver: "net_null", device: "net_null0", queues: 1024, maxDepth: 32768},
	{driver: "net_pcap", device: "net_pcap0,tx_pcap=PATH", queues: 1024, maxDepth: 32768},
	{driver: "net_ring", device: "net_ring0", queues: 1024, maxDepth: 32768},
	{driver: "net_tap", device: "net_tap0", queues: 256, maxDepth: 16384},
	{driver: "net_vhost", device: "net_vhost0,iface=PATH", queues: 128, maxDepth: 32768},
	{driver: "net_vhost", device: "net_vhost0,queues=2,iface=PATH", queues: 2, maxDepth: 32768},
	{driver: "net_virtio", model: "virtio,pairs=5,ring_size=512", queues: 5, maxDepth: 512},
	{driver: "net_virtio", model: "virtio,offer_control=0", queues: 1, maxDepth: 1024},
	{driver: "net_virtio_user", device: "net_virtio_user0,path=PATH", queues: 128, maxDepth: 32768},
	{driver: "net_vmxnet3", model: "vmxnet3", queues: 8, maxDepth: 4096},
	{driver: "virtio_user", device: "virtio_user0,queues=2,path=PATH", queues: 2, maxDepth: 32768},
}

func simulate(t *testing.T, model string) (rt *eal.Runtime, device string) {
	if !barrier.HasDMA || !barrier.HasMMIO {
		t.Skip("this architecture cannot drive PCI devices")
	}
	host := sim.New(sim.Config{})
	t.Cleanup(func() { testenv.Must(t, host.Close()) })
	rt = porttest.RuntimeWith(t, eal.Config{Host: host, Sim: []string{model}})
	return rt, rt.Config().Devices[0]
}

func TestOpenTakesWhatLimitsPromise(t *testing.T) {
	untested := ethdev.Drivers()
	for _, c := range limited {
		untested = slices.DeleteFunc(untested, func(name string) bool { return name == c.driver })
		t.Run(c.device+c.model, func(t *testing.T) {
			do := func(f func() error) error { return f() }
			switch c.driver {
			case "net_tap":
				netlab.NeedTap(t)
				fallthrough
			case "net_af_packet", "net_af_xdp", "net_bonding":
				do = netlab.SilentPair(t, netlab.VethOptions{Queues: 3}).Do
			}
			var rt *eal.Runtime
			device := strings.Replace(c.device, "PATH", testenv.SocketPath(t), 1)
			if c.model != "" {
				rt, device = simulate(t, c.model)
			} else {
				rt = porttest.Runtime(t, strings.Fields(c.member)...)
			}
			testenv.Must(t, do(func() error { return checkLimits(rt, c.driver, device, c.queues, c.maxDepth) }))
		})
	}
	if len(untested) > 0 {
		t.Errorf("the table lacks %v", untested)
	}
}

func checkLimits(rt *eal.Runtime, driver, device string, queues, maxDepth int) error {
	promised, err := ethdev.LimitsOf(rt, device)
	if err != nil {
		return err
	}
	if promised.MaxQueues != queues || promised.MaxDepth != maxDepth {
		return fmt.Errorf("limits %+v, want %d queues and %d descriptors", promised, queues, maxDepth)
	}

	_, notOnBus := rt.LookupPCI(device)
	open := func(config ethdev.Config) (err error) {
		needs, _ := ethdev.NeedsOf(rt, device, config)
		layout := mbuf.PoolConfig{Size: needs.Queues*needs.RingBuffers + 1024, WithinPage: needs.WithinPage}
		if config.Pool, err = mbuf.NewPool(rt.Memory(), layout); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, config.Pool.Close()) }()
		port, err := ethdev.Open(rt, device, config)
		if err != nil {
			return fmt.Errorf("%d queues of %d descriptors: %w", config.Queues, config.Depth, err)
		}
		now, err := ethdev.LimitsOf(rt, device)
		if err == nil && !reflect.DeepEqual(now, promised) {
			err = fmt.Errorf("the open device has limits %+v, and had %+v", now, promised)
		}
		if link := port.Link(); err == nil && notOnBus == nil && !link.Up {
			err = fmt.Errorf("asking for limits took the link down: %s", link.Reason)
		}
		return errors.Join(err, port.Close())
	}
	// net_mlx5 promises less than it may get, as others share the doorbell pages.
	if driver != "net_mlx5" && open(ethdev.Config{Queues: promised.MaxQueues + 1, Depth: promised.MinDepth}) == nil {
		return fmt.Errorf("it opens with more than %d queues", promised.MaxQueues)
	}
	return errors.Join(open(ethdev.Config{Queues: promised.MaxQueues, Depth: promised.MinDepth}), open(ethdev.Config{Depth: promised.MaxDepth}))
}

func TestTypedOpenMakesAPoolThatFits(t *testing.T) {
	const deep = 8192
	var zero ethdev.Config
	type opened = *ethdev.Port
	for name, c := range map[string]struct {
		model   string
		buffers int // that the rings can hold
		open    func(rt *eal.Runtime, at string) (opened, error)
	}{
		"null": {open: func(rt *eal.Runtime, _ string) (opened, error) { return null.Open(rt, null.Options{}, zero) }},
		"pcap": {open: func(rt *eal.Runtime, at string) (opened, error) {
			return pcap.Open(rt, pcap.Options{Outputs: []string{at}}, zero)
		}},
		"vhost": {open: func(rt *eal.Runtime, at string) (opened, error) {
			return vhost.Open(rt, vhost.Options{Socket: at}, zero)
		}},
		"ring pair": {buffers: 2 * deep, open: func(rt *eal.Runtime, _ string) (opened, error) {
			_, b, err := ringnet.OpenPair(rt, ringnet.Options{}, ringnet.Options{}, ethdev.Config{Depth: deep})
			return b, err
		}},
		"memif": {buffers: 2 * deep, open: func(rt *eal.Runtime, at string) (opened, error) {
			return memif.Open(rt, memif.Options{Socket: at, ZeroCopy: true, SharePool: true, RingSize: deep}, zero)
		}},
		"virtio-user": {buffers: 2 * deep, open: func(rt *eal.Runtime, at string) (opened, error) {
			return virtio.OpenUser(rt, virtio.UserOptions{Socket: at, SharePool: true, Rings: virtio.Rings{Size: deep}}, zero)
		}},
		"virtio": {"virtio,ring_size=8192", 2 * deep, func(rt *eal.Runtime, at string) (opened, error) {
			return virtio.Open(rt, virtio.Options{Address: at, Rings: virtio.Rings{Size: deep}}, zero)
		}},
		"mlx5": {"mlx5", 1024, func(rt *eal.Runtime, at string) (opened, error) {
			return mlx5net.Open(rt, mlx5net.Options{Address: at}, zero)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var rt *eal.Runtime
			at := testenv.SocketPath(t)
			if c.model != "" {
				rt, at = simulate(t, c.model)
			} else {
				rt = porttest.Runtime(t)
			}
			port, err := c.open(rt, at)
			testenv.Must(t, err)
			if size := port.Pool().Size(); size <= c.buffers {
				t.Errorf("the pool has %d buffers, and the rings alone hold %d", size, c.buffers)
			}
		})
	}
}

func TestTypedOpenOfLinuxInterfacesTakesZeroConfig(t *testing.T) {
	netlab.NeedTap(t)
	n, rt := netlab.SilentPair(t, netlab.VethOptions{}), porttest.Runtime(t)
	testenv.Must(t, n.Do(func() error {
		_, packetErr := afpacket.Open(rt, afpacket.Options{Interface: "a"}, ethdev.Config{})
		_, xdpErr := afxdp.Open(rt, afxdp.Options{Interface: "b"}, ethdev.Config{})
		_, tapErr := tap.Open(rt, tap.Options{}, ethdev.Config{})
		return errors.Join(packetErr, xdpErr, tapErr)
	}))
}
