package mlx5_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// linuxScript pings the wire of eth0, and then copies a file by TCP from eth1 to
// eth2. The receiver checks the checksums once by the model's sums and once itself.
const linuxScript = `
PATH=/usr/bin:$PATH # /usr/sbin/ip leads to that of busybox
ls /sys/class/infiniband
ip address add 192.0.2.1/24 dev eth0
ip link set eth0 mtu 9000 up
until grep -q up /sys/class/net/eth0/operstate; do sleep 0.1; done
for size in 56 1472 8972; do busybox ping -A -c 20 -s $size 192.0.2.254 | grep loss; done
echo pull the cable
until grep -q down /sys/class/net/eth0/operstate; do sleep 0.1; done

ip netns add far
ip link set eth2 netns far
far() { ip netns exec far "$@"; }
near() { "$@"; }
address() {
	$1 ip link set $2 up
	$1 ip link add link $2 name tagged up type vlan id 7
	$1 ip address add 198.51.100.$3/24 dev $2
	$1 ip address add 203.0.113.$3/24 dev tagged
	$1 ip address add 2001:db8::$3/64 dev $2 nodad
}
address near eth1 1
address far eth2 2
head -c 1000000 /dev/urandom >sent
far busybox nc -ll -p 9000 -e busybox md5sum &
until far grep -q :2328 /proc/net/tcp6; do sleep 0.1; done
for sums in on off; do
	far ethtool -K eth2 rx $sums >/dev/null
	for to in 198.51.100.2 203.0.113.2 2001:db8::2; do
		[ "$(busybox nc $to 9000 <sent)" = "$(md5sum <sent)" ]
		echo "copied to $to, offload $sums"
	done
done
ethtool -S eth1 | grep -E ' (tx_tso_packets|tx_added_vlan_packets|tx_vport_unicast_packets):'
far ethtool -S eth2 | grep -E ' (rx_csum_complete|rx_removed_vlan_packets|rx_packets_phy):'
far nstat -az TcpInCsumErrors IpInHdrErrors
for device in /sys/bus/pci/drivers/mlx5_core/0000:*; do echo ${device##*/} >/sys/bus/pci/drivers/mlx5_core/unbind; done
dmesg --color=never --level=emerg,alert,crit,err,warn
`

func TestLinuxDriver(t *testing.T) {
	testenv.Program(t, "ip", "iproute2")
	testenv.Program(t, "ethtool", "ethtool")
	pinged, near, far := peerModel(t, "cx5"), peerModel(t, "cx6dx"), peerModel(t, "bf3")
	answerPings(pinged)
	mlx5model.Join(near, far)
	config := guest.Config{HostUsr: true, Modules: []string{mlx5Core, "mlx5_ib", "8021q"}}
	pciproxy.Attach(t, &config, pinged, near, far)
	g := guest.Start(t, config, linuxScript)
	g.Expect("pull the cable")
	pinged.SetLink(false)
	output := g.Wait()

	wantInOutput(t, output, "mlx5_0", "mlx5_2", "copied to 2001:db8::2, offload off")
	if n := strings.Count(output, "20 packets received, 0% packet loss"); n != 3 {
		t.Errorf("%d of 3 runs of ping lost nothing:\n%s", n, output)
	}
	if n := len(regexp.MustCompile(`(?m)^ +[rt]x_\w+: [1-9]|^(TcpInCsumErrors|IpInHdrErrors) +0 `).FindAllString(output, -1)); n != 8 {
		t.Errorf("%d of 8 counters are as expected:\n%s", n, output)
	}
	if complaint := regexp.MustCompile(`.*(hw csum failure|WARNING|Call Trace|mlx5.*timeout).*`).FindString(output); complaint != "" {
		t.Errorf("the kernel says %q:\n%s", complaint, output)
	}
	for _, m := range []*mlx5model.Model{pinged, near, far} {
		wantNothingLeft(t, m)
	}
}
