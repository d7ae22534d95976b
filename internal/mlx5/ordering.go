package mlx5

import (
	"errors"

	"github.com/gopmd/gopmd/internal/mlx5/prm"
)

// OrderingCaps say which PCIe orderings a memory key may relax.
type OrderingCaps struct {
	Write          bool
	Read           bool
	PCIRead        bool
	ReadAfterWrite bool
	// RelaxedOnly firmware refuses a key whose writes are strongly ordered.
	RelaxedOnly bool
}

func (c OrderingCaps) check() error {
	if c.RelaxedOnly && !c.Write {
		return errors.New("firmware accepts only relaxed-ordering keys but does not offer relaxed writes, so no memory can be registered: enable PCI relaxed ordering in its configuration, or update it")
	}
	return nil
}

// KeyUse is what a memory key is for, which decides its ordering.
type KeyUse int

const (
	// ForData is an ordinary registration. It is relaxed for speed, unless the CPU
	// is one on which that is slower.
	ForData KeyUse = iota
	// ForEngine is a wrapped key, or one of crypto, regex or vDPA. It is relaxed
	// only if firmware insists.
	ForEngine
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
	if !caps.RelaxedOnly && (use == ForEngine || f.tuning.CPU.HaswellBroadwell) {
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
