package vfio

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
)

// Check reports what sysfs shows to stand in the way of opening a device, with
// the remedy. It opens nothing.
func Check(h host.Host, device pci.Device) error {
	if err := checkBinding(h, device); err != nil {
		return err
	}
	return checkGroup(h, device.Group)
}

func checkBinding(h host.Host, d pci.Device) error {
	if d.Group < 0 {
		// In no-IOMMU mode a device gets its group when it is bound.
		const off = "the IOMMU is off: enable VT-d or AMD-Vi in the firmware and boot with intel_iommu=on"
		switch mode, _ := host.ReadText(h, abi.NoIOMMUParameter); mode {
		case "Y":
		case "": // this kernel has no such mode, or VFIO is not loaded
			return errors.New(off + "; on a machine that has none, gopmd doctor says what this kernel allows")
		default:
			return errors.New(off + "; on a machine that has none, write 1 to " + abi.NoIOMMUParameter + " and use --iova-mode=pa")
		}
	}
	switch {
	case d.Driver == "":
		return fmt.Errorf("the device is not bound to vfio-pci: run gopmd devices bind %v", d.Address)
	case !isVFIO(d.Driver):
		return fmt.Errorf("the device is bound to %s, not vfio-pci: run gopmd devices bind %v", d.Driver, d.Address)
	}
	return nil
}

// isVFIO also accepts variant drivers, such as mlx5_vfio_pci.
func isVFIO(driver string) bool {
	return strings.HasSuffix(strings.ReplaceAll(driver, "-", "_"), "vfio_pci")
}

func checkGroup(h host.Host, group int) error {
	members, err := pci.ScanGroup(h, group)
	if err != nil {
		return err
	}
	var holders, addresses []string
	for _, m := range members {
		// These drivers do no DMA of their own, so the kernel lets them stay.
		if m.Driver != "" && m.Driver != "pci-stub" && m.Driver != "pcieport" && !isVFIO(m.Driver) {
			holders = append(holders, fmt.Sprintf("%v is bound to %s", m.Address, m.Driver))
			addresses = append(addresses, m.Address.String())
		}
	}
	if holders == nil {
		return nil
	}
	return fmt.Errorf("IOMMU group %d is not viable, as %s: run gopmd devices bind %s, or move the card to another slot",
		group, strings.Join(holders, " and "), strings.Join(addresses, " "))
}

func notViable(h host.Host, group int) error {
	if err := checkGroup(h, group); err != nil {
		return err
	}
	return fmt.Errorf("IOMMU group %[1]d is not viable: unbind the other devices in /sys/kernel/iommu_groups/%[1]d/devices", group)
}

// groupNode returns a group's device node, and whether a real IOMMU is behind it.
func groupNode(h host.Host, group int) (path string, isolated bool, err error) {
	name, err := host.ReadText(h, fmt.Sprintf("/sys/kernel/iommu_groups/%d/name", group))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", false, err
	}
	if name == "vfio-noiommu" {
		return fmt.Sprint("/dev/vfio/noiommu-", group), false, nil
	}
	return fmt.Sprint("/dev/vfio/", group), true, nil
}

func checkIOVAMode(isolated bool, mode hugepage.IOVAMode) error {
	if !isolated && mode != hugepage.IOVAPhysical {
		return errors.New("VFIO is in no-IOMMU mode, where a device needs physical addresses: use --iova-mode=pa, as root and with hugepages")
	}
	return nil
}

func explainOpen(path string, err error) error {
	switch {
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("%w; another process or runtime has this IOMMU group: fuser %s names it", err, path)
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w; no-IOMMU mode needs CAP_SYS_RAWIO, and a container needs --device %s", err, path)
	case errors.Is(err, unix.EACCES):
		return fmt.Errorf("%w; run as root, or run sudo chown $USER %s", err, path)
	case errors.Is(err, unix.ENOENT) && path == abi.ContainerPath:
		return fmt.Errorf("%w; run modprobe vfio-pci, and give a container --device %s", err, path)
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
		return fmt.Errorf("%w; memory for DMA counts against the locked-memory limit: raise it with ulimit -l unlimited or LimitMEMLOCK=infinity, or grant CAP_IPC_LOCK", err)
	case errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("%w; there are too many DMA mappings: raise /sys/module/vfio_iommu_type1/parameters/dma_entry_limit", err)
	case errors.Is(err, unix.EFAULT):
		return fmt.Errorf("%w; the memory must be mapped, and writable if the device is to write it", err)
	}
	return err
}
