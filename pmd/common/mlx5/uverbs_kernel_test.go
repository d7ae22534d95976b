package mlx5_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	abi "github.com/gopmd/gopmd/internal/abi/mlx5abi"
	"github.com/gopmd/gopmd/internal/abi/rdmaabi"
	"github.com/gopmd/gopmd/internal/sim/simfs"
	"github.com/gopmd/gopmd/internal/sim/uverbsmock"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

// scriptedIB stands for mlx5_ib with one context at a time. It keeps handles and
// references as the kernel does, and records what it was given.
type scriptedIB struct {
	t       *testing.T
	host    *sim.Host
	rt      *eal.Runtime
	address string
	general []byte   // the capabilities
	pages   *os.File // behind doorbells
	events  *uverbsmock.Events

	// refuse, unless nil, may fail a call first.
	refuse      func(*uverbs.Request) error
	live        map[uverbs.Handle]scriptedObject
	abandoned   int // objects that were left when a context ended
	inputs      map[uverbs.Method]map[uverbs.AttrID][]byte
	mr          uverbs.RegMR
	portFlags   uint64
	switchPorts []abi.PortInfo // from port 1, in place of portFlags
}

type scriptedObject struct {
	destroy uint32 // the method or command that ends it
	uses    []uverbs.Handle
}

const (
	scriptedNumber   = 0x1200 // plus the handle
	scriptedEQN      = 7
	scriptedDumpFill = 0x700
)

// inertConnectX only has the right PCI id.
type inertConnectX struct{}

func (inertConnectX) Describe() sim.Description {
	return sim.Description{ID: pci.ID{Vendor: 0x15b3, Device: 0x101d}, Class: 0x020000}
}
func (inertConnectX) Connect(sim.Bus)                {}
func (inertConnectX) ReadRegister(int, int, []byte)  {}
func (inertConnectX) WriteRegister(int, int, []byte) {}
func (inertConnectX) Reset()                         {}

func newScriptedIB(t *testing.T) *scriptedIB {
	k := &scriptedIB{t: t, host: sim.New(sim.Config{}), general: make([]byte, prm.CapPageSize)}
	k.inputs = map[uverbs.Method]map[uverbs.AttrID][]byte{}
	prm.CapLogMaxCQSize.Set(k.general, 16)
	prm.CapLogMaxKLMListSize.Set(k.general, 16)
	prm.CapGeneralObjTypes.Set(k.general, 1<<prm.ObjectVirtq)
	device, err := k.host.Attach(inertConnectX{}, sim.Slot{Driver: "mlx5_core"})
	k.must(err)
	k.address = device.Address()
	k.pages, err = os.Create(filepath.Join(t.TempDir(), "pages"))
	k.must(err, k.pages.Truncate(int64(os.Getpagesize())))
	k.rt, err = eal.Init(eal.Config{Host: k.host, Memory: hugepage.Config{Policy: hugepage.Never}})
	k.must(err)
	t.Cleanup(func() { k.must(k.rt.Close(), k.host.Close(), k.pages.Close()) })

	for name, text := range map[string]string{
		"infiniband/mlx5_0/fw_ver": "22.39.1002", "net/lab0/address": "02:00:00:00:00:01",
		"net/lab0/mtu": "1500", "net/lab0/operstate": "up", "net/lab0/speed": "100000",
	} {
		k.host.SetFile("/sys/class/"+name, text+"\n")
	}
	verbs := uverbs.Device{Name: "mlx5_0", Node: "/dev/infiniband/uverbs0", ABI: 1, PCI: k.address, Netdev: "lab0"}
	uverbsmock.Add(k.host, verbs, rdmaabi.DriverMLX5, func(events *uverbsmock.Events) uverbsmock.Driver {
		k.events, k.live = events, map[uverbs.Handle]scriptedObject{}
		return uverbsmock.Driver{
			Serve:   k.serve,
			Mmap:    func(int64, int) (int, int64, error) { return int(k.pages.Fd()), 0, nil },
			Release: func() { k.abandoned += len(k.live) },
		}
	})
	return k
}

func (k *scriptedIB) must(errs ...error) {
	k.t.Helper()
	if err := errors.Join(errs...); err != nil {
		k.t.Fatal(err)
	}
}

func (k *scriptedIB) open() *mlx5.Device {
	k.t.Helper()
	d, err := mlx5.Open(k.rt, k.address, mlx5.ClassNone)
	k.must(err)
	k.t.Cleanup(func() { k.must(d.Close()) })
	return d
}

// memory returns a page to register.
func (k *scriptedIB) memory() []byte {
	block, err := k.rt.Memory().Alloc(os.Getpagesize(), hugepage.Options{Align: os.Getpagesize()})
	k.must(err)
	k.t.Cleanup(func() { k.must(block.Free()) })
	return block.Bytes()
}

// add takes the lowest free handle, as the kernel does.
func (k *scriptedIB) add(destroy uint32, uses ...uverbs.Handle) (handle uverbs.Handle) {
	for k.live[handle].destroy != 0 {
		handle++
	}
	k.live[handle] = scriptedObject{destroy, uses}
	return handle
}

func (k *scriptedIB) remove(destroy uint32, handle uverbs.Handle) error {
	if k.live[handle].destroy != destroy {
		return unix.EINVAL
	}
	for _, other := range k.live {
		if slices.Contains(other.uses, handle) {
			return unix.EBUSY
		}
	}
	delete(k.live, handle)
	return nil
}

func (k *scriptedIB) record(r *uverbs.Request, ids ...uverbs.AttrID) {
	k.inputs[r.Method] = map[uverbs.AttrID][]byte{}
	for _, id := range ids {
		k.inputs[r.Method][id] = bytes.Clone(r.In(id))
	}
}

func (k *scriptedIB) serve(r *uverbs.Request) error {
	if k.refuse != nil {
		if err := k.refuse(r); err != nil {
			return err
		}
	}
	// A destroy method follows the one that makes the object.
	create := func(uses ...uverbs.Handle) uint32 {
		handle := k.add(uint32(r.Method+1), uses...)
		r.SetObject(abi.Self, handle)
		return scriptedNumber + uint32(handle)
	}
	reply := func(id uverbs.AttrID, value uint32) { copy(r.Out(id), uverbs.Encode(value)) }
	switch r.Method {
	case uverbs.MethodGetContext:
		k.record(r, uverbs.AttrDriverIn)
		copy(r.Out(uverbs.AttrDriverOut), uverbs.Encode(abi.ContextResponse{Mask: abi.HasDumpFillMkey, DumpFillMkey: scriptedDumpFill}))
	case uverbs.MethodInvokeWrite:
		return k.serveCommand(r)
	case abi.General:
		if prm.OpcodeOf(r.In(abi.GeneralIn)) != prm.OpQueryHCACap {
			return unix.EINVAL
		}
		copy(r.Out(abi.GeneralOut)[prm.Out.Size:], k.general)
	case abi.QueryPort:
		ports, n := k.switchPorts, uverbs.Decode[uint32](r.In(abi.PortNumber))
		if ports == nil {
			ports = []abi.PortInfo{{Flags: k.portFlags}}
		}
		if int(n) > len(ports) {
			return unix.EINVAL
		}
		copy(r.Out(abi.PortResult), uverbs.Encode(ports[n-1]))
	case abi.QueryEQN:
		reply(abi.EQNNumber, scriptedEQN)
	case abi.CreateObject:
		k.record(r, abi.ObjectIn)
		prm.OutNumber.Set(r.Out(abi.ObjectOut), create())
	case abi.ModifyObject, abi.QueryObject:
		prm.OutNumber.Set(r.Out(abi.ObjectOut), scriptedNumber+uint32(r.Object(abi.Self)))
	case abi.RegUmem:
		k.record(r, abi.UmemAddress, abi.UmemLength, abi.UmemAccess, abi.UmemPageSizes)
		reply(abi.UmemID, create())
	case abi.AllocUAR:
		reply(abi.UARPage, create())
		reply(abi.UARLength, uint32(os.Getpagesize()))
	case abi.AllocVAR:
		reply(abi.VARPage, create())
		reply(abi.VARLength, uint32(os.Getpagesize()))
	case abi.CreateMatcher:
		k.record(r, abi.MatcherMask, abi.MatcherType, abi.MatcherCriteria)
		create()
	case abi.CreateFlow:
		k.record(r, abi.FlowValue)
		create(r.Object(abi.FlowMatcher), r.Object(abi.FlowDest))
	case abi.AllocEventFD:
		file, err := k.host.FS().NewFile("[devx_async_event]", simfs.Ops{})
		if err != nil {
			return err
		}
		r.SetObject(abi.Self, uverbs.Handle(file.Fd()))
	case abi.Subscribe:
		k.record(r, abi.SubscribeTypes)
		eventfd.FD(uverbs.Decode[uint32](r.In(abi.SubscribeEventfd))).Signal()
	default:
		return k.remove(uint32(r.Method), r.Object(abi.Self))
	}
	return nil
}

func (k *scriptedIB) serveCommand(r *uverbs.Request) error {
	in, out := r.In(uverbs.AttrCoreIn), r.Out(uverbs.AttrCoreOut)
	switch r.Command() {
	case uverbs.CmdAllocPD:
		handle := k.add(uint32(uverbs.CmdDeallocPD))
		copy(out, uverbs.Encode(handle))
		copy(r.Out(uverbs.AttrDriverOut), uverbs.Encode(scriptedNumber+handle))
	case uverbs.CmdRegMR:
		k.mr = uverbs.Decode[uverbs.RegMR](in)
		handle := k.add(uint32(uverbs.CmdDeregMR), k.mr.PD)
		copy(out, uverbs.Encode(uverbs.MR{Handle: handle, LKey: scriptedNumber + uint32(handle)}))
	default:
		return k.remove(uint32(r.Command()), uverbs.Decode[uverbs.Handle](in))
	}
	return nil
}
