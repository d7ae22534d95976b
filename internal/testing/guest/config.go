// Package guest runs tests in a QEMU guest, whose kernel has what a build
// machine lacks: VFIO with an IOMMU, RDMA, and drivers for emulated devices.
//
// It needs no root and no KVM. The guest has no disk and no network but what
// Config.Args gives it. A boot takes seconds, so put many checks in one.
package guest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/cpu"
)

// IOMMU is the kind of VT-d unit that a guest has.
type IOMMU int

const (
	// WithoutIOMMU boots fastest.
	WithoutIOMMU IOMMU = iota
	// FullIOMMU remaps DMA and interrupts.
	FullIOMMU
	// DMAOnlyIOMMU is for x-pci-proxy-dev, whose interrupts cannot be remapped.
	// VFIO is told to allow that.
	DMAOnlyIOMMU
)

// Config describes a guest. The zero value is Linux 6.1 with busybox.
type Config struct {
	// Kernel is "6.1", the default, "6.12", or "backports" for 6.18 or later.
	Kernel string
	// NewQEMU chooses QEMU 10, which has igb but cannot attach our models without KVM.
	NewQEMU bool
	// CPUs defaults to 1, and MemoryMiB to 512 more than the hugepages take.
	CPUs, MemoryMiB int
	// Hugepages is how many 2 MiB pages to reserve.
	Hugepages int
	// SharedMemory puts RAM in a memfd, as vhost-user and x-pci-proxy-dev need.
	SharedMemory bool
	// IOMMU, if there is one, also loads vfio-pci.
	IOMMU IOMMU
	// HostUsr mounts this machine's /usr read-only, through PCI slot 0x1e, so that
	// its programs run in the guest. They come before busybox's in PATH.
	HostUsr bool

	// Modules are loaded in order, with what they depend on. Parameters may follow
	// a name. No other module can be loaded.
	Modules []string
	// Programs are main packages of this module, such as "./cmd/gopmd", to build
	// and put in PATH.
	Programs []string
	// Data holds further files by absolute path. All are executable.
	Data map[string][]byte

	// Args are added to QEMU's command line, and KernelArgs to the kernel's.
	Args, KernelArgs []string
	// Files become QEMU's descriptors 3 and up. They stay the caller's.
	Files []*os.File
	// Timeout bounds the guest's whole life. It defaults to three minutes.
	Timeout time.Duration
}

func (c Config) withDefaults() Config {
	c.Kernel = cmp.Or(c.Kernel, "6.1")
	c.CPUs = cmp.Or(c.CPUs, 1)
	c.MemoryMiB = cmp.Or(c.MemoryMiB, 512+2*c.Hugepages)
	c.Timeout = cmp.Or(c.Timeout, 3*time.Minute)
	return c
}

// quickBoot leaves out self-tests, hardening and probes that cost an emulated
// CPU seconds and that no test needs.
const quickBoot = "mitigations=off cryptomgr.notests no_timer_check tsc=reliable noreplace-smp " +
	"rcupdate.rcu_expedited=1 audit=0 lsm=capability init_on_alloc=0 nowatchdog rodata=off"

// tscKHz returns the rate of this machine's cycle counter, which is the guest's
// too. On a busy machine Linux measures it wrongly, and its clock then races.
var tscKHz = sync.OnceValue(func() uint64 { return cpu.Info{}.Calibrated(barrier.Cycles).CounterHz / 1000 })

func (c Config) kernelArgs() string {
	args := []string{"console=ttyS1 loglevel=5 panic=-1", quickBoot, fmt.Sprint("hugepages=", c.Hugepages)}
	if runtime.GOARCH == "amd64" && !slices.Contains(c.Args, "-icount") {
		args = append(args, fmt.Sprint("tsc_early_khz=", tscKHz()))
	}
	if c.IOMMU != WithoutIOMMU {
		args = append(args, "intel_iommu=on")
	}
	return strings.Join(append(args, c.KernelArgs...), " ")
}

// qemuArgs gives the script the first serial port and the kernel the second.
func (c Config) qemuArgs(kernel, initramfs, console string) []string {
	accel := "tcg"
	// With a thread for each CPU, QEMU can crash when one CPU turns a device's
	// registers on or off while another uses its own.
	if c.CPUs > 1 {
		accel += ",thread=single"
	}
	args := []string{
		"-machine", "q35,sata=off,smbus=off,i8042=off,smm=off", "-accel", accel, "-cpu", "max",
		"-smp", fmt.Sprint(c.CPUs), "-m", fmt.Sprint(c.MemoryMiB),
		"-nodefaults", "-display", "none", "-no-reboot",
		"-chardev", "stdio,id=script,signal=off", "-serial", "chardev:script", "-serial", "file:" + console,
		"-kernel", kernel, "-initrd", initramfs, "-append", c.kernelArgs(),
	}
	if c.NewQEMU {
		args = append(args, "-L", filepath.Join(Dir(), "qemu-10/usr/share/qemu"))
	}
	if c.SharedMemory {
		args = append(args, "-object", fmt.Sprintf("memory-backend-memfd,id=ram,size=%dM,share=on", c.MemoryMiB), "-machine", "memory-backend=ram")
	}
	switch c.IOMMU {
	case FullIOMMU:
		args = append(args, "-device", "intel-iommu,intremap=on,caching-mode=on,aw-bits=48")
	case DMAOnlyIOMMU:
		args = append(args, "-device", "intel-iommu,intremap=off,aw-bits=48")
	}
	if c.HostUsr {
		args = append(args, "-fsdev", "local,id=usr,path=/usr,security_model=none,readonly=on,multidevs=remap",
			"-device", "virtio-9p-pci,fsdev=usr,mount_tag=usr,addr=0x1e")
	}
	return append(args, c.Args...)
}

func (c Config) modules() (modules []string) {
	switch c.IOMMU {
	case FullIOMMU:
		modules = []string{"vfio_iommu_type1", "vfio-pci"}
	case DMAOnlyIOMMU:
		modules = []string{"vfio_iommu_type1 allow_unsafe_interrupts=1", "vfio-pci"}
	}
	if c.HostUsr {
		modules = append(modules, "virtio_pci", "9pnet_virtio", "9p")
	}
	return append(modules, c.Modules...)
}
