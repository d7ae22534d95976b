package nics

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

func TestIgbOnQEMU(t *testing.T) {
	config := guest.Config{NewQEMU: true, IOMMU: guest.FullIOMMU, Modules: []string{"igb"}, Programs: []string{"./cmd/gopmd"},
		Args: []string{"-device", "pcie-root-port,id=root,slot=1,addr=4"}} // virtual functions need a bus of their own
	mac := packet.MAC{2, 0, 0, 0, 0, 1}
	pf := nic{plugQEMU(t, &config, "igb,bus=root,mac="+mac.String()), "0000:01:00.0", mac, 9000}
	e1000Pair(&config, "igb")
	m := boot(t, config)

	t.Run("PF", func(t *testing.T) {
		m.bind(t, pf, "vfio-pci")
		m.checkGopmd(t, pf, "", 16)
		m.checkLinuxThroughGopmd(t, pf, "")
		m.e1000SelfTest(t, "vfio-pci")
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

// e1000Pair cables two of QEMU's adapters together, at 00:11.0 and 00:12.0.
func e1000Pair(config *guest.Config, device string) {
	for i := range 2 {
		config.Args = append(config.Args, "-netdev", fmt.Sprint("hubport,hubid=0,id=pair", i), "-device", fmt.Sprintf("%s,romfile=,netdev=pair%d,addr=%#x", device, i, 0x11+i))
	}
}

func (m *machine) e1000SelfTest(t *testing.T, driver string) {
	t.Helper()
	var report struct {
		Devices []struct {
			Steps []struct{ ID, Name, Result, Reason string }
		}
	}
	m.run(t, "gopmd devices bind --driver %s 00:11.0 00:12.0", driver)
	testenv.Must(t, json.Unmarshal([]byte(m.run(t, "gopmd selftest -a 00:11.0 -a 00:12.0 --loopback --json 2>/dev/null || true")), &report))
	var passed []string
	for _, device := range report.Devices {
		for _, step := range device.Steps {
			if step.Result == "pass" {
				passed = append(passed, step.Name)
			} else if step.Result == "fail" {
				t.Errorf("%+v", step)
			} else {
				t.Logf("%+v", step)
			}
		}
	}
	for _, name := range []string{"frames", "chained", "checksum", "vlan", "segmentation", "jumbo"} {
		if !slices.Contains(passed, name) {
			t.Errorf("the self-test's step %q did not pass", name)
		}
	}
}
