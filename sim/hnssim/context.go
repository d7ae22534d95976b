package hnssim

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sim/roce"
	"github.com/gopmd/gopmd/internal/sim/uverbsmock"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/packet"
)

// context is one open of the device, as the kernel sees it. Model.mu guards it.
type context struct {
	*Model
	events      *uverbsmock.Events
	doorbells   *page // nil until the context is made
	extendedSGE bool
	pds         map[uverbs.Handle]int // their users
	ahs         map[uverbs.Handle]uverbs.Handle
	mrs         map[uverbs.Handle]*region
	cqs         map[uverbs.Handle]*completionQueue
	qps         map[uverbs.Handle]*queuePair
}

func (m *Model) open(events *uverbsmock.Events) uverbsmock.Driver {
	c := &context{Model: m, events: events, pds: map[uverbs.Handle]int{}, ahs: map[uverbs.Handle]uverbs.Handle{},
		mrs: map[uverbs.Handle]*region{}, cqs: map[uverbs.Handle]*completionQueue{}, qps: map[uverbs.Handle]*queuePair{}}
	return uverbsmock.Driver{Serve: c.serve, Mmap: c.mmap, Release: c.release}
}

func (c *context) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, qp := range c.qps {
		qp.destroy()
	}
	c.doorbells.close()
	delete(c.contexts, c)
}

func (c *context) mmap(offset int64, length int) (fd int, at int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	target := c.doorbells
	if offset != 0 {
		target = nil
		if qp := c.qps[uverbs.Handle(offset/directPageSize)]; qp != nil && offset%directPageSize == 0 {
			target = qp.direct
		}
	}
	if target == nil || length > len(target.bytes) {
		return -1, 0, unix.EINVAL
	}
	return target.fd, 0, nil
}

func (c *context) newHandle() uverbs.Handle {
	c.lastNumber++
	return uverbs.Handle(c.lastNumber)
}

func in[T any](r *uverbs.Request) T { return uverbs.Decode[T](r.In(uverbs.AttrCoreIn)) }

func private[T any](r *uverbs.Request) T { return uverbs.Decode[T](r.In(uverbs.AttrDriverIn)) }

// answer fills as much as the caller has room for, as Linux does.
func answer[T any](r *uverbs.Request, id uverbs.AttrID, value T) {
	copy(r.Out(id), uverbs.Encode(value))
}

func (c *context) serve(r *uverbs.Request) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case (r.Method == uverbs.MethodGetContext) != (c.doorbells == nil):
		return unix.EINVAL
	case r.Method == uverbs.MethodGetContext:
		return c.start(r)
	case r.Method == uverbs.MethodQueryGID:
		return c.queryGID(r)
	case r.Method != uverbs.MethodInvokeWrite:
		return unix.EPROTONOSUPPORT
	}
	command := commands[r.Command()]
	if command == nil {
		return unix.EOPNOTSUPP
	}
	return command(c, r)
}

var commands = map[uverbs.Command]func(*context, *uverbs.Request) error{
	uverbs.CmdQueryDevice: (*context).queryDevice, uverbs.CmdQueryPort: (*context).queryPort,
	uverbs.CmdAllocPD: (*context).allocPD, uverbs.CmdDeallocPD: (*context).deallocPD,
	uverbs.CmdCreateAH: (*context).createAH, uverbs.CmdDestroyAH: (*context).destroyAH,
	uverbs.CmdRegMR: (*context).register, uverbs.CmdDeregMR: (*context).deregister,
	uverbs.CmdCreateCQ: (*context).createCQ, uverbs.CmdDestroyCQ: (*context).destroyCQ,
	uverbs.CmdCreateQP: (*context).createQP, uverbs.CmdDestroyQP: (*context).destroyQP,
	uverbs.CmdModifyQP: (*context).modifyQP, uverbs.CmdModifyQPEx: (*context).modifyQP,
}

func (c *context) start(r *uverbs.Request) (err error) {
	if c.doorbells, err = newPage(unix.Getpagesize()); err != nil {
		return err
	}
	response := contextResponse{QPTableSize: 1 << 20, SRQTableSize: 1 << 20, CQESize: c.cqeSize()}
	if c.extendedSGE = private[uint32](r)&configExtendedSGE != 0; c.extendedSGE {
		response.Config, response.MaxInline = configExtendedSGE, c.maxInline()
	}
	c.contexts[c] = struct{}{}
	answer(r, uverbs.AttrContextVectors, uint32(1))
	answer(r, uverbs.AttrDriverOut, response)
	return nil
}

func (m *Model) cqeSize() uint32 {
	if m.hip08 {
		return 32
	}
	return 64
}

func (m *Model) maxInline() uint32 {
	if m.hip08 {
		return sgesInWQE * sgeSize
	}
	return maxInline
}

func (c *context) queryDevice(r *uverbs.Request) error {
	attr := uverbs.DeviceAttr{
		Vendor: vendorHuawei, Part: deviceID, HWVersion: hip09Version, PortCount: 1, MaxPKeys: 1, AtomicCap: 1,
		MaxMRSize: 1<<64 - 1, PageSizes: 0xfffff000, MaxQPWR: maxDepth, MaxCQE: maxCQE, MaxSGE: maxSGE, MaxReadSGE: 1,
		MaxQP: maxObjects, MaxCQ: maxObjects, MaxMR: maxObjects, MaxPD: maxObjects, MaxAH: maxObjects,
		MaxQPRdAtomic: maxFetches, MaxQPInitRdAtomic: maxFetches,
	}
	if c.hip08 {
		attr.HWVersion, attr.MaxAH = hip08Version, 0
	}
	answer(r, uverbs.AttrCoreOut, attr)
	return nil
}

// gidIndex is where Linux lists an interface's first IPv4 address for RoCEv2.
// The entries before it are the link-local IPv6 address, which the model lacks,
// and RoCEv1.
const gidIndex, gidTableLen = 3, 16

func (c *context) queryPort(r *uverbs.Request) error {
	if in[uverbs.QueryPort](r).Port != 1 {
		return unix.EINVAL
	}
	const linkUp = 5
	answer(r, uverbs.AttrCoreOut, uverbs.PortAttr{MaxMessage: 1 << 31, GIDTableLen: gidTableLen, PKeyTableLen: 1,
		State: uverbs.PortActive, PhysState: linkUp, MaxMTU: mtu4096, ActiveMTU: c.mtu, LinkLayer: uverbs.LinkLayerEthernet})
	return nil
}

func (c *context) queryGID(r *uverbs.Request) error {
	port, index := uverbs.Decode[uint64](r.In(uverbs.AttrGIDPort)), uverbs.Decode[uint64](r.In(uverbs.AttrGIDIndex))
	switch {
	case port != 1 || index >= gidTableLen:
		return unix.EINVAL
	case index != gidIndex:
		return unix.ENODATA
	}
	answer(r, uverbs.AttrGIDEntry, uverbs.GIDEntry{GID: c.engine.Address.IP.As16(), Index: gidIndex, Port: 1, Type: uverbs.GIDTypeRoCEv2})
	return nil
}

func (c *context) allocPD(r *uverbs.Request) error {
	pd := c.newHandle()
	c.pds[pd] = 0
	answer(r, uverbs.AttrCoreOut, pd)
	answer(r, uverbs.AttrDriverOut, pd)
	return nil
}

func (c *context) hasPD(pd uverbs.Handle) bool {
	_, exists := c.pds[pd]
	return exists
}

func (c *context) deallocPD(r *uverbs.Request) error {
	switch pd := in[uverbs.Handle](r); {
	case !c.hasPD(pd):
		return unix.EINVAL
	case c.pds[pd] > 0:
		return unix.EBUSY
	default:
		delete(c.pds, pd)
		return nil
	}
}

// resolve finds a peer by ARP, as the kernel does. It lets go of the lock meanwhile.
func (c *context) resolve(gid [16]byte, sourceGID uint8, global bool) (roce.Address, error) {
	const arpTime = 3 * time.Second
	to := roce.Address{IP: netip.AddrFrom16(gid).Unmap()}
	if !global || sourceGID != gidIndex || !to.IP.Is4() {
		return to, unix.EINVAL
	}
	for deadline := time.Now().Add(arpTime); ; {
		var known bool
		if to.MAC, known = c.engine.Resolve(to.IP); known {
			return to, nil
		}
		if c.cable == nil || time.Now().After(deadline) {
			return to, unix.ETIMEDOUT
		}
		c.mu.Unlock()
		time.Sleep(100 * time.Microsecond)
		c.mu.Lock()
	}
}

func (c *context) createAH(r *uverbs.Request) error {
	request := in[uverbs.CreateAH](r)
	if c.hip08 {
		return unix.EOPNOTSUPP
	}
	to, err := c.resolve(request.Attr.GID, request.Attr.SourceGID, request.Attr.Global)
	if err != nil {
		return err
	}
	if !c.hasPD(request.PD) || request.Attr.Port != 1 {
		return unix.EINVAL
	}
	ah := c.newHandle()
	c.ahs[ah] = request.PD
	c.pds[request.PD]++
	answer(r, uverbs.AttrCoreOut, ah)
	answer(r, uverbs.AttrDriverOut, struct {
		MAC packet.MAC
		_   [2]byte
	}{MAC: to.MAC})
	return nil
}

func (c *context) destroyAH(r *uverbs.Request) error {
	ah := in[uverbs.Handle](r)
	pd, exists := c.ahs[ah]
	if !exists {
		return unix.EINVAL
	}
	c.pds[pd]--
	delete(c.ahs, ah)
	return nil
}
