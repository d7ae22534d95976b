package vfio

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// Beside guestEdu, the guest without an IOMMU has two NICs for us on one hub, and
// one for Linux.
const (
	guestVirtio = "0000:00:04.0"
	guestE1000  = "0000:00:06.0"
)

// cloudGuest has two NUMA nodes, and memory that can be taken offline, so that its
// kernel has every reason to move pages.
func cloudGuest() guest.Config {
	return guest.Config{
		Kernel: "6.12", MemoryMiB: 1024, Hugepages: 16, Timeout: 8 * time.Minute,
		Modules: []string{"virtio_pci", "virtio_net", "uio_pci_generic"}, Programs: []string{"./cmd/gopmd"},
		KernelArgs: []string{"memhp_default_state=online_movable", "lsm=capability,lockdown"},
		Args: strings.Fields(`-object memory-backend-ram,id=m0,size=512M -numa node,memdev=m0,cpus=0
			-object memory-backend-ram,id=m1,size=512M -numa node,memdev=m1
			-m 1024,slots=1,maxmem=2G -object memory-backend-ram,id=m2,size=128M -device pc-dimm,memdev=m2,node=0
			-device edu,addr=3,dma_mask=0xffffffffffff
			-netdev hubport,id=a,hubid=0 -device virtio-net-pci,netdev=a,addr=4,disable-legacy=on,romfile=
			-netdev hubport,id=b,hubid=0 -device virtio-net-pci,netdev=b,addr=5,disable-legacy=on,romfile=
			-netdev hubport,id=c,hubid=0 -device e1000,netdev=c,addr=6,romfile=`),
	}
}

const cloudSetUp = `
mount -t debugfs none /sys/kernel/debug
mount -t tracefs none /sys/kernel/tracing
mount -t securityfs none /sys/kernel/security
nic=$(ls /sys/bus/pci/devices/0000:00:05.0/virtio*/net)
ip link set $nic up
ip addr add 198.18.0.1/24 dev $nic
`

func shell(t *testing.T, status int, script string, wants ...string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		t.Errorf("%s: %v, want status %d:\n%s", script, err, status, output)
	}
	testenv.WantText(t, string(output), wants...)
}

func TestWithoutIOMMU(t *testing.T) {
	if !guest.Inside() {
		guest.Test(t, cloudGuest(), cloudSetUp)
		return
	}
	if os.Getenv(victimVariable) != "" {
		beVictim(t)
	}
	shell(t, 1, "gopmd doctor 00:04.0", "ok    uio_pci_generic", "fix: sudo gopmd devices bind --driver uio_pci_generic "+guestVirtio)
	shell(t, 1, "gopmd devices bind --driver uio_pci_generic 00:05.0", "198.18.0.0/24", "--force")
	checkDriver(t, pci.UIOGeneric)
	t.Run("no privilege", func(t *testing.T) {
		rt := start(t, eal.Config{})
		without(unix.CAP_SYS_ADMIN, func() { _, err := vfio.Open(rt, guestEdu); testenv.WantError(t, err, "CAP_SYS_ADMIN") })
	})
	t.Run("moves", checkMoves)
	shell(t, 1, "gopmd hugepages reserve 0; gopmd fwd -l 0 -a 00:04.0", "hugepages", "nr_hugepages")
	t.Run("lockdown", func(t *testing.T) {
		shell(t, 0, "echo integrity >/sys/kernel/security/lockdown")
		refuses(t, start(t, eal.Config{}), guestEdu, "locked down")
		shell(t, 0, "umount /sys/kernel/security")
		refuses(t, start(t, eal.Config{}), guestEdu, "locked down")
	})
}

// The first program is killed, so the second finds a device that was never stopped.
const uioPings = `
for signal in KILL TERM; do
	gopmd fwd -l 0 -a 00:04.0 -- --forward-mode=icmpecho --idle=sleep --total-num-mbufs=1024 --duration=200 &
	for try in $(seq 60); do ping -q -c 1 -W 1 198.18.0.2 >/dev/null && break; done
	ping -q -A -c 100 -W 20 -s 1400 198.18.0.2 | sed "s/^/$signal: /"
	kill -$signal $!
	wait $! || echo "$signal: status $?"
done`

// checkDriver is what holds for every kernel driver that gives physical addresses.
func checkDriver(t *testing.T, driver string) {
	linux := host.Linux{}
	shell(t, 0, "gopmd devices bind --driver "+driver+" 00:03.0 00:04.0 00:06.0; gopmd doctor 00:04.0", "no IOMMU confines its DMA")
	t.Run("edu", func(t *testing.T) { checkUnconfined(t, linux, guestEdu) })
	if pci.IsUIO(driver) {
		t.Run("other user", func(t *testing.T) { checkOtherUser(t, linux, guestEdu) })
	}
	t.Run("write-combining", checkCombining)
	t.Run("kill", checkKill)
	shell(t, 0, uioPings, "no IOMMU confines this device's DMA", "KILL: status 137",
		"KILL: 100 packets transmitted, 100 packets received", "TERM: 100 packets transmitted, 100 packets received")
}

// checkCombining asks the kernel what kind of mapping it has made.
func checkCombining(t *testing.T) {
	const prefetchable = 4 // of QEMU's virtio devices
	function := must(vfio.Open(start(t, eal.Config{}), guestVirtio))
	place := must(function.Config().Read32(0x10+4*prefetchable)) &^ 0xf
	_, combined, err := must(function.BAR(prefetchable)).MapCombined(0, 4096, binary.LittleEndian)
	types := string(must(os.ReadFile("/sys/kernel/debug/x86/pat_memtype_list")))
	if want := fmt.Sprintf("%x-0x%016x] write-combining", place, place+0x4000); !combined || !strings.Contains(types, want) {
		t.Errorf("combined is %v, and the kernel lists no %q:\n%s", combined, want, types)
	}
	testenv.Must(t, err, function.Close())
}

// without calls f on a thread that lacks a capability.
func without(capability int, f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header, all := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	must(0, unix.Capget(&header, &all[0]))
	fewer := all
	fewer[0].Effective &^= 1 << capability
	must(0, unix.Capset(&header, &fewer[0]))
	defer func() { must(0, unix.Capset(&header, &all[0])) }()
	f()
}
