package virtio

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	pciDriver  = "net_virtio"
	defaultMTU = 1500
	minMTU     = 68
)

var functions = kit.PCI{
	IDs:        []pci.ID{{Vendor: virtio.PCIVendor, Device: virtio.PCINet}, {Vendor: virtio.PCIVendor, Device: virtio.PCINetTransitional}},
	ReadLimits: readLimits,
}

// Options describes a net_virtio port. Only Address is required.
type Options struct {
	// Address, such as "0000:00:04.0", is that of a device bound to vfio-pci. It
	// is also the port's name.
	Address string
	// Mbps is the speed that the link reports, in place of the device's.
	Mbps  int
	Rings Rings
}

func init() {
	ethdev.Register(ethdev.Driver{Name: pciDriver, PCI: functions.IDs, Needs: needs, Limits: functions.Limits, Open: openArgs})
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	o := Options{Address: args.Name()}
	if _, err := pci.ParseAddress(o.Address); err != nil {
		return nil, fmt.Errorf("%s: %s takes a PCI address, as in -a 00:04.0; for a vhost-user socket use %s", o.Address, pciDriver, userDriver)
	}
	var vdpa bool
	args.AllowOctal()
	args.Bool("vdpa", &vdpa)
	readArgs(args, &o.Rings, &o.Mbps, &config)
	if err := args.Err(); err != nil {
		return nil, err
	}
	if vdpa {
		return nil, fmt.Errorf("%s: a virtio device cannot be opened for vDPA: remove vdpa", o.Address)
	}
	return Open(rt, o, config)
}

// Open opens a virtio network device on the PCI bus. The pool must be in the
// runtime's memory.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, pciDriver, o.Address, kit.Reserve(config, 2*o.Rings.Size), func(setup ethdev.Setup) (ethdev.Backend, error) {
		d, err := newDevice(rt, o.Rings, setup)
		if err != nil {
			return nil, err
		}
		p := &pciDevice{device: d, mbps: o.Mbps}
		if p.function, err = functions.Open(rt, o.Address, setup); err != nil {
			return nil, errors.Join(err, d.Close())
		}
		return kit.Start(p, p.open)
	})
}

// pciDevice is a port on a PCI function, and its transport. It has one session.
type pciDevice struct {
	*device
	kit.Settings // SetMTU needs no word to the device, which has buffers for MaxMTU already
	function     *vfio.Device
	windows
	vectors []*vfio.Interrupt // for configuration changes, and then for each receive queue

	mbps     int
	features virtio.Features
	session  *session
	stopErr  error // read once running is done
	rss      ethdev.RSS
	listed   bool          // the device has been given a table of addresses
	vlans    [vlanIDs]bool // those that it passes, with NetControlVLAN
}

func (p *pciDevice) open() (err error) {
	if p.windows, err = findWindows(p.function); err != nil {
		return err
	}
	if p.session, err = p.connect(p); err != nil {
		return err
	}
	err = p.check()
	p.running.Go(func() { p.stopErr = p.serve(p, p.session) })
	if err != nil {
		return err
	}
	return p.configure(p.describe())
}

// describe reads what the device is.
func (p *pciDevice) describe() ethdev.Info {
	info := ethdev.Info{MTU: defaultMTU, MaxMTU: kit.MaxMTU}
	if p.features.Has(virtio.NetMTU) {
		info.MTU = int(p.config.Read16(virtio.NetConfigMTU))
		info.MaxMTU = info.MTU
	}
	info.MaxMTU = min(info.MaxMTU, p.longestFrame(p.features, p.session.rx[0].Size())-ethdev.FrameOverhead)
	info.MTU = min(info.MTU, info.MaxMTU)
	if p.features.Has(virtio.NetMAC) {
		info.MAC = p.readMAC()
	}
	if p.features.Has(virtio.NetChecksum) {
		info.Offloads |= mbuf.OffloadChecksum
	}
	if p.features&sendSegmentation != 0 {
		info.Offloads |= mbuf.OffloadSegmentation
	}
	if p.features.Has(virtio.NetRSS) {
		info.RSSFields = packet.HashFields(p.config.Read32(virtio.NetConfigHashTypes)) & packet.HashAll
	}
	return info
}

// readMAC reads again if the configuration changed meanwhile, a few times at most.
func (p *pciDevice) readMAC() (mac packet.MAC) {
	for range 8 {
		generation := p.common.Read8(virtio.CommonGeneration)
		for i := range mac {
			mac[i] = p.config.Read8(virtio.NetConfigMAC + i)
		}
		if p.common.Read8(virtio.CommonGeneration) == generation {
			break
		}
	}
	return mac
}

func (p *pciDevice) Stop() error {
	p.halt()
	return p.stopErr
}

func (p *pciDevice) Close() error {
	err := p.function.Close() // first, as it ends DMA whatever the device does
	if p.session != nil && p.session.control != nil {
		err = errors.Join(err, p.session.control.release())
	}
	return errors.Join(err, p.device.Close())
}
