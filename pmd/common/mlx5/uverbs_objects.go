package mlx5

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/mlx5abi"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/pod"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func netRawRemedy() string {
	return "Ethernet through mlx5_ib needs CAP_NET_RAW: " + pod.Or(pod.Capabilities("cap_net_raw"), "run as root, or grant it with sudo setcap cap_net_raw+ep PROGRAM")
}

// devxResource is something that firmware knows by number, and the kernel by handle.
type devxResource struct {
	backend *devx
	number  uint32
	handle  uverbs.Handle
	mapping io.Closer // of a doorbell page
	offset  uint64    // of that page in the context's file

	mu sync.RWMutex
	// destroy is nil once it has succeeded, as the kernel then reuses the handle.
	destroy func(uverbs.Handle) error
}

// destroyer returns the destroy function for a method of mlx5_ib's own.
func (b *devx) destroyer(what string, method uverbs.Method) func(uverbs.Handle) error {
	return func(handle uverbs.Handle) error {
		return b.verbs.Error("destroy "+what, b.verbs.Call(method).Object(mlx5abi.Self, handle).Do())
	}
}

func (b *devx) resource(number uint32, handle uverbs.Handle, destroy func(uverbs.Handle) error) *devxResource {
	return &devxResource{backend: b, number: number, handle: handle, destroy: destroy}
}

func (r *devxResource) Number() uint32 { return r.number }

func (r *devxResource) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.destroy == nil {
		return nil
	}
	var unmapped error
	if r.mapping != nil {
		unmapped = r.mapping.Close()
	}
	// What a failed adapter will not destroy goes with the context.
	if err := r.backend.explain(r.destroy(r.handle)); err != nil && !errors.Is(err, ErrFailed) {
		return errors.Join(unmapped, err)
	}
	r.destroy = nil
	return unmapped
}

// use runs a call that names r, while its handle cannot pass to another object.
func (r *devxResource) use(call func(uverbs.Handle) error) error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.destroy == nil {
		return fmt.Errorf("object %#x: %w", r.number, os.ErrClosed)
	}
	return call(r.handle)
}

// devxObject is a resource that a firmware command made.
type devxObject struct{ *devxResource }

func (o devxObject) Query(in, out []byte) error  { return o.run(mlx5abi.QueryObject, in, out) }
func (o devxObject) Modify(in, out []byte) error { return o.run(mlx5abi.ModifyObject, in, out) }

func (o devxObject) run(method uverbs.Method, in, out []byte) error {
	if out == nil {
		out = prm.Out.New()
	}
	return o.use(func(handle uverbs.Handle) error {
		call := o.backend.verbs.Call(method).Object(mlx5abi.Self, handle).In(mlx5abi.ObjectIn, in).Out(mlx5abi.ObjectOut, out)
		return o.backend.verdict(in, out, call.Do())
	})
}

// withObject is use for an object that a caller passed in.
func (b *devx) withObject(object Object, call func(uverbs.Handle) error) error {
	o, ok := object.(devxObject)
	if !ok || o.backend != b {
		return errors.New("the object belongs to another function")
	}
	return o.use(call)
}

// verdict returns the error of a command. Linux has passed on firmware's refusal
// since 5.18; before that there is only an errno, with the syndrome in dmesg.
func (b *devx) verdict(in, out []byte, err error) error {
	if err == nil {
		return nil
	}
	op := prm.OpcodeOf(in)
	if errors.Is(err, unix.EREMOTEIO) && prm.OutStatus.Get(out) != 0 {
		err = b.explain(commandError(in, out))
	} else {
		err = b.fail("run "+op.String(), err)
	}
	if !b.rawPackets && (op == prm.OpCreateSQ || op == prm.OpCreateTIS) {
		return fmt.Errorf("%w; %s", err, netRawRemedy())
	}
	return err
}

func (b *devx) exec(in, out []byte) error {
	if out == nil {
		out = prm.Out.New()
	}
	return b.verdict(in, out, b.verbs.Call(mlx5abi.General).In(mlx5abi.GeneralIn, in).Out(mlx5abi.GeneralOut, out).Do())
}

func (b *devx) create(in, out []byte) (Object, error) {
	handle, err := b.verbs.Call(mlx5abi.CreateObject).In(mlx5abi.ObjectIn, in).Out(mlx5abi.ObjectOut, out).Create(mlx5abi.Self)
	if err != nil {
		return nil, b.verdict(in, out, err)
	}
	op, number := prm.OpcodeOf(in), prm.OutNumber.Get(out)
	if op == prm.OpCreateGeneralObject || op == prm.OpAllocFlowCounter {
		number = prm.GeneralOutID.Get(out)
	}
	return devxObject{b.resource(number, handle, b.destroyer(fmt.Sprintf("object %#x of %v", number, op), mlx5abi.DestroyObject))}, nil
}

func (b *devx) allocPD() (Resource, error) {
	number := uverbs.Blank[uint32]()
	handle, err := b.verbs.AllocPD(uverbs.Private{Out: number})
	if err != nil {
		return nil, b.explain(err)
	}
	return b.resource(uverbs.Decode[uint32](number), handle, b.verbs.DeallocPD), nil
}

func (a Access) verbs() (flags uverbs.Access) {
	for _, bit := range []struct {
		set  bool
		flag uverbs.Access
	}{
		{a.writes(), uverbs.AccessLocalWrite},
		{a&RemoteWrite != 0, uverbs.AccessRemoteWrite},
		{a&RemoteRead != 0, uverbs.AccessRemoteRead},
		{a&RemoteAtomic != 0, uverbs.AccessRemoteAtomic},
	} {
		if bit.set {
			flags |= bit.flag
		}
	}
	return flags
}

func (b *devx) registerUmem(memory []byte, access Access) (Resource, error) {
	id := uverbs.Blank[uint32]()
	// Commands give offsets into a umem and its page size as the system's, so the
	// kernel must not choose larger pages. Before 5.13 it cannot be told.
	handle, err := b.verbs.Call(mlx5abi.RegUmem).
		Uint64(mlx5abi.UmemAddress, uverbs.Address(memory)).Uint64(mlx5abi.UmemLength, uint64(len(memory))).
		Uint32(mlx5abi.UmemAccess, uint32(access.verbs()&^uverbs.AccessRemoteAtomic)).
		Uint64(mlx5abi.UmemPageSizes, uint64(os.Getpagesize())).Optional().
		Out(mlx5abi.UmemID, id).Create(mlx5abi.Self)
	if err != nil {
		return nil, b.explain(b.verbs.PinError(err))
	}
	return b.resource(uverbs.Decode[uint32](id), handle, b.destroyer("a umem", mlx5abi.DeregUmem)), nil
}

func (b *devx) registerMR(pd Resource, memory []byte, addr uint64, access Access, use KeyUse) (Resource, error) {
	flags := access.verbs()
	if relaxes(b.function.caps.Ordering, b.function.tuning.CPU, use) {
		flags |= uverbs.AccessRelaxedOrdering
	}
	mr, err := b.verbs.RegMR(pd.(*devxResource).handle, memory, addr, flags, uverbs.Private{})
	if err != nil {
		return nil, b.explain(err)
	}
	return b.resource(mr.LKey, mr.Handle, b.verbs.DeregMR), nil
}

// devxPage describes the methods for a kind of doorbell page.
type devxPage struct {
	what                   string
	destroy                uverbs.Method
	offset, length, number uverbs.AttrID
	order                  binary.ByteOrder
}

// allocUAR asks for an uncached page, on which a doorbell needs no flush after it.
func (b *devx) allocUAR() (Resource, barrier.Region, error) {
	return b.mapPage(b.verbs.Call(mlx5abi.AllocUAR).Uint64(mlx5abi.UARType, mlx5abi.UARUncached),
		devxPage{"a UAR", mlx5abi.DestroyUAR, mlx5abi.UAROffset, mlx5abi.UARLength, mlx5abi.UARPage, binary.BigEndian})
}

func (b *devx) allocVAR() (Resource, barrier.Region, int, error) {
	r, page, err := b.mapPage(b.verbs.Call(mlx5abi.AllocVAR),
		devxPage{"a VAR", mlx5abi.DestroyVAR, mlx5abi.VAROffset, mlx5abi.VARLength, mlx5abi.VARPage, binary.NativeEndian})
	return r, page, doorbellInPage(b.function.caps.Page(prm.CapTypeVirtio), os.Getpagesize()), err
}

// doorbellInPage is needed since the kernel maps whole pages of the BAR.
func doorbellInPage(virtioCaps []byte, pageSize int) int {
	return int(prm.VirtioCapDoorbellBarOffset.Get(virtioCaps) % uint64(pageSize))
}

func (b *devx) mapPage(alloc *uverbs.Call, page devxPage) (_ Resource, region barrier.Region, err error) {
	offset, length, number := uverbs.Blank[uint64](), uverbs.Blank[uint32](), uverbs.Blank[uint32]()
	handle, err := alloc.Out(page.offset, offset).Out(page.length, length).Out(page.number, number).Create(mlx5abi.Self)
	if err != nil {
		return nil, region, b.fail("make "+page.what, err)
	}
	r := b.resource(uverbs.Decode[uint32](number), handle, b.destroyer(page.what, page.destroy))
	r.offset = uverbs.Decode[uint64](offset)
	mapped, err := b.verbs.Mmap(r.offset, int(uverbs.Decode[uint32](length)), unix.PROT_READ|unix.PROT_WRITE)
	if err == nil {
		r.mapping = b.hold(func() error { return b.verbs.Munmap(mapped) }, nil)
		region, err = barrier.NewRegion(mapped, page.order)
	}
	if err != nil {
		return nil, region, errors.Join(b.explain(err), r.Close())
	}
	return r, region, nil
}

func (b *devx) eqn() (uint32, error) {
	number := uverbs.Blank[uint32]()
	err := b.verbs.Call(mlx5abi.QueryEQN).Uint32(mlx5abi.EQNVector, 0).Out(mlx5abi.EQNNumber, number).Do()
	return uverbs.Decode[uint32](number), b.fail("find an event queue", err)
}

// subscribe makes an event channel each time, since closing that is the only way
// to unsubscribe. The channel itself stays silent.
func (b *devx) subscribe(object Object, event prm.EventType, fd eventfd.FD) (io.Closer, error) {
	channel, err := b.verbs.Call(mlx5abi.AllocEventFD).Uint32(mlx5abi.EventFDFlags, mlx5abi.EventOmitData).CreateFile(mlx5abi.Self)
	if err != nil {
		return nil, b.fail("make an event channel", err)
	}
	call := b.verbs.Call(mlx5abi.Subscribe).Object(mlx5abi.SubscribeChannel, uverbs.Handle(channel.Fd())).
		In(mlx5abi.SubscribeTypes, uverbs.Encode(uint16(event))).Uint32(mlx5abi.SubscribeEventfd, uint32(fd))
	if object == nil {
		err = call.Do()
	} else {
		err = b.withObject(object, func(handle uverbs.Handle) error { return call.Object(mlx5abi.SubscribeObject, handle).Do() })
	}
	if err != nil {
		return nil, errors.Join(b.fail("subscribe", err), channel.Close())
	}
	return b.hold(channel.Close, fd.Signal), nil
}

func (b *devx) addRootRule(rule Rule) (io.Closer, error) {
	if b.switchPort != nil {
		b.switchPort.matchSource(rule)
	}
	return b.addFlow(mlx5abi.TableReceive, rule)
}

// addFlow makes a matcher and a flow, which without a destination leaves packets to the
// kernel. The kernel puts rules with equal masks in one group, and tries those for
// multicast addresses after all others.
func (b *devx) addFlow(table uint64, rule Rule) (_ io.Closer, err error) {
	matcher, err := b.verbs.Call(mlx5abi.CreateMatcher).Uint64(mlx5abi.MatcherTable, table).In(mlx5abi.MatcherMask, rule.Mask).
		Choice(mlx5abi.MatcherType, mlx5abi.FlowNormal, uverbs.Encode(uint16(rule.Priority))).
		In(mlx5abi.MatcherCriteria, []byte{rule.criteria()}).Create(mlx5abi.Self)
	if err != nil {
		return nil, b.fail("make a flow matcher", err)
	}
	parts := &Closers{b.resource(0, matcher, b.destroyer("a flow matcher", mlx5abi.DestroyMatcher))}
	defer parts.CloseIfFailed(&err)
	var flow uverbs.Handle
	call := b.verbs.Call(mlx5abi.CreateFlow).In(mlx5abi.FlowValue, rule.Value).Object(mlx5abi.FlowMatcher, matcher)
	if _, to := rule.destination(); to == nil {
		flow, err = call.Uint32(mlx5abi.FlowFlags, mlx5abi.FlowToKernel).Create(mlx5abi.Self)
	} else {
		err = b.withObject(to, func(to uverbs.Handle) (err error) {
			flow, err = call.Object(mlx5abi.FlowDest, to).Create(mlx5abi.Self)
			return err
		})
	}
	if errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w; %s", err, netRawRemedy())
	}
	if err != nil {
		return nil, b.fail("make a flow rule", err)
	}
	parts.Push(b.resource(0, flow, b.destroyer("a flow rule", mlx5abi.DestroyFlow)))
	return parts, nil
}
