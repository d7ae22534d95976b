// Package nics has Linux, DPDK and gopmd drive the same network adapter in a guest.
// The adapter is one of our models, or one of QEMU's.
package nics

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

// wire is the far end of an adapter's cable.
type wire interface {
	Inject(frame []byte) bool
	Collect() [][]byte
}

// nic is an adapter in the guest.
type nic struct {
	wire
	address string // on PCI
	mac     packet.MAC
	mtu     int // the largest to try
}

// machine is a guest that runs the commands it is given. Its network namespace
// "far" has a virtio adapter without offloads, to be another adapter's peer.
type machine struct {
	*guest.Guest
	far      wire
	commands int
}

const shell = `chmod 755 /; PATH=/usr/bin:$PATH # /usr/sbin/ip leads to that of busybox
mkfifo silence
far() { ip netns exec far "$@"; }
near() { "$@"; }
ip netns add far
ip link set $(ls /sys/bus/pci/devices/0000:00:1c.0/virtio*/net) netns far name far0
set +e; echo '<<ready>>'
while read -r number line; do echo "<<begin $number>>"; (set -e; eval "$(printf %b "$line")") </dev/null; echo "<<end $number>>$?."; done`

// boot starts a machine with the models at pciproxy.Address(0) and on. It has this
// machine's /usr, and DPDK 24.11 if that has been fetched.
func boot(t *testing.T, config guest.Config, models ...sim.Model) *machine {
	t.Helper()
	testenv.Program(t, "ip", "iproute2")
	config.HostUsr, config.Hugepages, config.Timeout = true, cmp.Or(config.Hugepages, 64), cmp.Or(config.Timeout, 15*time.Minute)
	config.Modules = append(config.Modules, "virtio_net", "tun", "8021q", "uio_pci_generic")
	m, script := &machine{far: plugQEMU(t, &config, "virtio-net-pci,addr=0x1c,host_mtu=9000,mac="+wireMAC.String())}, shell
	if _, err := os.Stat(newDPDKTree()); err == nil {
		config.Args = append(config.Args, "-fsdev", "local,id=dpdk,security_model=none,readonly=on,path="+newDPDKTree(), "-device", "virtio-9p-pci,fsdev=dpdk,mount_tag=dpdk,addr=0x1d")
		script = "mkdir /dpdk; mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 dpdk /dpdk\n" + guest.FewDPDKDrivers("/dpdk") + script
	}
	if len(models) > 0 {
		pciproxy.Attach(t, &config, models...)
	}
	m.Guest = guest.Start(t, config, script)
	m.Expect("<<ready>>")
	return m
}

func newDPDKTree() string { return filepath.Join(guest.Dir(), "dpdk-24.11") }

// run returns the output of shell commands, and ends the test if one fails. Files and
// background jobs outlast the call, and variables do not.
func (m *machine) run(t *testing.T, format string, args ...any) string {
	t.Helper()
	m.commands++
	script, end := fmt.Sprintf(format, args...), fmt.Sprintf("<<end %d>>", m.commands)
	m.Send(fmt.Sprint(m.commands, " ", strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace(script)))
	m.Expect(end)
	m.Expect(".")
	_, output, _ := strings.Cut(m.Output(), fmt.Sprintf("<<begin %d>>\n", m.commands))
	output, status, _ := strings.Cut(output, end)
	if !strings.HasPrefix(status, "0.") {
		t.Fatalf("these commands failed:\n%s\nwith:\n%s", script, output)
	}
	return output
}

// bind gives an adapter to a kernel driver, such as vfio-pci or uio_pci_generic, or to none for "".
func (m *machine) bind(t *testing.T, n nic, driver string) {
	t.Helper()
	m.run(t, `cd /sys/bus/pci/devices/%s; [ ! -e driver ] || echo %[1]s >driver/unbind
[ -z "%[2]s" ] || { echo %[2]s >driver_override; echo %[1]s >/sys/bus/pci/drivers_probe; [ -e driver ]; }`, n.address, driver)
}

// start runs a program in the background. stop ends it as Ctrl-C would, and returns its output.
func (m *machine) start(t *testing.T, command string) (stop func() string) {
	t.Helper()
	m.run(t, "rm -f status; (%s <>silence >log 2>&1 & echo $! >pid; set +e; wait $!; echo $? >status) &", command)
	return func() string {
		t.Helper()
		return m.run(t, "[ -e status ] || kill $(cat pid); until [ -s status ]; do sleep 0.1; done; cat log; echo exit status $(cat status)")
	}
}

// plugQEMU adds one of QEMU's adapters, such as "e1000e,addr=4,mac=02:00:00:00:00:01", and returns its cable.
func plugQEMU(t *testing.T, config *guest.Config, device string) wire {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	testenv.Must(t, err)
	w, theirs := &socketWire{socket: os.NewFile(uintptr(pair[0]), "cable")}, os.NewFile(uintptr(pair[1]), "cable")
	t.Cleanup(func() { testenv.Must(t, w.socket.Close(), theirs.Close()) })
	config.Files = append(config.Files, theirs)
	fd := 2 + len(config.Files)
	config.Args = append(config.Args, "-netdev", fmt.Sprintf("socket,id=net%d,fd=%[1]d", fd), "-device", fmt.Sprintf("%s,netdev=net%d,romfile=", device, fd))
	go w.listen()
	return w
}

// socketWire is QEMU's stream socket, on which each frame follows its length.
type socketWire struct {
	cable.End
	socket *os.File
}

func (w *socketWire) listen() {
	for length := uint32(0); binary.Read(w.socket, binary.BigEndian, &length) == nil; {
		frame := make([]byte, length)
		if _, err := io.ReadFull(w.socket, frame); err == nil {
			w.Send(frame)
		}
	}
}

func (w *socketWire) Inject(frame []byte) bool {
	err := w.socket.SetWriteDeadline(time.Now().Add(testenv.Patience))
	if err == nil {
		_, err = w.socket.Write(slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame))
	}
	return err == nil
}
