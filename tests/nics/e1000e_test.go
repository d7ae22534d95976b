package nics

import (
	"testing"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/packet"
)

func TestE1000eOnQEMU(t *testing.T) {
	plug := func(t *testing.T, config *guest.Config) nic {
		mac := packet.MAC{2, 0, 0, 0, 0, 1}
		config.Programs = []string{"./cmd/gopmd"}
		return nic{plugQEMU(t, config, "e1000e,addr=4,mac="+mac.String()), "0000:00:04.0", mac, 9000}
	}
	t.Run("vfio-pci", func(t *testing.T) {
		config := guest.Config{IOMMU: guest.FullIOMMU, NewQEMU: true} // QEMU 7.2 cuts TCP into IP fragments
		n := plug(t, &config)
		plugPair(&config, "e1000e", "e1000e")
		m := boot(t, config)
		m.run(t, "gopmd devices bind 00:06.0 00:08.0")
		m.checkSelfTest(t)
		m.bind(t, n, "vfio-pci")
		m.checkLinuxThroughGopmd(t, n, "")
	})
	t.Run("uio_pci_generic", func(t *testing.T) {
		config := guest.Config{Modules: []string{"e1000e"}}
		n := plug(t, &config)
		m := boot(t, config)
		m.bind(t, n, "uio_pci_generic")
		func() {
			stop := m.start(t, "gopmd fwd -l 0 -a 00:04.0 -- --stats-period=0 "+macswapOptions(n, 1))
			defer func() { t.Log(stop()) }()
			m.checkMACSwap(t, n)
			m.run(t, "kill -9 $(cat pid); until [ -s status ]; do sleep 0.1; done") // the device keeps its rings
		}()
		m.checkGopmd(t, n, "", 2)
		m.bind(t, n, "e1000e")
		n.mtu = 1500
		m.checkLinux(t, n) // the adapter is left fit for use
	})
}
