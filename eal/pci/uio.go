package pci

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
)

// The kernel drivers that hand a device to a process without VFIO.
const (
	UIOGeneric = "uio_pci_generic"
	IGBUIO     = "igb_uio"
)

// IsUIO reports whether a kernel driver is [UIOGeneric] or [IGBUIO].
func IsUIO(driver string) bool { return driver == UIOGeneric || driver == IGBUIO }

// IsVFIO reports whether a kernel driver is vfio-pci or a variant, such as mlx5_vfio_pci.
func IsVFIO(driver string) bool { return strings.HasSuffix(moduleName(driver), "vfio_pci") }

// Unconfined reports whether a device is bound so that a process gives it physical
// addresses: to a uio driver, or to VFIO in no-IOMMU mode.
func Unconfined(h host.Host, d Device) (bool, error) {
	if !IsVFIO(d.Driver) {
		return IsUIO(d.Driver), nil
	}
	name, err := groupAttribute(h, d, "name")
	return name == "vfio-noiommu", err
}

// CheckUIO reports what would keep a device from working on a uio driver, with the remedy.
func CheckUIO(h host.Host, d Device) error {
	kind, err := groupAttribute(h, d, "type")
	if err != nil {
		return err
	}
	if kind != "" && kind != "identity" && kind != "unknown" { // the last is a group of VFIO's no-IOMMU mode
		return fmt.Errorf("an IOMMU translates the device's addresses, so it would refuse the physical ones of a uio driver: run gopmd devices bind %v, which uses vfio-pci", d.Address)
	}
	lockdown, err := optionalText(h, "/sys/kernel/security/lockdown")
	if errors.Is(err, fs.ErrPermission) {
		return nil // opening the device will tell
	}
	if lockdown != "" && !strings.Contains(lockdown, "[none]") {
		return errors.New("the kernel is locked down, which keeps a uio driver's devices from processes: turn Secure Boot off, or use --vdev net_af_xdp0,iface=NAME")
	}
	return err
}

func groupAttribute(h host.Host, d Device, name string) (string, error) {
	if d.Group < 0 {
		return "", nil
	}
	return optionalText(h, fmt.Sprintf("/sys/kernel/iommu_groups/%d/%s", d.Group, name))
}

// optionalText returns "" for a file that does not exist.
func optionalText(h host.Host, path string) (string, error) {
	text, err := host.ReadText(h, path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return text, err
}

// Reset has the kernel reset a function and restore its configuration space. If the
// function cannot be reset alone, the error is errors.ErrUnsupported.
func Reset(h host.Host, address Address) error {
	err := write(h, address.Path()+"/reset", "1")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTTY) {
		return errors.ErrUnsupported
	}
	return err
}
