package mlx5_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/tool/selftest"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
)

// A frame's size says where it is meant to go.
const toWire, toHost, toVF = 101, 203, 305

// TestSwitchdev is BlueField's Arm side, where the wire and the host's functions all
// return what they get. Linux marks a frame's source on one firmware, and not on the other.
func TestSwitchdev(t *testing.T) {
	for kernel, metadata := range map[string]bool{"6.1": false, "6.12": true} {
		t.Run(kernel, func(t *testing.T) {
			if guest.Inside() {
				checkSwitchdev(t)
				return
			}
			var mu sync.Mutex
			seen := map[[2]int]int{} // by place and size
			see := func(place int, frame []byte) []byte {
				mu.Lock()
				defer mu.Unlock()
				seen[[2]int{place, len(frame)}]++
				return frame
			}
			m := hostModel(t, mlx5model.Config{Profile: "bf3", EmbeddedCPU: true, Switch: &mlx5model.Switch{
				Metadata: metadata, HostVFs: 2,
				Host: func(vport uint32, frame []byte) []byte { return see([]int{toHost, 0, toVF}[vport], frame) },
			}})
			m.SetPeer(func(frame []byte) { m.Inject(see(toWire, frame)) })
			bootHost(t, kernel, m)
			mu.Lock()
			defer mu.Unlock()
			for _, place := range []int{toWire, toHost, toVF, 0} {
				for _, size := range []int{toWire, toHost, toVF} {
					if n := seen[[2]int{place, size}]; (n > 0) != (place == size) {
						t.Errorf("%d frames for place %d went to place %d", n, size, place)
					}
				}
			}
		})
	}
}

func checkSwitchdev(t *testing.T) {
	address := pciproxy.Address(0)
	host := address + "_representor_hpf"
	within(t, "legacy mode", address, eal.Config{}, func(g *uverbsGuest) {
		_, err := ethdev.Open(g.rt, host, ethdev.Config{})
		g.wantRefusal(err, "devlink dev eswitch set pci/"+address+" mode switchdev")
	})
	device, err := netlink.DevLinkGetDeviceByName("pci", address)
	if err == nil {
		err = netlink.DevLinkSetEswitchMode(device, "switchdev")
	}
	if err != nil {
		t.Fatal(err)
	}
	within(t, "ports", address, eal.Config{}, func(g *uverbsGuest) {
		checkSwitchPorts(g.openPort(), g.portAt(host), g.portAt(address+"_representor_vf1"))
	})
	within(t, "crypto", address, eal.Config{}, (*uverbsGuest).checkCrypto)
	within(t, "regex", address, eal.Config{}, (*uverbsGuest).checkRegex)
	within(t, "refusals", address, eal.Config{}, func(g *uverbsGuest) {
		_, err := ethdev.Open(g.rt, address+"_representor_vf7", ethdev.Config{})
		g.wantRefusal(err, "no such representor", "c1pf0hpf")
		_, err = mlx5.Open(g.rt, host, mlx5.ClassCrypto)
		g.wantRefusal(err, "for crypto, open "+address)
		if _, err = mlx5.Open(g.rt, address, mlx5.ClassVDPA); !errors.Is(err, errors.ErrUnsupported) {
			g.Errorf("vDPA: %v", err)
		}
	})
	checkSelftest(t, selftest.Config{EAL: eal.Config{Devices: []string{address + ",class=eth,representor=[65535]"}}}, "switchdev", "representor switchdev")
	checkSelftest(t, selftest.Config{EAL: eal.Config{Devices: []string{host}}, Loopback: true}, "representor switchdev")
}

func checkSwitchPorts(wire, host, vf *uverbsPort) {
	if mac := linkAt(host.T, "phys_port_name", "c1pf0").Attrs().HardwareAddr; host.port.Info().MAC != packet.MAC(mac) {
		host.Errorf("the representor has address %v, and its interface %v", host.port.Info().MAC, mac)
	}
	each := func() {
		for _, to := range []packet.MAC{{2, 9, 9, 9, 9, 9}, {1, 0, 0x5e, 0, 0, 9}} {
			wire.exchange(to, toWire, toWire, toWire)
			host.exchange(to, toHost, toHost, toHost)
			vf.exchange(to, toVF, toVF, toVF)
			vf.wantNothing()
			wire.wantNothing()
			host.wantNothing()
		}
	}
	wire.must(wire.port.SetPromiscuous(true), host.port.SetPromiscuous(true), vf.port.SetPromiscuous(true))
	each()

	// A rule that drops everything drops only its own port's frames.
	rule, err := host.port.AddRule(flow.Rule{Drop: true})
	host.must(err)
	wire.exchange(wire.port.Info().MAC, toWire)
	host.send(host.frame(host.port.Info().MAC, toHost))
	testenv.Eventually(host, "the rule's drop", func() bool { return host.port.Stats().Drops[ethdev.RxRuleDrop] == 1 })
	host.must(host.port.RemoveRule(rule))
	each()

	// Each transmit queue has its own rule in the e-switch.
	second, err := wire.port.LeaseTx(1, wire.cache)
	wire.must(err)
	defer second.Release()
	wire.tx = second
	each()

	// Linux has the frames that no port wants.
	host.must(host.port.SetPromiscuous(false))
	host.sendToKernel(host.frame(packet.MAC{2, 9, 9, 9, 9, 9}, toHost), linkAt(host.T, "phys_port_name", "c1pf0"))
	wire.wantNothing()
}
