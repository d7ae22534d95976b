package selftest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
)

const (
	// formatVersion rises when a field of the JSON goes or changes its meaning.
	formatVersion = 1
	tracker       = "https://github.com/gopmd/gopmd/issues"

	resultPass    = "pass"
	resultFail    = "fail"
	resultSkipped = "skipped"
	// These two are only of a whole report.
	resultInterrupted = "interrupted"
	resultUntested    = "untested"

	kindPCI     = "pci"
	kindModel   = "model"
	kindVirtual = "virtual"

	pathVFIO   = "vfio"
	pathUverbs = "uverbs"
)

// Report is the outcome of a run. It holds nothing that identifies a machine.
type Report struct {
	Format  int      `json:"format"`
	Version string   `json:"version"`
	Machine Machine  `json:"machine"`
	Devices []Device `json:"devices"`
	Result  string   `json:"result"`
	Passed  int      `json:"passed"`
	Failed  int      `json:"failed"`
	Skipped int      `json:"skipped"`
	SendTo  string   `json:"send_to"`
}

// Machine describes the host.
type Machine struct {
	Kernel   string `json:"kernel"`
	Arch     string `json:"arch"`
	Go       string `json:"go"`
	CPU      string `json:"cpu"`
	CPUs     int    `json:"cpus"`
	PageSize int    `json:"page_size"`
	// Hypervisor is known only on x86.
	Hypervisor bool `json:"hypervisor"`
}

// Device is one device and its steps.
type Device struct {
	Name         string             `json:"name"`
	Kind         string             `json:"kind"`
	ID           string             `json:"id,omitempty"`
	Subsystem    string             `json:"subsystem,omitempty"`
	Revision     string             `json:"revision,omitempty"`
	PCIe         string             `json:"pcie,omitempty"`
	Firmware     string             `json:"firmware,omitempty"`
	KernelDriver string             `json:"kernel_driver,omitempty"`
	Path         string             `json:"path,omitempty"`
	Modes        []string           `json:"modes,omitempty"`
	IOMMU        string             `json:"iommu,omitempty"`
	Classes      []string           `json:"classes"`
	Capabilities *mlx5.Capabilities `json:"mlx5,omitempty"`
	Steps        []Step             `json:"steps"`
}

// Step is the outcome of one check. Only one that failed has a log.
type Step struct {
	ID      string   `json:"id"`
	Name    string   `json:"name"`
	Result  string   `json:"result"`
	Reason  string   `json:"reason,omitempty"`
	Seconds float64  `json:"seconds"`
	Notes   []string `json:"notes,omitempty"`
	Log     []string `json:"log,omitempty"`
}

func describeMachine(scrub scrubber) Machine {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only for a bad pointer
	c := cpu.Detect()
	model := cmp.Or(c.Name, "unnamed")
	if c.Vendor != "" {
		model += fmt.Sprintf(" (%s, family %d, model %d, stepping %d)", c.Vendor, c.Family, c.Model, c.Stepping)
	}
	return Machine{
		Kernel: scrub.names(unix.ByteSliceToString(name.Release[:])), Arch: runtime.GOARCH, Go: runtime.Version(),
		CPU: model, CPUs: runtime.NumCPU(), PageSize: os.Getpagesize(), Hypervisor: c.Has("hypervisor"),
	}
}

func (r *Report) conclude(interrupted bool) {
	tested := false
	for _, d := range r.Devices {
		for _, s := range d.Steps {
			switch s.Result {
			case resultPass:
				r.Passed++
				tested = tested || !strings.HasPrefix(s.ID, "device.")
			case resultFail:
				r.Failed++
			default:
				r.Skipped++
			}
		}
	}
	switch {
	case r.Failed > 0:
		r.Result = resultFail
	case interrupted:
		r.Result = resultInterrupted
	case !tested:
		r.Result = resultUntested
	default:
		r.Result = resultPass
	}
}

// Err is nil if the run ended, tested something, and had no failure.
func (r *Report) Err() error {
	switch r.Result {
	case resultFail:
		return fmt.Errorf("%d of %d steps failed", r.Failed, r.Passed+r.Failed)
	case resultInterrupted:
		return errors.New("interrupted, so the report is incomplete")
	case resultUntested:
		return errors.New("nothing could be tested: the report says why")
	}
	return nil
}

// String returns the report as text.
func (r *Report) String() string {
	var w strings.Builder
	m := r.Machine
	fmt.Fprintf(&w, "gopmd self-test, report format %d\n\n", r.Format)
	field(&w, "Version", r.Version)
	field(&w, "Kernel", m.Kernel)
	field(&w, "CPU", fmt.Sprintf("%d of %s", m.CPUs, m.CPU))
	field(&w, "Page size", fmt.Sprint(m.PageSize))
	if m.Hypervisor {
		field(&w, "Hypervisor", "yes, so a PCI device may be emulated")
	}
	for _, d := range r.Devices {
		d.write(&w)
	}
	fmt.Fprintf(&w, "\nResult: %s (%d passed, %d failed, %d skipped)\n", r.Result, r.Passed, r.Failed, r.Skipped)
	fmt.Fprintf(&w, "Names, addresses and keys are left out. Please read this report, and send it to\n%s\n", r.SendTo)
	return w.String()
}

func field(w *strings.Builder, label, value string) {
	if value != "" {
		fmt.Fprintf(w, "%-15s%s\n", label, value)
	}
}

func (d Device) write(w *strings.Builder) {
	w.WriteString("\n")
	field(w, "Device", d.Name+map[string]string{
		kindModel:   ": A SOFTWARE MODEL, which says nothing about hardware",
		kindVirtual: ": a virtual device, not a PCI one",
	}[d.Kind])
	for _, f := range [][2]string{
		{"PCI id", d.ID}, {"Subsystem", d.Subsystem}, {"Revision", d.Revision}, {"PCIe link", d.PCIe}, {"Firmware", d.Firmware},
		{"Kernel driver", d.KernelDriver}, {"Path", d.Path}, {"Modes", strings.Join(d.Modes, " ")},
		{"IOMMU", d.IOMMU}, {"Classes", strings.Join(d.Classes, " ")},
	} {
		field(w, f[0], f[1])
	}
	if d.Capabilities != nil {
		w.WriteString("Capabilities\n")
		for group := range strings.Lines(d.Capabilities.String()) {
			w.WriteString("  " + group)
		}
	}
	w.WriteString("\n")
	for _, s := range d.Steps {
		line := fmt.Sprintf("%-12s%-16s%-8s%7.3f s  %s", s.ID, s.Name, s.Result, s.Seconds, s.Reason)
		fmt.Fprintln(w, strings.TrimSpace(line))
		for _, note := range s.Notes {
			fmt.Fprintf(w, "%12s%s\n", "", note)
		}
		for _, line := range s.Log {
			fmt.Fprintf(w, "%12slog: %s\n", "", line)
		}
	}
}
