package pci

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/abi/vfioabi"
)

// Bind hands a device to a kernel driver, such as "vfio-pci", taking it from
// its present one even if it is in use. An empty name lets the kernel choose.
// If the new driver refuses, the old one gets the device back.
func Bind(h host.Host, address Address, driver string) error {
	d, err := Lookup(h, address)
	if err != nil {
		return err
	}
	if driver != "" {
		if driver, err = loadedDriver(h, driver); err != nil || driver == d.Driver {
			return err
		}
	}
	if driver == "vfio-pci" && d.Group < 0 {
		// Refuse now: an interface would lose its settings by going and coming back.
		if mode, _ := host.ReadText(h, vfioabi.NoIOMMUParameter); mode != "Y" {
			return fmt.Errorf("%v is behind no IOMMU, which vfio-pci needs: gopmd doctor says whether there is one to turn on; "+
				"to do without its protection, run modprobe %s and then gopmd devices bind --driver %[2]s %[1]v", address, UIOGeneric)
		}
	}
	if IsUIO(driver) {
		if err := CheckUIO(h, d); err != nil {
			return fmt.Errorf("%v: %w", address, err)
		}
	}
	if err := unbind(h, d); err != nil {
		return err
	}
	if err = probe(h, address, driver); err == nil {
		return nil
	}
	if d.Driver != "" {
		err = errors.Join(err, probe(h, address, d.Driver))
	}
	return err
}

// Unbind takes a device from its kernel driver, if it has one. The kernel makes
// it wait for as long as a process has the device open through VFIO. A uio
// driver lets go at once, whoever is using the device.
func Unbind(h host.Host, address Address) error {
	d, err := Lookup(h, address)
	if err != nil {
		return err
	}
	return unbind(h, d)
}

func unbind(h host.Host, d Device) error {
	if d.Driver == "" {
		return nil
	}
	err := write(h, d.Address.Path()+"/driver/unbind", d.Address.String())
	if err == nil && IsUIO(d.Driver) {
		// A killed process may have left rings, and the next driver will allow DMA.
		if err = Reset(h, d.Address); errors.Is(err, errors.ErrUnsupported) {
			return nil
		}
	}
	return err
}

// loadedDriver returns the kernel's spelling of a driver's name, in which - and
// _ need not be as in its module's.
func loadedDriver(h host.Host, driver string) (string, error) {
	names, err := h.ReadDir(busDir + "/drivers")
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(names, func(name string) bool { return moduleName(name) == moduleName(driver) })
	if i < 0 {
		return "", fmt.Errorf("the kernel has no PCI driver %.80q: check the name, or load it with modprobe", driver)
	}
	return names[i], nil
}

func moduleName(driver string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(driver)), "-", "_")
}

// probe offers an unbound device to one driver, or to all. It leaves no
// override behind, which would keep the device from its usual driver later.
func probe(h host.Host, address Address, driver string) error {
	override := address.Path() + "/driver_override"
	if err := write(h, override, driver+"\n"); err != nil {
		return err
	}
	if driver == "" {
		return write(h, busDir+"/drivers_probe", address.String())
	}
	err := write(h, busDir+"/drivers/"+driver+"/bind", address.String())
	if err != nil {
		err = fmt.Errorf("%s did not take %v (dmesg may say why): %w", driver, address, err)
	}
	return errors.Join(err, write(h, override, "\n"))
}

func write(h host.Host, path, text string) error {
	err := h.WriteFile(path, []byte(text))
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run as root", err)
	}
	return err
}
