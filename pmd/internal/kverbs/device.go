// Package kverbs is the control path that RDMA providers share when a kernel
// driver owns the device: addresses, memory, and a queue pair's changes of state.
package kverbs

import (
	"errors"
	"fmt"
	"io"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/rdma"
)

// port is the only one that a RoCE function has.
const port = 1

// Device is a context on a RoCE device, with the address that it sends from.
type Device struct {
	*uverbs.Context
	Attr uverbs.DeviceAttr
	GID  uverbs.GIDEntry
}

// Open makes a context that sends from addr, or from the best address if it is zero.
func Open(h host.Host, device uverbs.Device, driver uverbs.DriverID, private uverbs.Private, addr netip.Addr) (*Device, error) {
	context, err := uverbs.Open(h, device, driver, private)
	if err != nil {
		return nil, err
	}
	d := &Device{Context: context}
	if d.Attr, err = d.QueryDevice(); err == nil {
		err = d.chooseGID(addr.Unmap().WithZone(""))
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Device) chooseGID(wanted netip.Addr) error {
	attr, err := d.QueryPort(port)
	if err != nil {
		return err
	}
	var all []netip.Addr
	for index := range int(attr.GIDTableLen) {
		entry, err := d.QueryGID(port, index)
		if errors.Is(err, unix.ENODATA) || err == nil && entry.Type != uverbs.GIDTypeRoCEv2 {
			continue
		} else if err != nil {
			return err
		}
		addr := netip.AddrFrom16(entry.GID).Unmap()
		if addr == wanted || !wanted.IsValid() && addr.Is4() {
			d.GID = entry
			return nil
		}
		if all = append(all, addr); len(all) == 1 || d.Addr().IsLinkLocalUnicast() {
			d.GID = entry
		}
	}
	switch {
	case len(all) == 0:
		return fmt.Errorf("no RoCEv2 address: bring the network interface %q up and give it an IP address", d.Netdev)
	case wanted.IsValid():
		return fmt.Errorf("%v is not among the device's addresses, %v", wanted, all)
	}
	return nil
}

// Addr returns the address that the device sends from.
func (d *Device) Addr() netip.Addr { return netip.AddrFrom16(d.GID.GID).Unmap() }

// Port implements part of rdma.Backend.
func (d *Device) Port() (rdma.Port, error) {
	attr, err := d.QueryPort(port)
	return rdma.Port{Up: attr.State == uverbs.PortActive, MTU: attr.ActiveMTU.Bytes(), Addr: d.Addr()}, err
}

// Limits returns the capabilities that the kernel reports.
func (d *Device) Limits() rdma.Capabilities {
	const mostReads = 128 // the count has eight bits
	c := rdma.Capabilities{
		MaxDepth: int(d.Attr.MaxQPWR), MaxCQDepth: int(d.Attr.MaxCQE), MaxSGEs: int(d.Attr.MaxSGE),
		MaxReads: int(min(d.Attr.MaxQPRdAtomic, d.Attr.MaxQPInitRdAtomic, mostReads)),
	}
	if d.Attr.AtomicCap != 0 {
		c.Atomics = rdma.Native
	}
	return c
}

// Closer is a function as an io.Closer.
type Closer func() error

// Close calls c.
func (c Closer) Close() error { return c() }

// PD is a protection domain. It implements part of rdma.PDBackend.
type PD struct {
	Device *Device
	Handle uverbs.Handle
}

// Close ends the domain.
func (pd PD) Close() error { return pd.Device.DeallocPD(pd.Handle) }

// Register registers memory at its virtual address.
func (pd PD) Register(memory []byte, config rdma.MRConfig) (lkey, rkey uint32, _ io.Closer, _ error) {
	mr, err := pd.Device.RegMR(pd.Handle, memory, uverbs.Address(memory), uverbs.Access(config.Access&rdma.FullAccess), uverbs.Private{}) // the bits are the same
	return mr.LKey, mr.RKey, Closer(func() error { return pd.Device.DeregMR(mr.Handle) }), err
}

// CreateAH makes an address handle, and fills answer with the driver's data.
func (pd PD) CreateAH(c rdma.AHConfig, answer []byte) (io.Closer, error) {
	ah, err := pd.Device.CreateAH(pd.Handle, uverbs.AHAttr{
		GID: c.Addr.As16(), SourceGID: uint8(pd.Device.GID.Index), Global: true, Port: port,
		FlowLabel: c.Route.FlowLabel, HopLimit: c.Route.HopLimit, TrafficClass: c.Route.TrafficClass, SL: c.Route.ServiceLevel,
	}, uverbs.Private{Out: answer})
	return Closer(func() error { return pd.Device.DestroyAH(ah) }), explainUnreachable(err, c.Addr)
}

func explainUnreachable(err error, peer netip.Addr) error {
	for _, errno := range []error{unix.ETIMEDOUT, unix.ENETUNREACH, unix.EHOSTUNREACH, unix.ENODATA} {
		if errors.Is(err, errno) {
			return fmt.Errorf("%w; check that %v can be pinged through this device's network interface", err, peer)
		}
	}
	return err
}
