// Package hns is the rdma_hns driver, for the RoCE engines of HiSilicon's HIP08 and
// HIP09, as in Kunpeng servers. The kernel's hns_roce_hw_v2 driver keeps the control
// path; posting and polling make no system call. It has never run on an adapter;
// docs/drivers.md says what it was tested against.
//
// Only HIP09 has datagram queue pairs, and so loopback mode. The default of that
// mode is read when a device opens, from the variable HNS_ROCE_LOOPBACK. It
// takes the values of [strconv.ParseBool], such as 1 and 0. If it is unset, the mode is off.
//
// In a device string, loopback=BOOL and addr=IP set the fields of [rdma.Config].
package hns

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	hw "github.com/gopmd/gopmd/internal/abi/hns"
	"github.com/gopmd/gopmd/internal/abi/rdmaabi"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/pmd/internal/kverbs"
	"github.com/gopmd/gopmd/rdma"
)

const (
	driverName       = "rdma_hns"
	loopbackVariable = "HNS_ROCE_LOOPBACK"
)

// Options describes a device.
type Options struct {
	// Device is a PCI address, a name in the kernel such as "hns_0", or the name
	// of the adapter's network interface.
	Device string

	_ [0]func() // not comparable, so that it can gain a list
}

func init() { rdma.Register(rdma.Driver{Name: driverName, PCI: hw.IDs(), Open: openNamed}) }

func openNamed(rt *eal.Runtime, args *eal.DeviceArgs, config rdma.Config) (*rdma.Device, error) {
	if len(args.Strings("loopback")) > 0 {
		var on bool
		args.Bool("loopback", &on)
		config.Loopback = loopback(on)
	}
	args.Unmarshal("addr", &config.Addr)
	if err := args.Err(); err != nil {
		return nil, err
	}
	return Open(rt, Options{Device: args.Name()}, config)
}

// Open opens an adapter, which may be open already.
func Open(rt *eal.Runtime, o Options, config rdma.Config) (*rdma.Device, error) {
	on, err := loopbackFromEnvironment()
	if err != nil {
		return nil, err
	}
	config.Loopback = cmp.Or(config.Loopback, loopback(on))
	return rdma.NewDevice(rt, driverName, cmp.Or(o.Device, driverName), config, func(s rdma.Setup) (rdma.Backend, error) {
		return newDevice(rt, o.Device, s.Config)
	})
}

func loopback(on bool) rdma.Loopback {
	if on {
		return rdma.LoopbackOn
	}
	return rdma.LoopbackOff
}

func loopbackFromEnvironment() (bool, error) {
	text := os.Getenv(loopbackVariable)
	on, err := strconv.ParseBool(cmp.Or(text, "false"))
	if err != nil {
		return false, eal.UsageError(fmt.Errorf("%s=%.40q: set it to true or false, or unset it", loopbackVariable, text))
	}
	return on, nil
}

type device struct {
	*kverbs.Device
	context   hw.Context
	doorbells registers
}

func newDevice(rt *eal.Runtime, name string, config rdma.Config) (*device, error) {
	if !barrier.HasDMA || !barrier.HasMMIO64 {
		return nil, fmt.Errorf("%w: the doorbells need a 64-bit architecture that package barrier knows", errors.ErrUnsupported)
	}
	found, err := uverbs.Find(rt.Config().Host, name)
	if err != nil {
		return nil, fmt.Errorf("%w; the function must be bound to hns3, with hns_roce_hw_v2 loaded", err)
	}
	// Receive data inside queue entries is not asked for: it would cost a copy.
	private := uverbs.Private{In: uverbs.Encode(hw.AllocContext{Config: hw.ConfigExtSGE}), Out: uverbs.Blank[hw.Context]()}
	kernel, err := kverbs.Open(rt.Config().Host, found, rdmaabi.DriverHNS, private, config.Addr)
	if err != nil {
		return nil, err
	}
	d := &device{Device: kernel, context: uverbs.Decode[hw.Context](private.Out)}
	d.context.CQESize = cmp.Or(d.context.CQESize, hw.CQESize)
	if v, size := d.Attr.HWVersion, d.context.CQESize; v != hw.HIP08 && v != hw.HIP09 || size != hw.CQESize && size != 2*hw.CQESize {
		err = fmt.Errorf("%w: hardware version %#x with %d-byte completions is neither HIP08 nor HIP09", errors.ErrUnsupported, v, size)
	} else {
		d.doorbells, err = d.mapRegisters(0, unix.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE)
	}
	if err != nil {
		return nil, errors.Join(err, kernel.Close())
	}
	return d, nil
}

func (d *device) Capabilities() rdma.Capabilities {
	c := d.Limits()
	c.UD = d.Attr.HWVersion == hw.HIP09
	c.Loopback = c.UD
	if c.MaxInline = hw.RCInline; d.context.Config&hw.ConfigExtSGE != 0 {
		c.MaxInline = int(d.context.MaxInline)
	}
	if d.Attr.HWVersion == hw.HIP08 {
		c.MaxSGEs-- // a receive's terminator
	}
	return c
}

func (d *device) Close() error { return errors.Join(d.Munmap(d.doorbells.mapped), d.Device.Close()) }

type domain struct {
	kverbs.PD
	device *device
	number uint32
}

func (d *device) NewPD() (rdma.PDBackend, error) {
	answer := uverbs.Blank[hw.PD]()
	handle, err := d.AllocPD(uverbs.Private{Out: answer})
	return &domain{kverbs.PD{Device: d.Device, Handle: handle}, d, uverbs.Decode[hw.PD](answer).Number}, err
}

// registers is mapped device memory.
type registers struct {
	barrier.Region
	mapped []byte
}

func (d *device) mapRegisters(offset uint64, size, prot int) (r registers, err error) {
	if r.mapped, err = d.Mmap(offset, size, prot); err != nil {
		return registers{}, err
	}
	if r.Region, err = barrier.NewRegion(r.mapped, binary.LittleEndian); err != nil {
		return registers{}, errors.Join(err, d.Munmap(r.mapped))
	}
	return r, nil
}
