package mlx5

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// destroyers has the command that undoes each one that makes an object.
var destroyers = map[prm.Opcode]prm.Opcode{
	prm.OpAllocPD:              prm.OpDeallocPD,
	prm.OpAllocUAR:             prm.OpDeallocUAR,
	prm.OpAllocTransportDomain: prm.OpDeallocTransportDomain,
	prm.OpAllocQCounter:        prm.OpDeallocQCounter,
	prm.OpAllocFlowCounter:     prm.OpDeallocFlowCounter,
	prm.OpCreateUmem:           prm.OpDestroyUmem,
	prm.OpCreateMkey:           prm.OpDestroyMkey,
	prm.OpCreateEQ:             prm.OpDestroyEQ,
	prm.OpCreateCQ:             prm.OpDestroyCQ,
	prm.OpCreateQP:             prm.OpDestroyQP,
	prm.OpCreateSQ:             prm.OpDestroySQ,
	prm.OpCreateRQ:             prm.OpDestroyRQ,
	prm.OpCreateRMP:            prm.OpDestroyRMP,
	prm.OpCreateRQT:            prm.OpDestroyRQT,
	prm.OpCreateTIR:            prm.OpDestroyTIR,
	prm.OpCreateTIS:            prm.OpDestroyTIS,
	prm.OpCreateFlowTable:      prm.OpDestroyFlowTable,
	prm.OpCreateFlowGroup:      prm.OpDestroyFlowGroup,
	prm.OpSetFlowTableEntry:    prm.OpDeleteFlowTableEntry,
	prm.OpCreateGeneralObject:  prm.OpDestroyGeneralObject,
}

// vfioObject remembers the command that destroys it.
type vfioObject struct {
	backend *vfioBackend
	number  uint32

	mu      sync.Mutex
	destroy []byte // nil once it has worked
}

func (v *vfioBackend) create(in, out []byte) (Object, error) {
	op := prm.OpcodeOf(in)
	destroyer, ok := destroyers[op]
	if !ok {
		return nil, fmt.Errorf("%v makes no object that can be destroyed", op)
	}
	if err := v.exec(in, out); err != nil {
		return nil, err
	}
	o := &vfioObject{backend: v, number: prm.OutNumber.Get(out), destroy: prm.In.Command(destroyer, 0)}
	switch op {
	case prm.OpCreateGeneralObject:
		prm.GeneralType.Set(o.destroy, prm.GeneralType.Get(in))
		fallthrough
	case prm.OpAllocFlowCounter: // whose number has all 32 bits too
		o.number = prm.GeneralOutID.Get(out)
		prm.GeneralID.Set(o.destroy, o.number)
	case prm.OpCreateFlowTable:
		o.destroy = tableCommand(prm.TableIn, destroyer, prm.TableType.Get(in), o.number)
	case prm.OpCreateFlowGroup:
		o.destroy = tableCommand(prm.TableIn, destroyer, prm.TableType.Get(in), prm.TableID.Get(in))
		prm.DestroyGroupID.Set(o.destroy, o.number)
	case prm.OpSetFlowTableEntry:
		o.number = prm.SetFlowIndex.Get(in)
		o.destroy = tableCommand(prm.TableIn, destroyer, prm.TableType.Get(in), prm.TableID.Get(in))
		prm.SetFlowIndex.Set(o.destroy, o.number)
	default:
		prm.InNumber.Set(o.destroy, o.number)
	}
	return o, nil
}

func (o *vfioObject) Number() uint32              { return o.number }
func (o *vfioObject) Query(in, out []byte) error  { return o.backend.exec(in, out) }
func (o *vfioObject) Modify(in, out []byte) error { return o.backend.exec(in, out) }

func (o *vfioObject) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.destroy == nil {
		return nil
	}
	err := o.backend.undo(o.destroy)
	if err == nil {
		o.destroy = nil
	}
	return err
}

func (v *vfioBackend) allocPD() (Resource, error) {
	return v.create(prm.In.Command(prm.OpAllocPD, 0), prm.Out.New())
}

func (v *vfioBackend) allocUAR() (Resource, barrier.Region, error) {
	uar, err := v.create(prm.In.Command(prm.OpAllocUAR, 0), prm.Out.New())
	if err != nil {
		return nil, barrier.Region{}, err
	}
	page, err := v.bar.Map(int(uar.Number())*prm.UARSize, prm.UARSize, binary.BigEndian)
	if err != nil {
		return nil, page, errors.Join(err, uar.Close())
	}
	return uar, page, nil
}

// virtioDoorbell is the first doorbell of the virtio capabilities' area, which
// the kernel would share out among processes. Firmware keeps no record of it.
type virtioDoorbell struct{}

func (virtioDoorbell) Number() uint32 { return 0 }
func (virtioDoorbell) Close() error   { return nil }

func (v *vfioBackend) allocVAR() (Resource, barrier.Region, int, error) {
	offset := prm.VirtioCapDoorbellBarOffset.Get(v.caps.Page(prm.CapTypeVirtio))
	page, err := v.bar.Map(int(min(offset, uint64(v.bar.Len()))), 8, binary.NativeEndian)
	return virtioDoorbell{}, page, 0, err
}
