package cli

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/vfioabi"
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
