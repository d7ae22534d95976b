package vfio

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/guest"
)

// Each device shares a hub with a NIC that the guest's kernel drives. The long
// pings span two receive buffers. The last two devices share a hub with each
// other, for the self-test.
const virtioPings = `
answer() {
	ours=0000:00:0$1.0 nic=$(ls /sys/bus/pci/devices/0000:00:0$2.0/virtio*/net)
	gopmd devices bind --force $ours
	gopmd fwd -l 0 -a $ours,$3 --log-level debug -- --forward-mode=icmpecho --idle=sleep \
		--total-num-mbufs=1024 --max-pkt-len=4018 --duration=150 --json &
	ip link set $nic mtu 4000 up
	ip addr add 198.18.$1.1/24 dev $nic
	for try in $(seq 60); do ping -q -c 1 -W 1 198.18.$1.2 >/dev/null && break; done
	ping -q -A -c 300 -W 20 198.18.$1.2
	ping -q -A -c 20 -W 20 -s 3900 198.18.$1.2
	kill $!
	wait $!
}
answer 4 5 packed_vq=0
answer 6 7 packed_vq=1
gopmd selftest -a 00:08.0 2>/dev/null || echo "unbound selftest: status $?"
for iface in $nic $(ls /sys/bus/pci/devices/0000:00:08.0/virtio*/net); do
	gopmd selftest --vdev net_af_packet0,iface=$iface 2>/dev/null | grep '^eth.1 '
done
gopmd devices bind 00:08.0 00:09.0
gopmd selftest -a 00:08.0 2>/dev/null
gopmd selftest -a 00:08.0 -a 00:09.0 --loopback 2>/dev/null
dmesg | grep 'DMAR: .DMA' || echo no DMA faults
`

func TestVirtioInGuest(t *testing.T) {
	config := guest.Config{IOMMU: guest.FullIOMMU, Hugepages: 16, Modules: []string{"virtio_pci", "virtio_net"}, Programs: []string{"./cmd/gopmd"}, Timeout: 6 * time.Minute}
	for slot := 4; slot < 10; slot++ {
		config.Args = append(config.Args,
			"-netdev", fmt.Sprintf("hubport,id=n%d,hubid=%d", slot, slot/2),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=n%d,addr=%[1]d,packed=%t,disable-legacy=on,iommu_platform=on,romfile=", slot, slot == 6))
	}
	output := guest.Run(t, config, virtioPings)
	t.Log(output)
	for text, want := range map[string]int{
		"300 packets transmitted, 300 packets received": 2,
		"20 packets transmitted, 20 packets received":   2,
		"no DMA faults":                             1,
		"unbound selftest: status 1":                1,
		"fix: sudo gopmd devices bind 0000:00:08.0": 1,
		"a route of the host goes through":          1,
		"its interface is down":                     1,
		"Result: pass":                              2,
		"Kernel driver  vfio-pci":                   3,
		"1024 frames verified":                      2,
		"SOFTWARE MODEL":                            0,
	} {
		if got := strings.Count(output, text); got != want {
			t.Errorf("%q was printed %d times, want %d", text, got, want)
		}
	}
	if !regexp.MustCompile(`(?s)packed=\S*false.*packed=\S*true`).MatchString(output) {
		t.Error("the driver did not use a split ring and then a packed one")
	}
}
