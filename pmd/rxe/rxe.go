// Package rxe is the rdma_rxe driver, for Linux's Soft-RoCE: a real RDMA device on
// any network interface, with no adapter. Make one with
//
//	rdma link add rxe0 type rxe netdev eth0
//
// and open it as "rxe0". A burst of sends makes one system call; receiving and
// polling make none. In a device string, addr=IP sets [rdma.Config.Addr].
package rxe

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/abi/rdmaabi"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/pmd/internal/kverbs"
	"github.com/gopmd/gopmd/rdma"
)

const (
	driverName = "rdma_rxe"
	abiVersion = 2   // the first whose layouts are the same on every architecture
	maxInline  = 512 // RXE_MAX_INLINE_DATA, which no query reports
	// The kernel rounds a timeout down to clock ticks, and takes none to mean never.
	minTimeout = 10 * time.Millisecond
)

// Options describes a device.
type Options struct {
	// Device is a name in the kernel, such as "rxe0", or that of its network interface.
	Device string

	_ [0]func() // not comparable, so that it can gain a list
}

func init() { rdma.Register(rdma.Driver{Name: driverName, Claims: isSoftRoCE, Open: openNamed}) }

// isSoftRoCE looks for an attribute that no other kind of device has.
func isSoftRoCE(h host.Host, name string) bool {
	_, err := h.ReadFile(path.Join(uverbs.DeviceClass, name, "parent"))
	return err == nil
}

type device struct{ *kverbs.Device }

func openNamed(rt *eal.Runtime, args *eal.DeviceArgs, config rdma.Config) (*rdma.Device, error) {
	args.Unmarshal("addr", &config.Addr)
	if err := args.Err(); err != nil {
		return nil, err
	}
	return Open(rt, Options{Device: args.Name()}, config)
}

// Open opens a Soft-RoCE device, which may be open already.
func Open(rt *eal.Runtime, o Options, config rdma.Config) (*rdma.Device, error) {
	return rdma.NewDevice(rt, driverName, cmp.Or(o.Device, driverName), config, func(s rdma.Setup) (rdma.Backend, error) {
		h := rt.Config().Host
		found, err := uverbs.Find(h, o.Device)
		if err != nil {
			return nil, fmt.Errorf("%w; make one with rdma link add rxe0 type rxe netdev INTERFACE", err)
		}
		if !isSoftRoCE(h, found.Name) || found.ABI != abiVersion {
			return nil, fmt.Errorf("%w: it is neither an adapter nor a Soft-RoCE device with ABI %d", errors.ErrUnsupported, abiVersion)
		}
		kernel, err := kverbs.Open(h, found, rdmaabi.DriverRXE, uverbs.Private{}, s.Addr)
		return device{kernel}, err
	})
}

func (d device) Capabilities() rdma.Capabilities {
	c := d.Limits()
	c.UD, c.MaxInline = true, maxInline
	return c
}

type domain struct{ kverbs.PD }

func (d device) NewPD() (rdma.PDBackend, error) {
	handle, err := d.AllocPD(uverbs.Private{})
	return domain{kverbs.PD{Device: d.Device, Handle: handle}}, err
}

type addressHandle struct {
	io.Closer
	number uint32
}

func (pd domain) NewAH(c rdma.AHConfig) (io.Closer, error) {
	answer := uverbs.Blank[[2]uint32]() // rxe_create_ah_resp
	kernel, err := pd.CreateAH(c, answer)
	if err != nil {
		return nil, err
	}
	number := uverbs.Decode[uint32](answer)
	if number == 0 {
		return nil, errors.Join(fmt.Errorf("%w: datagrams on Soft-RoCE need Linux 5.16 or later", errors.ErrUnsupported), kernel.Close())
	}
	return &addressHandle{kernel, number}, nil
}
