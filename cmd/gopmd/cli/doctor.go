package cli

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sys/pod"
)

const (
	statusOK   = "ok"
	statusWarn = "warn" // costs speed, or matters only to some ports
	statusFail = "fail" // stops a named device from opening
)

// finding is the outcome of one check.
type finding struct {
	Check  string `json:"check"`
	Status string `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// doctor examines a machine. It only reads, and opens no device.
type doctor struct {
	host     host.Host
	stocks   []hugepage.Stock
	usable   func(node string) error // whether this user may open a device node
	findings []finding
}

func doctorCommand(h host.Host) *cobra.Command {
	var asJSON bool
	return plainCommand(&cobra.Command{
		Use:   "doctor [ADDRESS|INTERFACE...]",
		Short: "Check this machine and say how to fix what is wrong",
		Long: "Check this machine, and the devices that are named or bound to vfio-pci or a uio driver, and say how to fix what is wrong.\n" +
			"In a Kubernetes pod, it checks the pod's limits and devices.\n" +
			"It changes nothing. The exit status is 1 if a named device cannot be opened.",
		Example: "  gopmd doctor\n  gopmd doctor --json 03:00.0",
		Args:    cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			d := doctor{host: h, usable: func(node string) error { return unix.Access(node, unix.R_OK|unix.W_OK) }}
			if d.stocks, err = hugepage.Survey(); err != nil {
				return err
			}
			if err := d.examine(names); err != nil {
				return err
			}
			return d.report(cmd.OutOrStdout(), asJSON)
		},
	}, &asJSON)
}

func (d *doctor) add(check, status, detail, fix string) {
	d.findings = append(d.findings, finding{check, status, detail, fix})
}

// text returns "" for a file that this kernel lacks.
func (d *doctor) text(path string) string {
	text, _ := host.ReadText(d.host, path)
	return text
}

// field returns the rest of the line of a file that starts with label.
func (d *doctor) field(path, label string) string {
	for line := range strings.Lines(d.text(path)) {
		if rest, found := strings.CutPrefix(line, label); found {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}

func (d *doctor) examine(names []string) error {
	devices, err := findDevices(d.host, names)
	problem := statusFail
	if len(names) == 0 && pod.Inside() {
		devices, err = d.podDevices()
	} else if len(names) == 0 {
		devices, err = pci.Scan(d.host)
		devices = slices.DeleteFunc(devices, func(device pci.Device) bool { return !forProcesses(device) })
		problem = statusWarn
	}
	if err != nil {
		return err
	}
	if !barrier.HasDMA || !barrier.HasMMIO {
		d.add("architecture", problem, "PCI devices cannot be driven on "+runtime.GOARCH, "use --vdev net_af_xdp0,iface=NAME")
	}
	d.checkHugepages()
	d.checkMemory()
	d.checkIOMMU()
	d.checkLockedMemory()
	d.checkWorkers()
	d.checkCPUs()
	for _, device := range devices {
		d.checkDevice(device, problem)
	}
	return nil
}

func (d *doctor) freeHugepages() (bytes int64) {
	for _, s := range d.stocks {
		bytes += d.freeOf(s)
	}
	return bytes
}

// can reports whether this process has a capability.
func (d *doctor) can(capability int) bool {
	capabilities, _ := strconv.ParseUint(d.field("/proc/self/status", "CapEff:"), 16, 64) // none, if unreadable
	return capabilities&(1<<capability) != 0
}

func (d *doctor) checkHugepages() {
	switch free := d.freeHugepages(); {
	case len(d.stocks) == 0:
		d.add("hugepages", statusWarn, "this kernel has none, so slower pages are used", "boot a kernel with CONFIG_HUGETLBFS")
	case d.checkHugepageLimits():
	case free <= 0:
		s := d.stocks[0]
		fix := fmt.Sprintf("sudo gopmd hugepages reserve %dM --page-size %dK", (s.Total*s.PageSize)>>20+1024, s.PageSize>>10)
		d.add("hugepages", statusWarn, "none is free, so slower pages are used", pod.Or(podHugepages, strings.TrimSuffix(fix, " --page-size 2048K")))
	default:
		d.add("hugepages", statusOK, fmt.Sprintf("%d MiB free", free>>20), "")
	}
}

func (d *doctor) checkLockedMemory() {
	const plenty = 1 << 30
	soft, _, _ := strings.Cut(d.field("/proc/self/limits", "Max locked memory"), " ")
	limit, err := strconv.ParseUint(soft, 10, 64)
	switch {
	case soft == "unlimited" || d.can(unix.CAP_IPC_LOCK):
		d.add("locked memory", statusOK, "unlimited", "")
	case err == nil && limit >= plenty:
		d.add("locked memory", statusOK, fmt.Sprintf("limited to %d MiB", limit>>20), "")
	default:
		d.add("locked memory", statusWarn, fmt.Sprintf("limited to %d KiB, and VFIO, RDMA and AF_XDP lock all packet memory", limit>>10),
			pod.Or(pod.LockedMemory, "sudo prlimit --memlock=unlimited --pid $$"))
	}
}

func (d *doctor) checkCPUs() {
	const cpus = "/sys/devices/system/cpu/"
	switch governor := d.text(cpus + "cpu0/cpufreq/scaling_governor"); governor {
	case "": // the frequency is not this kernel's to set
	case "performance":
		d.add("CPU frequency", statusOK, "the governor is performance", "")
	default:
		d.add("CPU frequency", statusWarn, "the governor is "+governor,
			pod.Or("on the node, set the governor to performance", "echo performance | sudo tee "+cpus+"cpu*/cpufreq/scaling_governor"))
	}
}

func (d *doctor) report(w io.Writer, asJSON bool) (err error) {
	if asJSON {
		err = writeJSON(w, map[string][]finding{"findings": d.findings})
	} else {
		var text strings.Builder
		for _, f := range d.findings {
			fmt.Fprintf(&text, "%-6s%s: %s\n", f.Status, f.Check, f.Detail)
			if f.Fix != "" {
				fmt.Fprintf(&text, "      fix: %s\n", f.Fix)
			}
		}
		_, err = io.WriteString(w, text.String())
	}
	if slices.ContainsFunc(d.findings, func(f finding) bool { return f.Status == statusFail }) {
		return errors.Join(err, errors.New("a named device is not ready"))
	}
	return err
}
