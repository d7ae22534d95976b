package nics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/packet"
)

func TestIgbOnQEMU(t *testing.T) {
	config := guest.Config{NewQEMU: true, IOMMU: guest.FullIOMMU, Modules: []string{"igb"}, Programs: []string{"./cmd/gopmd"},
		Args: []string{"-device", "pcie-root-port,id=root,slot=1,addr=4"}} // virtual functions need a bus of their own
	mac := packet.MAC{2, 0, 0, 0, 0, 1}
	pf := nic{plugQEMU(t, &config, "igb,bus=root,mac="+mac.String()), "0000:01:00.0", mac, 9000}
	plugPair(&config, "igb", "igb")
	m := boot(t, config)

	t.Run("PF", func(t *testing.T) {
		m.bind(t, pf, "vfio-pci")
		m.checkGopmd(t, pf, "", 16)
		m.checkLinuxThroughGopmd(t, pf, "")
	})
	t.Run("SelfTest", func(t *testing.T) {
		m.run(t, "gopmd devices bind 00:06.0 00:08.0")
		m.checkSelfTest(t)
	})
	t.Run("VF", func(t *testing.T) {
		m.bind(t, pf, "igb")
		name := strings.TrimSpace(m.run(t, "ls /sys/bus/pci/devices/%s/net", pf.address))
		vf := nic{pf.wire, "0000:01:10.0", packet.MAC{2, 0, 0, 0, 0, 2}, 9000}
		m.run(t, "echo 1 >/sys/bus/pci/devices/%s/sriov_numvfs; ip link set %s up; ip link set %[2]s vf 0 mac %v", pf.address, name, vf.mac)
		m.bind(t, vf, "vfio-pci")
		m.checkLinuxThroughGopmd(t, vf, ",vlan=7")

		stop := m.start(t, fmt.Sprintf("gopmd fwd -l 0 -a %s -- --stats-period=0 %s", vf.address, macswapOptions(vf, 1)))
		defer func() { wantCleanExit(t, stop()) }()
		m.checkMACSwap(t, vf)
		m.run(t, "ip link set %s down; timeout 100 sh -c 'until grep \"physical function is down\" log; do sleep 0.1; done'; ip link set %[1]s up", name)
		m.checkMACSwap(t, vf)
	})
	if log := m.run(t, "dmesg"); strings.Contains(log, "fault reason") || strings.Contains(log, "Unhandled Msg") {
		t.Errorf("the IOMMU or the PF's driver objects:\n%s", log)
	}
}
