package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/vdpa"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/regexdev"
)

// machine is what "gopmd info" reports.
type machine struct {
	CPU       cpu.Info         `json:"cpu"`
	Hugepages []hugepage.Stock `json:"hugepages"`
	Drivers   []string         `json:"drivers"`
	Adapters  []mlx5.Adapter   `json:"mlx5,omitempty"`
}

func infoCommand() *cobra.Command {
	var asJSON bool
	cmd := withEAL(&cobra.Command{
		Use:     "info",
		Short:   "Describe the CPU, hugepages, drivers and named mlx5 devices",
		Example: "  gopmd info\n  gopmd info --json\n  gopmd info -a 03:00.0\n  gopmd info --sim mlx5,profile=bf3",
	}, func(cmd *cobra.Command, config eal.Config) error {
		stocks, err := hugepage.Survey()
		if err != nil {
			return err
		}
		m := machine{CPU: cpu.Detect().Calibrated(barrier.Cycles), Hugepages: stocks, Drivers: slices.Concat(ethdev.Drivers(), cryptodev.Drivers(), regexdev.Drivers(), rdma.Drivers(), vdpa.Drivers())}
		if m.Adapters, err = queryAdapters(config); err != nil {
			return err
		}
		if asJSON {
			return writeJSON(cmd.OutOrStdout(), m)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), m.String())
		return err
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func (m machine) String() string {
	var text strings.Builder
	line := func(label, value string) { fmt.Fprintf(&text, "%-11s%s\n", label, value) }
	c := m.CPU
	cores, packages, nodes := map[[2]int]bool{}, map[int]bool{}, map[int]bool{}
	for _, one := range c.CPUs {
		cores[[2]int{one.Package, one.Core}], packages[one.Package], nodes[one.Node] = true, true, true
	}
	line("CPU", fmt.Sprintf("%s (%s)", cmp.Or(c.Name, "unnamed"), c.Arch))
	if c.Vendor != "" {
		line("Model", fmt.Sprintf("%s, family %d, model %d, stepping %d", c.Vendor, c.Family, c.Model, c.Stepping))
	}
	line("Topology", fmt.Sprintf("CPUs %d, cores %d, packages %d, NUMA nodes %d", len(c.CPUs), len(cores), len(packages), len(nodes)))
	line("Cache line", fmt.Sprintf("%d bytes", c.CacheLine))
	line("Counter", fmt.Sprintf("%.1f MHz", float64(c.CounterHz)/1e6))
	line("Features", cmp.Or(strings.Join(c.Features, " "), "none reported"))
	if c.HaswellBroadwell {
		line("Quirk", "Haswell or Broadwell: PCIe relaxed ordering is slow")
	}
	if len(m.Hugepages) == 0 {
		line("Hugepages", "not offered by this kernel")
	}
	for _, s := range m.Hugepages {
		line("Hugepages", fmt.Sprintf("%g MiB: %d free of %d, %d reserved", float64(s.PageSize)/(1<<20), s.Free, s.Total, s.Reserved))
	}
	line("Drivers", strings.Join(m.Drivers, " "))
	for _, a := range m.Adapters {
		text.WriteString("\n")
		line("mlx5", fmt.Sprintf("%v, PCI id %v, on %s, firmware %s", a.PCI.Address, a.PCI.ID, a.PCI.Driver, a.Firmware))
		if a.Modes != nil {
			fmt.Fprintf(&text, "  %-13s%s\n", "modes", strings.Join(a.Modes, " "))
		}
		for group := range strings.Lines(a.Capabilities.String()) {
			text.WriteString("  " + group)
		}
	}
	return text.String()
}
