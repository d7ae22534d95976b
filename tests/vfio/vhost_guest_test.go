package vfio

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// vhostGuestScript puts each of two devices in a network namespace of its own,
// so that what passes between them goes through the back end.
const vhostGuestScript = `
feature() { cut -c$(($2 + 1)) /sys/class/net/$1/device/features; }
echo "packed $(feature eth0 34)$(feature eth1 34), takes TSO $(feature eth0 7)$(feature eth1 7), sends TSO $(feature eth0 11)$(feature eth1 11)"
mkfifo /made
unshare -n sh -c 'echo > /made; exec sleep 600' &
other="nsenter -t $! -n"
read made < /made
ip link set eth1 netns $!
ip addr add 198.18.0.1/24 dev eth0
ip link set eth0 up
$other ip addr add 198.18.0.2/24 dev eth1
$other ip link set eth1 up

head -c 3000000 /dev/urandom > /data
# The file goes twice, and the back end is killed as the second time begins.
transfer() {
	$1 nc -l -p 9 -e sh -c 'cat > /copy' &
	listener=$!
	until $1 netstat -ltn | grep -q ':9 '; do sleep 0.1; done
	{ cat /data; echo halfway >&2; cat /data; } | $2 nc $3 9
	wait $listener
	cat /data /data | cmp - /copy
	echo "copied to $3"
}
ping -c 3 -w 60 -A -s 5000 198.18.0.2
transfer "$other" "" 198.18.0.2
transfer "" "$other" 198.18.0.1

# A device that is reset starts again from the top of its rings.
echo virtio0 > /sys/bus/virtio/drivers/virtio_net/unbind
echo virtio0 > /sys/bus/virtio/drivers/virtio_net/bind
ip addr add 198.18.0.1/24 dev eth0
ip link set eth0 up
ping -c 3 -w 60 -A 198.18.0.2
`

// TestVhostWithLinuxGuest joins a guest's split and packed devices, of two queues each.
// The packed one takes no large packets, so the back end cuts those that the other sends.
func TestVhostWithLinuxGuest(t *testing.T) {
	lab := newVhostLab(t)
	backEnd, qemu := []string{"--rxq=2", "--txq=2"}, []string(nil)
	for i, c := range []struct{ port, socket, device string }{
		{"client=0", reconnectOption(t), "packed=off"},
		{"client=1", "server=on", "packed=on,guest_tso4=off,guest_tso6=off,guest_csum=off"},
	} {
		socket := lab.path(fmt.Sprint("s", i))
		backEnd = append(backEnd, "--vdev", fmt.Sprintf("net_vhost%d,tso=1,iface=%s,%s", i, socket, c.port))
		qemu = append(qemu, "-chardev", fmt.Sprintf("socket,id=c%d,path=%s,%s", i, socket, c.socket),
			"-netdev", fmt.Sprintf("vhost-user,id=n%d,chardev=c%[1]d,queues=2", i),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=n%d,mq=on,vectors=0,romfile=,disable-legacy=on,%s", i, c.device))
	}
	kill := lab.forward(t, backEnd...)
	testenv.Eventually(t, "the back end to listen", func() bool {
		_, err := os.Stat(lab.path("s0"))
		return err == nil
	})
	g := guest.Start(t, guest.Config{CPUs: 2, SharedMemory: true, Modules: []string{"virtio_pci", "virtio_net"}, Args: qemu}, vhostGuestScript)
	g.Expect("packed 01, takes TSO 10, sends TSO 11")
	g.Expect("3 packets received")
	for range 2 {
		g.Expect("halfway")
		kill()
		kill = lab.forward(t, backEnd...)
		g.Expect("copied to")
	}
	g.Wait()
}

// reconnectOption has a socket connect again each second, in this QEMU's spelling.
func reconnectOption(t *testing.T) string {
	help, err := exec.Command(testenv.Program(t, "qemu-system-x86_64", "qemu-system-x86"), "-help").Output()
	if testenv.Must(t, err); bytes.Contains(help, []byte("reconnect-ms")) {
		return "reconnect-ms=1000"
	}
	return "reconnect=1"
}
