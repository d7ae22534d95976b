package mlx5

import (
	"errors"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func (c OrderingCaps) check() error {
	if c.RelaxedOnly && !c.Write {
		return errors.New("firmware accepts only relaxed-ordering keys but does not offer relaxed writes, so no memory can be registered: enable PCI relaxed ordering in its configuration, or update it")
	}
	return nil
}

// KeyUse says how the readers of a key's memory learn that it is ready, which
// decides its ordering.
type KeyUse int

const (
	// Strict keys keep accesses in order, unless firmware refuses such keys. A reader
	// that polls the memory itself needs that, as a guest or an RDMA target may.
	// DPDK's engine keys and indirect keys are strict too.
	Strict KeyUse = iota
	// AfterCompletion is for memory that is read only after a completion, which no
	// write passes. It is relaxed for speed, but on CPUs where that is slower.
	AfterCompletion
)

// ordering is how the accesses through one key are ordered.
type ordering struct {
	// relaxed is all that a verbs registration can say; the kernel picks the bits.
	relaxed                     bool
	write, read, readAfterWrite bool
}

// ordering is the policy for every key and registration; docs/mlx5.md has its table.
func (f *function) ordering(use KeyUse) ordering {
	caps := f.caps.Ordering
	if !caps.RelaxedOnly && (use == Strict || f.tuning.CPU.HaswellBroadwell) {
		return ordering{}
	}
	return ordering{
		relaxed:        true,
		write:          caps.Write,
		read:           caps.Read || caps.PCIRead,
		readAfterWrite: caps.ReadAfterWrite && caps.RelaxedOnly,
	}
}

func (o ordering) set(mkc []byte) {
	prm.MkcRelaxedOrderingWrite.Set(mkc, o.write)
	prm.MkcRelaxedOrderingRead.Set(mkc, o.read)
	if o.readAfterWrite {
		prm.MkcOrderReadAfterWrite.Set(mkc, prm.ReadAfterWriteRelaxed)
	}
}
