package vfio

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/uio"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/sys/pod"
)

// Check reports what sysfs shows to stand in the way of opening a device, with
// the remedy. It opens nothing.
func Check(h host.Host, device pci.Device) error {
	if pci.IsUIO(device.Driver) {
		return pci.CheckUIO(h, device)
	}
	if err := checkBinding(h, device); err != nil {
		return err
	}
	return checkGroup(h, device.Group)
}

// Nodes returns the device nodes through which a device can be opened, of which any
// one is enough, in the order in which [Open] tries them.
func Nodes(h host.Host, device pci.Device) ([]string, error) {
	if pci.IsUIO(device.Driver) {
		node, err := uio.Node(h, device)
		return []string{node}, err
	}
	unconfined, err := pci.Unconfined(h, device)
	if err != nil {
		return nil, err
	}
	nodes := groupNodes(device.Group, unconfined)
	own, err := cdevNode(h, device)
	if own != "" {
		nodes = append(nodes, own)
	}
	return nodes, err
}

func runBind() string { return pod.Or("on the node, ", "") + "run gopmd devices bind" }

func checkBinding(h host.Host, d pci.Device) error {
	// In no-IOMMU mode a device gets its group when it is bound.
	if d.Group < 0 {
		if mode, _ := host.ReadText(h, abi.NoIOMMUParameter); mode != "Y" {
			return fmt.Errorf("the IOMMU is off: enable VT-d or AMD-Vi in the firmware and boot with intel_iommu=on; "+
				"on a machine that has none, run modprobe %s and then gopmd devices bind --driver %[1]s %v", pci.UIOGeneric, d.Address)
		}
	}
	switch {
	case d.Driver == "":
		return fmt.Errorf("the device is not bound to vfio-pci: %s %v", runBind(), d.Address)
	case !pci.IsVFIO(d.Driver):
		return fmt.Errorf("the device is bound to %s, not vfio-pci: %s %v", d.Driver, runBind(), d.Address)
	}
	return nil
}

func checkGroup(h host.Host, group int) error {
	members, err := pci.ScanGroup(h, group)
	if err != nil {
		return err
	}
	var holders, addresses []string
	for _, m := range members {
		// These drivers do no DMA of their own, so the kernel lets them stay.
		if m.Driver != "" && m.Driver != "pci-stub" && m.Driver != "pcieport" && !pci.IsVFIO(m.Driver) {
			holders = append(holders, fmt.Sprintf("%v is bound to %s", m.Address, m.Driver))
			addresses = append(addresses, m.Address.String())
		}
	}
	if holders == nil {
		return nil
	}
	return fmt.Errorf("IOMMU group %d is not viable, as %s: %s %s, or move the card to another slot",
		group, strings.Join(holders, " and "), runBind(), strings.Join(addresses, " "))
}

func notViable(h host.Host, group int) error {
	if err := checkGroup(h, group); err != nil {
		return err
	}
	return fmt.Errorf("IOMMU group %[1]d is not viable: unbind the other devices in /sys/kernel/iommu_groups/%[1]d/devices", group)
}

// groupNodes returns the names that a group's node may have. Kubernetes' SR-IOV
// device plugin gives a pod that of a no-IOMMU group under the plain one.
func groupNodes(group int, unconfined bool) []string {
	plain := fmt.Sprint("/dev/vfio/", group)
	if unconfined {
		return []string{fmt.Sprint("/dev/vfio/noiommu-", group), plain}
	}
	return []string{plain}
}

// errVFToken stands for EACCES, which elsewhere means that a node is forbidden.
var errVFToken = errors.New("the VF token is missing or wrong: give the physical function's program and those of its virtual functions the same --vfio-vf-token")

func explainBind(h host.Host, d pci.Device, err error) error {
	switch {
	case errors.Is(err, unix.EACCES):
		return errVFToken
	case errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EBUSY):
		return fmt.Errorf("the device is already open, in this or another process or runtime (%w): fuser /dev/vfio/devices/* /dev/vfio/%d names it", err, d.Group)
	case errors.Is(err, unix.EPERM):
		return cmp.Or(checkGroup(h, d.Group), fmt.Errorf("another process or runtime has IOMMU group %d, or the IOMMU does not remap interrupts (%w): "+
			"enable that in the firmware, or accept the risk with echo 1 > /sys/module/iommufd/parameters/allow_unsafe_interrupts", d.Group, err))
	}
	return fmt.Errorf("binding the device to iommufd (dmesg may say why): %w", err)
}

func explainOpen(path string, err error) error {
	switch {
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("%w; another process or runtime has this IOMMU group: fuser %s names it", err, path)
	case pod.Inside() && errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w; %s; in no-IOMMU mode, %s", err, pod.DeviceAbsent, pod.Privileged)
	case pod.Inside() && errors.Is(err, unix.EACCES):
		return fmt.Errorf("%w; %s", err, pod.DeviceAccess)
	case pod.Inside() && errors.Is(err, unix.ENOENT):
		return fmt.Errorf("%w; %s", err, pod.DeviceAbsent)
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w; no-IOMMU mode needs CAP_SYS_RAWIO, and a container needs --device %s", err, path)
	case errors.Is(err, unix.EACCES):
		return fmt.Errorf("%w; run as root, or run sudo chown $USER %s", err, path)
	case errors.Is(err, unix.ENOENT) && path == abi.ContainerPath:
		return fmt.Errorf("%w; run modprobe vfio-pci, and give a container --device %s", err, path)
	case errors.Is(err, unix.ENOENT) && path == abi.IOMMUFDPath:
		return fmt.Errorf("%w; run modprobe iommufd, and give a container --device %s", err, path)
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("%w; give the container --device %s", err, path)
	}
	return err
}

func explainSetIOMMU(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("the IOMMU does not remap interrupts (%w): enable that in the firmware, or accept the risk with "+
			"echo 1 > /sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts", err)
	case errors.Is(err, unix.ENODEV):
		return fmt.Errorf("VFIO has no type 1 IOMMU driver (%w): run modprobe vfio_iommu_type1; POWER's sPAPR IOMMU is not supported", err)
	}
	return fmt.Errorf("setting up the IOMMU: %w", err)
}

func explainMap(err error) error {
	switch {
	case errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("%w; memory for DMA counts against the locked-memory limit: %s", err, pod.RaiseLockedMemory())
	case errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("%w; there are too many DMA mappings: raise /sys/module/vfio_iommu_type1/parameters/dma_entry_limit", err)
	case errors.Is(err, unix.EFAULT):
		return fmt.Errorf("%w; the memory must be mapped, and writable if the device is to write it", err)
	}
	return err
}
