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
	"github.com/gopmd/gopmd/internal/sys/pod"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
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
			pod.Or("boot the node with intel_iommu=on iommu=pt", `sudo sed -i 's/^GRUB_CMDLINE_LINUX="/&intel_iommu=on iommu=pt /' /etc/default/grub && sudo update-grub, then reboot`)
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
		d.add(driver, statusWarn, "not loaded; virtual ports do not need it", pod.Or("on the node, run", "sudo")+" modprobe "+driver)
	default:
		d.add(driver, statusOK, "loaded", "")
	}
}

// addError reports an error of the form "cause: remedy".
func (d *doctor) addError(check, status string, err error) {
	detail, fix, _ := strings.Cut(err.Error(), ": ")
	d.add(check, status, detail, pod.Or(fix, strings.Replace(fix, "run gopmd", "sudo gopmd", 1)))
}

func (d *doctor) checkDevice(device pci.Device, problem string) {
	name := device.Address.String()
	if device.Driver == "mlx5_core" {
		d.checkVerbs(name, problem)
		return
	}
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
		d.add(name, problem, "without an IOMMU it needs root, to read physical addresses", pod.Or(pod.Privileged, "run gopmd with sudo, or in a privileged container"))
	case unconfined && d.freeHugepages() <= 0:
		d.add(name, problem, "without an IOMMU it needs hugepages", pod.Or(podHugepages, "sudo gopmd hugepages reserve 1G"))
	case unconfined:
		d.checkNodes(name, problem, nodes, "; no IOMMU confines its DMA")
	default:
		d.checkNodes(name, problem, nodes, "")
	}
}

// checkVerbs is for a function that is driven beside its kernel driver.
func (d *doctor) checkVerbs(name, problem string) {
	if verbs, err := uverbs.Find(d.host, name); err == nil {
		d.checkNodes(name, problem, []string{verbs.Node}, "")
	} else {
		d.add(name, problem, "it has no RDMA device", pod.Or("on the node, run", "sudo")+" modprobe -a mlx5_ib ib_uverbs")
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
	if fix = pod.Or(pod.DeviceAbsent, fix); strings.HasPrefix(nodes[0], uverbs.NodeDir) {
		fix = pod.Or(pod.RDMAAbsent, fix)
	}
	for _, node := range slices.Backward(nodes) { // so that the first has the last word
		if err := d.usable(node); err != nil && !errors.Is(err, unix.ENOENT) {
			detail, fix = fmt.Sprintf("%s: %v", node, err), pod.Or(pod.DeviceAccess, "sudo chown $USER "+node)
		}
	}
	if i := slices.IndexFunc(nodes, func(node string) bool { return d.usable(node) == nil }); i >= 0 {
		problem, detail, fix = statusOK, "ready, through "+nodes[i]+caveat, ""
	}
	d.add(name, problem, detail, fix)
}
