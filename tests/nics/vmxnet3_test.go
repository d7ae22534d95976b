package nics

import (
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/sim/vmxnet3model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

func plugVmxnet3(t *testing.T, config *guest.Config) nic {
	mac := packet.MAC{2, 0, 0, 0, 0, 1}
	config.Modules, config.Programs = []string{"vmxnet3"}, []string{"./cmd/gopmd"}
	return nic{plugQEMU(t, config, "vmxnet3,addr=0x10,mac="+mac.String()), "0000:00:10.0", mac, 9000}
}

func TestVmxnet3OnQEMU(t *testing.T) {
	t.Run("vfio-pci", func(t *testing.T) {
		config := guest.Config{IOMMU: guest.FullIOMMU, NewQEMU: true} // QEMU 7.2 cuts TCP into IP fragments
		n := plugVmxnet3(t, &config)
		plugPair(&config, "vmxnet3", "vmxnet3")
		m := boot(t, config)
		m.run(t, "gopmd devices bind 00:10.0 00:06.0 00:08.0")
		m.checkGopmd(t, n, "", 3)
		m.checkSelfTest(t, "loopback.9") // QEMU has no RSS
		m.checkLinuxThroughGopmd(t, n, "")
		if log := m.run(t, "dmesg"); strings.Contains(log, "fault reason") {
			t.Errorf("the IOMMU refused the device:\n%s", log)
		}
	})
	t.Run("uio_pci_generic", func(t *testing.T) {
		var config guest.Config
		n := plugVmxnet3(t, &config)
		plugPair(&config, "vmxnet3", "virtio-net-pci")
		m := boot(t, config)
		m.followCloudGuide(t, "00:06.0", "00:08.0")
		m.followCloudGuide(t, "00:08.0", "00:06.0")
		m.bind(t, n, "uio_pci_generic")
		stop := m.start(t, "gopmd fwd -a 00:10.0 -- --forward-mode=macswap --max-pkt-len=9018")
		m.checkMACSwap(t, n)
		m.run(t, "kill -9 $(cat pid); until [ -s status ]; do sleep 0.1; done") // the device keeps its rings
		stop()
		m.checkGopmd(t, n, "", 1)
	})
}

// followCloudGuide takes the steps of docs/cloud.md. Linux plays the other machine, on the peer.
func (m *machine) followCloudGuide(t *testing.T, address, peer string) {
	t.Helper()
	interfaceOf := func(address string) string {
		return strings.TrimSpace(m.run(t, "basename $(find /sys/bus/pci/devices/0000:%s/ -path '*/net/*' -prune)", address))
	}
	ours, theirs := interfaceOf(address), interfaceOf(peer)
	m.run(t, `gopmd hugepages reserve 256M; gopmd doctor; gopmd devices
cat /sys/class/net/%[1]s/address >mac
ip link set %[1]s down
gopmd devices bind --driver uio_pci_generic %[1]s
gopmd doctor %[2]s; gopmd selftest -a %[2]s`, ours, address)
	stop := m.start(t, "gopmd fwd -a "+address+" --vdev net_tap0,iface=tap0")
	m.run(t, `until ip link show tap0; do [ ! -e status ]; sleep 0.2; done
ip netns add demo; ip link set tap0 netns demo
ip -n demo link set tap0 address $(cat mac) up
ip -n demo address add 192.0.2.10/32 dev tap0
ip -n demo route add default via 192.0.2.1 dev tap0 onlink
ip address add 192.0.2.1/24 dev %[1]s; ip link set %[1]s up
timeout 100 sh -c 'until busybox ping -c 1 -W 1 192.0.2.10; do sleep 0.1; done'
busybox ping -A -c 10 -W 30 192.0.2.10 | grep ' 0%% packet loss'; ip address flush %[1]s`, theirs)
	wantCleanExit(t, stop())
	m.run(t, "ip netns delete demo; gopmd devices bind --driver kernel %s", address)
}

// QEMU has only revision 1, so the driver's other tests use a model. Linux must accept that.
func TestLinuxOnVmxnet3Model(t *testing.T) {
	model := vmxnet3model.New()
	model.Skip = 7
	n := nic{model, pciproxy.Address(0), model.MAC, 9000}
	m := boot(t, guest.Config{Modules: []string{"vmxnet3"}, Programs: []string{"./cmd/gopmd"}}, model)
	m.checkLinux(t, n)
	m.bind(t, n, "uio_pci_generic")
	linux := model.TakeCommands()
	m.checkGopmd(t, n, "", 2)
	testenv.Must(t, model.Err())
	compareTraces(t, "Linux", linux, model.TakeCommands(), map[string]string{
		`only Linux: GET_CONF_INTR|only Linux: [GS]ET_COALESCE`: "gopmd uses no interrupts",
		`only Linux: GET_TXDATA_DESC_SIZE`:                      "gopmd takes 128 bytes, which Linux falls back on",
		`only Linux: UPDATE_FEATURE`:                            "gopmd never changes the features that it activated the device with",
		`only gopmd: GET_PERM_MAC_`:                             "Linux reads the address registers, which a killed program may have changed",
		`only gopmd: SET_RSS_FIELDS`:                            "Linux hashes UDP ports only when ethtool asks",
	})
}
