// Package uio reaches a PCI function that is bound to uio_pci_generic or igb_uio,
// as on a machine without an IOMMU. Drivers do not import it: vfio.Open uses it
// for such a function, and returns the same Device as for any other.
//
// Configuration space and BARs come from sysfs. The node /dev/uioN serves one
// purpose: when it is closed, however the process ends, the kernel turns bus
// mastering off. No interrupts are offered.
package uio

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/abi/pcireg"
)

// ErrBusy is wrapped by the error for a function that somebody else has open.
var ErrBusy = errors.New("another process or runtime has the device open")

// Function is an open PCI function. Like a device's file in VFIO, it is one range
// of offsets, in which [Function.Region] finds the BARs and configuration space.
// Any goroutine may use it, but Close may overlap no other call, nor AllowDMA itself.
type Function struct {
	host       host.Host
	info       pci.Device
	config     host.File // also the lock
	configSize int
	nodePath   string
	node       host.File // nil until AllowDMA
	bars       [pcireg.BARs]resource
}

// Node returns the path of the node of a device that is bound to a uio driver.
func Node(h host.Host, d pci.Device) (string, error) {
	names, err := h.ReadDir(d.Address.Path() + "/uio")
	if err != nil {
		return "", err
	}
	if len(names) == 0 {
		return "", fmt.Errorf("%s has made no node for the device: bind it again", d.Driver)
	}
	return "/dev/" + names[0], nil
}

// Open claims a function, stops its DMA, and resets it if the kernel can.
func Open(h host.Host, d pci.Device) (_ *Function, err error) {
	if err := pci.CheckUIO(h, d); err != nil {
		return nil, err
	}
	f := &Function{host: h, info: d}
	if f.nodePath, err = Node(h, d); err != nil {
		return nil, err
	}
	if f.config, err = f.claim(); err != nil {
		return nil, err
	}
	if err := f.setUp(); err != nil {
		return nil, errors.Join(err, f.config.Close())
	}
	return f, nil
}

// Busy reports whether a process has the function open. It needs root.
func Busy(h host.Host, d pci.Device) bool {
	config, err := (&Function{host: h, info: d}).claim()
	if err == nil {
		_ = config.Close() // nothing was written
	}
	return errors.Is(err, ErrBusy)
}

// claim locks the configuration space. The node will not do for a lock, since
// uio_pci_generic stops the owner's DMA when anybody closes it.
func (f *Function) claim() (host.File, error) {
	config, err := f.host.Open(f.info.Address.Path() + "/config")
	if err != nil {
		return nil, explain(err)
	}
	if locker, ok := config.(host.Locker); ok {
		err = locker.TryLock()
	}
	running := errors.Is(err, unix.EWOULDBLOCK)
	if err == nil {
		running, err = f.running(config)
	}
	if running {
		err = fmt.Errorf("%w: fuser /dev/uio* names it", ErrBusy)
	}
	if err != nil {
		return nil, errors.Join(err, config.Close())
	}
	return config, nil
}

// running finds the users that the lock misses: DPDK, which takes none, and a
// container, whose sysfs has locks of its own.
func (f *Function) running(config host.File) (bool, error) {
	if f.info.Driver == pci.IGBUIO { // it has an interrupt for as long as its node is open
		interrupts, err := f.host.ReadDir(f.info.Address.Path() + "/msi_irqs")
		return len(interrupts) > 0, unlessAbsent(err)
	}
	command, err := pci.NewConfig(config, 0, pcireg.HeaderSize).Read16(pcireg.Command)
	if err != nil || command&pcireg.CommandMaster == 0 || command == 0xffff {
		return false, err
	}
	// Firmware may have left the bit on. The module counts its open nodes.
	users, err := host.ReadText(f.host, "/sys/module/"+pci.UIOGeneric+"/refcnt")
	return users != "" && users != "0", unlessAbsent(err)
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (f *Function) setUp() error {
	// The file ends where the function's configuration space does.
	extended, err := f.config.Pread(make([]byte, 4), pcireg.ConfigSize)
	if err != nil {
		return err
	}
	if f.configSize = pcireg.ConfigSize; extended > 0 {
		f.configSize = pcireg.ExtendedConfigSize
	}
	config := pci.NewConfig(f.config, 0, f.configSize)
	command, err := config.Read16(pcireg.Command)
	if err == nil {
		err = config.Write16(pcireg.Command, command&^pcireg.CommandMaster|pcireg.CommandINTxDisable)
	}
	if err != nil {
		return explain(err)
	}
	if err := f.readResources(); err != nil {
		return err
	}
	if err := pci.Reset(f.host, f.info.Address); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("resetting: %w", err)
	}
	return nil
}

// AllowDMA must come before bus mastering is turned on, and after the device has
// forgotten its last user's rings. It opens the node, which Open cannot do, since
// igb_uio then turns bus mastering on by itself.
func (f *Function) AllowDMA() (err error) {
	if f.node == nil {
		f.node, err = f.host.Open(f.nodePath)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w; give the container --device %s", err, f.nodePath)
	}
	return explain(err)
}

// Close ends DMA, unmaps the BARs and gives up the claim.
func (f *Function) Close() (err error) {
	if f.node != nil {
		err = f.node.Close()
	}
	for i := range f.bars {
		err = errors.Join(err, f.bars[i].close())
	}
	return errors.Join(err, f.config.Close())
}

func explain(err error) error {
	switch {
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w; the kernel may be locked down, as under Secure Boot: turn that off, or use --vdev net_af_xdp0,iface=NAME", err)
	case errors.Is(err, unix.EACCES):
		return fmt.Errorf("%w; a device on a uio driver needs root", err)
	case errors.Is(err, unix.EROFS):
		return fmt.Errorf("%w; a device on a uio driver needs a writable /sys, as in a privileged container", err)
	}
	return err
}
