package cli

import (
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/sim/uverbsmock"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
)

func TestDoctor(t *testing.T) {
	examine := func(d doctor, names []string, fails bool, wants ...string) {
		t.Helper()
		var out strings.Builder
		testenv.Must(t, d.examine(names))
		if err := d.report(&out, false); (err != nil) != fails {
			t.Errorf("the report ended with %v", err)
		}
		for _, want := range wants {
			if !strings.Contains(out.String(), want) {
				t.Errorf("%q is missing from:\n%s", want, &out)
			}
		}
	}
	bare := mockMachine(t, sim.Config{IOMMU: sim.IOMMUOff})
	bare.Delete("/sys/bus/pci/drivers/vfio-pci")
	bare.SetFile("/sys/firmware/acpi/tables/DMAR", "")
	bare.SetFile("/proc/self/limits", "Max locked memory         8388608              8388608              bytes\n")
	bare.SetFile("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "powersave\n")
	d := doctor{host: bare, stocks: []hugepage.Stock{{PageSize: 2 << 20, Total: 8}}}
	examine(d, nil, false, "hugepages reserve 1040M\n", "intel_iommu=on", "sudo modprobe vfio-pci", "8192 KiB", "prlimit", "echo performance")
	examine(d, []string{"eth0"}, true, "fail  f51a:01:00.0: the IOMMU is off")

	bare.Delete("/sys/firmware/acpi/tables/DMAR")
	first := []string{"f51a:01:00.0"}
	examine(d, first, true, "ok    uio_pci_generic: loaded", "fix: sudo gopmd devices bind --driver uio_pci_generic f51a:01:00.0\n")
	testenv.Must(t, pci.Bind(bare, pci.Address{Domain: 0xf51a, Bus: 1}, pci.IGBUIO))
	d.usable = func(string) error { return nil }
	examine(d, first, true, "needs root")
	bare.SetFile("/proc/self/status", "CapEff:\t000001ffffffffff\n")
	examine(d, first, true, "needs hugepages")
	d.stocks[0].Free = 8
	examine(d, nil, false, "ok    f51a:01:00.0: ready, through /dev/uio0; no IOMMU confines its DMA")
	bare.Delete("/sys/bus/pci/drivers/uio_pci_generic")
	examine(d, nil, false, "fix: sudo modprobe uio_pci_generic")
	bare.SetFile(vfioabi.NoIOMMUParameter, "Y\n")
	examine(d, nil, false, "no-IOMMU mode", "fix: sudo modprobe vfio-pci")
	locked := doctor{host: mockMachine(t, sim.Config{IOMMU: sim.IOMMUOff, Lockdown: true})}
	examine(locked, first, true, "locked down", "net_af_xdp0")

	good := mockMachine(t, sim.Config{IOMMUFD: true})
	good.SetFile("/proc/self/status", "CapEff:\t0000000000004000\n")
	d = doctor{host: good, stocks: []hugepage.Stock{{PageSize: 2 << 20, Total: 8, Free: 8}}, usable: func(string) error { return unix.EACCES }}
	examine(d, first, true, "16 MiB free", "ok    IOMMU", "ok    locked memory", "fix: sudo gopmd devices bind f51a:01:00.0")
	testenv.Must(t, pci.Bind(good, pci.Address{Domain: 0xf51a, Bus: 1}, "vfio-pci"))
	examine(d, nil, false, "f51a:02:00.0 is bound to ixgbe", "fix: sudo gopmd devices bind f51a:02:00.0")
	testenv.Must(t, pci.Unbind(good, pci.Address{Domain: 0xf51a, Bus: 2}))
	examine(d, first, true, "fix: sudo chown $USER /dev/vfio/1")
	d.usable = func(string) error { return nil }
	examine(d, first, false, "ok    f51a:01:00.0: ready, through /dev/vfio/1")
	d.usable = func(node string) error { return map[string]error{"/dev/vfio/1": unix.ENOENT}[node] }
	examine(d, first, false, "ready, through /dev/vfio/devices/vfio0")
}

func TestDoctorInAPod(t *testing.T) {
	testenv.InPod(t)
	t.Setenv("PCIDEVICE_EXAMPLE_COM_VF", "f51a:01:00.0")
	h := mockMachine(t, sim.Config{})
	set := func(files map[string]string) {
		for name, text := range files {
			h.SetFile(name, text+"\n")
		}
	}
	access := error(unix.EACCES)
	examine := func(fails bool, wants ...string) {
		t.Helper()
		d := doctor{host: h, usable: func(string) error { return access },
			stocks: []hugepage.Stock{{PageSize: 2 << 20, Total: 512, Free: 512}, {PageSize: 1 << 30, Total: 4, Free: 4}}}
		var out strings.Builder
		testenv.Must(t, d.examine(nil))
		if err := d.report(&out, false); (err != nil) != fails || regexp.MustCompile(`sudo|setcap|chown|f51a:03`).MatchString(out.String()) {
			t.Errorf("the report ended with %v:\n%s", err, &out)
		}
		testenv.WantText(t, out.String(), wants...)
	}
	set(map[string]string{
		"/proc/self/cgroup": "0::/", "/proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup2 none rw",
		"/proc/self/status": "Cpus_allowed_list:\t2-3", "/proc/self/limits": "Max locked memory  8388608  8388608  bytes",
		"/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor": "powersave",
	})
	examine(true, "the pod's limit cannot be seen", "LimitMEMLOCK=infinity for containerd", "fix: on the node, run gopmd devices bind f51a:01:00.0")

	set(map[string]string{"/cg/hugetlb.2MB.max": "0", "/cg/hugetlb.1GB.max": "0", "/cg/cpu.max": "50000 100000", "/cg/memory.max": "33554432"})
	testenv.Must(t, pci.Bind(h, pci.Address{Domain: 0xf51a, Bus: 1}, "vfio-pci"), pci.Unbind(h, pci.Address{Domain: 0xf51a, Bus: 2}),
		pci.Bind(h, pci.Address{Domain: 0xf51a, Bus: 3}, "vfio-pci")) // another pod's
	examine(true, "warn  hugepages: the cgroup's limit is 0", "the CPU quota is 0.5 of 2 CPUs", "raise resources.limits.memory", "device_ownership_from_security_context")

	access = nil
	set(map[string]string{"/cg/hugetlb.1GB.max": "1073741824", "/cg/cpu.max": "max 100000", "/cg/memory.max": "268435456"})
	examine(false, "ok    hugepages: 1024 MiB free of the limit of 1024 MiB in pages of 1024 MiB", "ok    memory: 256 MiB free",
		"ok    CPUs: workers: 1, pinned to CPUs [3]", "ok    f51a:01:00.0: ready")

	testenv.Must(t, pci.Unbind(h, pci.Address{Domain: 0xf51a, Bus: 1}))
	beside, err := h.Attach(classModel{class: 0x020000}, sim.Slot{Driver: "mlx5_core"})
	testenv.Must(t, err)
	t.Setenv("PCIDEVICE_EXAMPLE_COM_VF", beside.Address())
	examine(true, "it has no RDMA device")
	uverbsmock.Add(h, uverbs.Device{Name: "mlx5_0", Node: "/dev/infiniband/uverbs0", PCI: beside.Address()}, 0, nil)
	examine(false, "ready, through /dev/infiniband/uverbs0")
	access = unix.ENOENT
	examine(true, `"isRdma": true`)
}
