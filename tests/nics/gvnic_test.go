package nics

import (
	"testing"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/gvnicsim"
)

const (
	gvnicQueues, gvnicMTU = 2, 8896

	gvnicTeardown = `(DESTROY_[RT]X_QUEUE|UNREGISTER_PAGE_LIST|DECONFIGURE_DEVICE_RESOURCES|REPORT_STATS length=0 )`
	gvnicResets   = "gopmd only resets the device, which releases everything (gve.rst); the others do that last"
)

var gvnicMAC = packet.MAC{2, 0, 0, 0, 0, 1}

// gvnic is a device whose format can be changed, so that one boot serves both.
type gvnic struct {
	*gvnicsim.Model
	bus sim.Bus
}

func newGVNICModel(t *testing.T, dqo bool) *gvnicsim.Model {
	model, err := gvnicsim.New(gvnicsim.Config{MAC: gvnicMAC, Pairs: gvnicQueues, MTU: gvnicMTU, DQO: dqo})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, model.Err()) })
	return model
}

func (g *gvnic) Connect(bus sim.Bus) {
	g.bus = bus
	g.Model.Connect(bus)
}

// use is for when no driver has the device open.
func (g *gvnic) use(t *testing.T, dqo bool) {
	model := newGVNICModel(t, dqo)
	g.bus.Do(func() {
		g.Model = model
		model.Connect(g.bus)
	})
}

func bootGVNIC(t *testing.T, config guest.Config, dqo bool) (*machine, *gvnic, nic) {
	g := &gvnic{Model: newGVNICModel(t, dqo)}
	config.Programs = []string{"./cmd/gopmd"}
	return boot(t, config, g), g, nic{g, pciproxy.Address(0), gvnicMAC, gvnicMTU}
}

// Linux drives each format, and then gopmd does, through uio_pci_generic and so without interrupts.
func TestLinuxOnGVNIC(t *testing.T) {
	m, g, n := bootGVNIC(t, guest.Config{Kernel: "6.12", Modules: []string{"gve"}}, true)
	explained := map[string]string{
		`only Linux: ` + gvnicTeardown:         gvnicResets,
		`only Linux: QUERY_RSS`:                "gopmd sets all of RSS, and so need not read it",
		`only Linux: CONFIGURE_RSS types=0xd2`: "Linux hashes only TCP and UDP",
		`only gopmd: CONFIGURE_RSS types=0xd7`: "like DPDK, gopmd also hashes other packets by their addresses",
	}
	check := func(format string) {
		name := m.checkLinux(t, n)
		t.Log("Linux passed traffic with", format)
		testenv.WantText(t, m.run(t, "ethtool %s; ethtool -X %[1]s equal 2 hfunc toeplitz hkey $(seq -s : 10 49)", name), "Speed: 32000Mb/s")
		m.bind(t, n, "uio_pci_generic")
		theirs := g.Commands()
		m.checkGopmd(t, n, "", gvnicQueues)
		compareTraces(t, "Linux", theirs, g.Commands(), explained)
	}
	check("DQO")
	g.use(t, false)
	m.bind(t, n, "gve")
	check("GQI")
}

// Only GQI has DPDK as a witness: 22.11 has no DQO and registers a bad page list, and 24.11 crashes on
// receiving with DQO. gopmd drives both formats through vfio-pci here, with interrupts.
func TestDPDKOnGVNIC(t *testing.T) {
	m, g, n := bootGVNIC(t, guest.Config{IOMMU: guest.DMAOnlyIOMMU}, false)
	m.bind(t, n, "vfio-pci")
	standard := n
	standard.mtu = 1500 // DPDK's driver does not offer to scatter frames
	m.checkDPDK(t, standard, "24.11", "", gvnicQueues, "")
	theirs := g.Commands()
	m.checkGopmd(t, n, "", gvnicQueues)
	compareTraces(t, "DPDK", theirs, g.Commands(), map[string]string{
		`only DPDK: ` + gvnicTeardown: gvnicResets,
		`only DPDK: REGISTER_PAGE_LIST .* size=0$|only gopmd: REGISTER_PAGE_LIST .* size=4096`: "gopmd states the page size, as Linux 6.12 does",
		`only gopmd: CONFIGURE_RSS`: "DPDK keeps the device's own key until a program gives another",
	})
	m.checkLinuxThroughGopmd(t, n, "")
	g.use(t, true)
	m.checkLinuxThroughGopmd(t, n, "")
}
