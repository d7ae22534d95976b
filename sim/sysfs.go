package sim

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/pci"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
)

// This file is the kernel's PCI bus. Its functions run under Host.kernel.

const (
	vfioPCI    = "vfio-pci"
	driversDir = "/sys/bus/pci/drivers/"
)

func (h *Host) boot() {
	h.fs.SetDir("/sys/bus/pci/devices")
	h.fs.SetDir("/sys/kernel/iommu_groups")
	h.fs.SetDir("/sys/class/iommu")
	if h.config.IOMMU == IOMMUOn {
		h.fs.SetDir("/sys/class/iommu/dmar0")
	}
	mode := "N\n"
	if h.config.IOMMU == NoIOMMU {
		mode = "Y\n"
	}
	h.SetFile(abi.NoIOMMUParameter, mode)
	if !h.config.NoGroupNodes {
		h.fs.SetNode(abi.ContainerPath, h.openContainer)
	}
	if h.config.IOMMUFD {
		h.fs.SetNode(abi.IOMMUFDPath, h.openIOMMUFD)
	}
	if h.config.Lockdown {
		h.SetFile("/sys/kernel/security/lockdown", "none [integrity] confidentiality\n")
	}
	h.loadDriver(vfioPCI)
	h.loadDriver(pci.UIOGeneric)
	h.loadDriver(pci.IGBUIO)
	h.countUIOUsers(0)
	h.setControl("/sys/bus/pci/drivers_probe", func(d *Device) error {
		if driver := d.match(); driver != "" && d.driver == "" {
			_ = d.bind(driver) // the kernel does not pass on a driver's refusal
		}
		return nil
	})
}

// setControl makes a file to which the address of a device is written.
func (h *Host) setControl(name string, act func(*Device) error) {
	h.setAttribute(name, nil, func(address string) error {
		if d := h.find(address); d != nil {
			return act(d)
		}
		return unix.ENODEV
	})
}

// setAttribute makes a file whose writes are stored under the kernel's lock.
func (h *Host) setAttribute(name string, text *string, store func(string) error) {
	h.fs.SetAttribute(name, text, func(written string) error {
		h.kernel.Lock()
		defer h.kernel.Unlock()
		return store(written)
	})
}

func (h *Host) find(address string) *Device {
	for _, d := range h.devices {
		if d.Address() == address && !d.removed {
			return d
		}
	}
	return nil
}

func (h *Host) loadDriver(driver string) {
	h.setControl(driversDir+driver+"/bind", func(d *Device) error {
		switch {
		case d.match() != driver:
			return unix.ENODEV
		case d.driver != "":
			return unix.EBUSY
		}
		return d.bind(driver)
	})
	h.setControl(driversDir+driver+"/unbind", func(d *Device) error {
		switch {
		case d.driver != driver:
			return unix.ENODEV
		case d.opens > 0 && driver == vfioPCI:
			return unix.EBUSY // Linux would wait for the device to be closed
		}
		d.unbind()
		return nil
	})
}

// publish makes the device's directory.
func (d *Device) publish() {
	h, dir := d.host, d.address.Path()
	for name, id := range map[string]uint16{
		"vendor": d.description.ID.Vendor, "device": d.description.ID.Device,
		"subsystem_vendor": d.description.Subsystem.Vendor, "subsystem_device": d.description.Subsystem.Device,
	} {
		h.SetFile(dir+"/"+name, fmt.Sprintf("0x%04x\n", id))
	}
	h.SetFile(dir+"/class", fmt.Sprintf("0x%06x\n", d.description.Class))
	h.SetFile(dir+"/revision", fmt.Sprintf("0x%02x\n", d.description.Revision))
	h.SetFile(dir+"/numa_node", fmt.Sprintln(d.slot.Node))
	_ = d.setOverride("")
	d.publishResources()
	if h.config.IOMMU == IOMMUOn {
		d.joinGroup()
		kind := "DMA-FQ\n"
		if h.config.Passthrough {
			kind = "identity\n"
		}
		h.SetFile(d.group.dir()+"/type", kind)
	}
}

func (d *Device) setOverride(driver string) error {
	text := driver + "\n"
	if d.override = driver; driver == "" {
		text = "(null)\n"
	}
	d.host.setAttribute(d.address.Path()+"/driver_override", &text, d.setOverride)
	return nil
}

// match returns the one driver that would take the device, if any.
func (d *Device) match() string {
	if d.override != "" {
		return d.override
	}
	return d.slot.Driver
}

func (d *Device) joinGroup() {
	d.host.SetLink(d.address.Path()+"/iommu_group", d.group.dir())
	d.host.SetLink(d.group.dir()+"/devices/"+d.Address(), d.address.Path())
}

func (d *Device) bind(driver string) error {
	h := d.host
	switch {
	case driver == vfioPCI && h.config.IOMMU == IOMMUOff:
		return unix.EINVAL
	case driver == vfioPCI:
		if h.config.IOMMU == NoIOMMU {
			d.joinGroup()
			h.SetFile(d.group.dir()+"/name", "vfio-noiommu\n")
			h.SetFile(d.group.dir()+"/type", "unknown\n")
		}
		if !h.config.NoGroupNodes {
			h.fs.SetNode(d.group.node(), d.group.open)
		}
		if h.config.IOMMUFD && h.config.IOMMU == IOMMUOn {
			d.publishCdev()
		}
	case driver != d.slot.Driver && !pci.IsUIO(driver):
		return unix.ENODEV
	case d.group.container != nil:
		return unix.EBUSY
	case pci.IsUIO(driver):
		d.bindUIO(driver)
	case d.slot.Interface != "":
		h.fs.SetDir(d.address.Path() + "/net/" + d.slot.Interface)
	}
	d.driver = driver
	h.SetLink(d.address.Path()+"/driver", driversDir+driver)
	return nil
}

func (d *Device) unbind() {
	h := d.host
	if pci.IsUIO(d.driver) {
		d.unbindUIO()
	}
	d.driver = ""
	for _, name := range []string{"/driver", "/net", "/vfio-dev"} {
		h.Delete(d.address.Path() + name)
	}
	h.Delete("/dev/vfio/devices/" + d.cdevName())
	if h.config.IOMMU == NoIOMMU {
		h.Delete(d.address.Path() + "/iommu_group")
	}
	if !slices.ContainsFunc(d.group.devices, func(other *Device) bool { return other.driver == vfioPCI }) {
		h.Delete(d.group.node())
	}
}
