package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/internal/abi/vfioabi"
)

// bestDriver returns the kernel driver that suits this machine, and what there is to
// say about its IOMMU.
func (d *doctor) bestDriver() (driver, status, detail, fix string) {
	units, _ := d.host.ReadDir("/sys/class/iommu") // absent on a kernel without IOMMU support
	tables, _ := d.host.ReadDir("/sys/firmware/acpi/tables")
	switch {
	case len(units) > 0:
		return "vfio-pci", statusOK, "on", ""
	case d.text(vfioabi.NoIOMMUParameter) == "Y":
		return "vfio-pci", statusWarn, "VFIO is in no-IOMMU mode, so a device can reach all memory", ""
	case slices.Contains(tables, "DMAR"):
		return "vfio-pci", statusWarn, "present but off, and VFIO needs it",
			`sudo sed -i 's/^GRUB_CMDLINE_LINUX="/&intel_iommu=on iommu=pt /' /etc/default/grub && sudo update-grub, then reboot`
	}
	return pci.UIOGeneric, statusWarn, "none is on, as is usual in a virtual machine, so a device can reach all memory",
		"enable VT-d or AMD-Vi if the firmware has it; otherwise bind devices with --driver " + pci.UIOGeneric
}

func (d *doctor) checkIOMMU() {
	driver, status, detail, fix := d.bestDriver()
	d.add("IOMMU", status, detail, fix)
	_, notLoaded := d.host.ReadDir("/sys/bus/pci/drivers/" + driver)
	switch err := pci.CheckUIO(d.host, pci.Device{Group: -1}); {
	case err != nil && pci.IsUIO(driver):
		d.addError(driver, statusWarn, err)
	case notLoaded != nil:
		d.add(driver, statusWarn, "not loaded; virtual ports do not need it", "sudo modprobe "+driver)
	default:
		d.add(driver, statusOK, "loaded", "")
	}
}

// addError reports an error of the form "cause: remedy".
func (d *doctor) addError(check, status string, err error) {
	detail, fix, _ := strings.Cut(err.Error(), ": ")
	d.add(check, status, detail, strings.Replace(fix, "run gopmd", "sudo gopmd", 1))
}

func (d *doctor) checkDevice(device pci.Device, problem string) {
	name := device.Address.String()
	if err := d.checkBinding(device); err != nil {
		d.addError(name, problem, err)
		return
	}
	unconfined, err := pci.Unconfined(d.host, device)
	nodes, errNodes := vfio.Nodes(d.host, device)
	switch err = errors.Join(err, errNodes); {
	case err != nil:
		d.add(name, problem, err.Error(), "")
	case unconfined && !d.can(unix.CAP_SYS_ADMIN):
		d.add(name, problem, "without an IOMMU it needs root, to read physical addresses", "run gopmd with sudo, or in a privileged container")
	case unconfined && d.freeHugepages() <= 0:
		d.add(name, problem, "without an IOMMU it needs hugepages", "sudo gopmd hugepages reserve 1G")
	case unconfined:
		d.checkNodes(name, problem, nodes, "; no IOMMU confines its DMA")
	default:
		d.checkNodes(name, problem, nodes, "")
	}
}

func (d *doctor) checkBinding(device pci.Device) error {
	if driver, _, _, _ := d.bestDriver(); !pci.IsUIO(driver) || forProcesses(device) {
		return vfio.Check(d.host, device)
	}
	if err := pci.CheckUIO(d.host, device); err != nil {
		return err
	}
	return fmt.Errorf("it is not bound to a uio driver: run gopmd devices bind --driver %s %v", pci.UIOGeneric, device.Address)
}

// checkNodes wants one of a device's nodes to be usable.
func (d *doctor) checkNodes(name, problem string, nodes []string, caveat string) {
	detail, fix := nodes[0]+" is missing", "start the container with --device "+nodes[0]
	if strings.HasPrefix(nodes[0], "/dev/vfio/") {
		fix += " --device " + vfioabi.ContainerPath
	}
	for _, node := range slices.Backward(nodes) { // so that the first has the last word
		if err := d.usable(node); err != nil && !errors.Is(err, unix.ENOENT) {
			detail, fix = fmt.Sprintf("%s: %v", node, err), "sudo chown $USER "+node
		}
	}
	if i := slices.IndexFunc(nodes, func(node string) bool { return d.usable(node) == nil }); i >= 0 {
		problem, detail, fix = statusOK, "ready, through "+nodes[i]+caveat, ""
	}
	d.add(name, problem, detail, fix)
}
