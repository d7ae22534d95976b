package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/uio"
)

// plainCommand finishes a command that takes no EAL options: its mistakes are
// wrong usage, and it and its subcommands take --json.
func plainCommand(cmd *cobra.Command, asJSON *bool) *cobra.Command {
	cmd.PersistentFlags().BoolVar(asJSON, "json", false, "print one JSON object")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return eal.UsageError(err) })
	for _, c := range append(slices.Clone(cmd.Commands()), cmd) {
		check := c.Args
		c.Args = func(c *cobra.Command, args []string) error { return eal.UsageError(check(c, args)) }
	}
	return cmd
}

// Base classes of PCI devices.
const classStorage, classNetwork, classCrypto, classAccelerator = 0x01, 0x02, 0x10, 0x12

// listedDevice is a line of "gopmd devices".
type listedDevice struct {
	pci.Device
	// InUse says what taking the device from the kernel would cut off.
	InUse string `json:"in_use,omitempty"`
}

// deviceTool is the state of "gopmd devices" and its subcommands.
type deviceTool struct {
	host               host.Host
	inUse              func(iface string) string
	driver             string
	all, force, asJSON bool
}

func devicesCommand(h host.Host, inUse func(iface string) string) *cobra.Command {
	t := &deviceTool{host: h, inUse: inUse}
	cmd := &cobra.Command{
		Use:     "devices",
		Short:   "List, bind and unbind PCI devices",
		Example: "  gopmd devices\n  sudo gopmd devices bind 03:00.0\n  sudo gopmd devices bind --driver uio_pci_generic 03:00.0\n  sudo gopmd devices bind --driver kernel 03:00.0",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return t.list(cmd.OutOrStdout()) },
	}
	cmd.Flags().BoolVar(&t.all, "all", false, "list every device, not only network, crypto, VFIO and uio ones")
	bind := t.changeCommand("bind", "Hand devices to vfio-pci or another driver", t.bind)
	bind.Flags().StringVar(&t.driver, "driver", "vfio-pci", "the driver's `NAME`: uio_pci_generic if there is no IOMMU, or kernel for the one that Linux would choose")
	unbind := t.changeCommand("unbind", "Take devices from their drivers", func(a pci.Address) error { return pci.Unbind(h, a) })
	cmd.AddCommand(bind, unbind)
	return plainCommand(cmd, &t.asJSON)
}

func (t *deviceTool) changeCommand(verb, short string, change func(pci.Address) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:   verb + " ADDRESS|INTERFACE...",
		Short: short,
		Args:  cobra.MinimumNArgs(1),
		RunE:  func(cmd *cobra.Command, names []string) error { return t.change(cmd.OutOrStdout(), names, change) },
	}
	cmd.Flags().BoolVar(&t.force, "force", false, "go ahead even with a storage controller, an interface that is up and has routes, or a device that a process has open")
	return cmd
}

func (t *deviceTool) bind(address pci.Address) error {
	if strings.EqualFold(t.driver, "kernel") {
		return pci.Bind(t.host, address, "")
	}
	return pci.Bind(t.host, address, t.driver)
}

func (t *deviceTool) list(w io.Writer) error {
	devices, err := pci.Scan(t.host)
	if err != nil {
		return err
	}
	return t.show(w, slices.DeleteFunc(devices, func(d pci.Device) bool {
		return !t.all && !forProcesses(d) && !slices.Contains([]uint32{classNetwork, classCrypto, classAccelerator}, d.Class>>16)
	}))
}

// change checks every device before it touches any.
func (t *deviceTool) change(w io.Writer, names []string, change func(pci.Address) error) error {
	devices, err := findDevices(t.host, names)
	if err != nil {
		return err
	}
	for _, d := range devices {
		why := t.use(d)
		if pci.IsUIO(d.Driver) && uio.Busy(t.host, d) { // VFIO would make us wait, but these drivers let go
			why = "a process has it open"
		}
		if why != "" && !t.force {
			return fmt.Errorf("%v is in use, so nothing was changed: %s; add --force to take it anyway", d.Address, why)
		}
	}
	for i, d := range devices {
		if err := change(d.Address); err != nil {
			return err
		}
		if devices[i], err = pci.Lookup(t.host, d.Address); err != nil {
			return err
		}
	}
	return t.show(w, devices)
}

// findDevices looks devices up by address or by the name of an interface.
func findDevices(h host.Host, names []string) ([]pci.Device, error) {
	all, err := pci.Scan(h)
	if err != nil {
		return nil, err
	}
	var found []pci.Device
	for _, name := range names {
		address, notAddress := pci.ParseAddress(name)
		i := slices.IndexFunc(all, func(d pci.Device) bool {
			return notAddress == nil && d.Address == address || slices.Contains(d.Interfaces, strings.TrimSpace(name))
		})
		if i < 0 {
			return nil, eal.UsageError(fmt.Errorf("%.80q is not the address or interface of a PCI device; gopmd devices --all lists them", name))
		}
		found = append(found, all[i])
	}
	return found, nil
}

// forProcesses reports whether a device's kernel driver only hands it over.
func forProcesses(d pci.Device) bool { return pci.IsVFIO(d.Driver) || pci.IsUIO(d.Driver) }

func (t *deviceTool) use(d pci.Device) string {
	if d.Class>>16 == classStorage && d.Driver != "" && !forProcesses(d) {
		return "it is a storage controller, whose disks may be mounted"
	}
	if len(d.Interfaces) == 0 && t.hasInterfaceFolder(d.Address.Path()) {
		return "its interface is in another network namespace, whose routes cannot be seen from here"
	}
	for _, iface := range d.Interfaces {
		if why := t.inUse(iface); why != "" {
			return why
		}
	}
	return ""
}

// hasInterfaceFolder looks for "net" in a device's directory or, for virtio, in its
// child's. Sysfs shows that folder empty if the interface is in another namespace.
func (t *deviceTool) hasInterfaceFolder(dir string) bool {
	children, _ := t.host.ReadDir(dir) // a device that has gone has no interface
	return slices.ContainsFunc(children, func(child string) bool {
		return child == "net" || strings.HasPrefix(child, "virtio") && t.hasInterfaceFolder(dir+"/"+child)
	})
}

func (t *deviceTool) show(w io.Writer, devices []pci.Device) error {
	listed := make([]listedDevice, len(devices))
	for i, d := range devices {
		listed[i] = listedDevice{d, t.use(d)}
	}
	if t.asJSON {
		return writeJSON(w, map[string][]listedDevice{"devices": listed})
	}
	if len(listed) == 0 {
		_, err := fmt.Fprintln(w, "No such PCI devices. Virtual ports, such as --vdev net_af_xdp0,iface=NAME, need none.")
		return err
	}
	number := func(n int) string {
		if n < 0 {
			return "-"
		}
		return fmt.Sprint(n)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ADDRESS\tID\tCLASS\tNODE\tGROUP\tDRIVER\tINTERFACES")
	for _, d := range listed {
		interfaces := cmp.Or(strings.Join(d.Interfaces, " "), "-")
		if d.InUse != "" {
			interfaces += " (in use)"
		}
		fmt.Fprintf(table, "%v\t%v\t%04x\t%s\t%s\t%s\t%s\n", d.Address, d.ID, d.Class>>8, number(d.Node), number(d.Group), cmp.Or(d.Driver, "-"), interfaces)
	}
	return table.Flush()
}
