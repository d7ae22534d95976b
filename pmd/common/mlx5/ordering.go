package mlx5

import (
	"errors"

	"github.com/gopmd/gopmd/eal/cpu"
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
	// write overtakes. It is relaxed for speed, except on Haswell and Broadwell.
	AfterCompletion
)

// SetOrdering writes the ordering fields of a key's context, mkc. It is the one
// place that does: the direct, indirect and wrapped keys of every driver come
// through here. DPDK's counterpart is mlx5_devx_mkey_attr_set_ordering, and
// docs/mlx5.md has the table of results.
func SetOrdering(mkc []byte, caps OrderingCaps, host *cpu.Info, use KeyUse) {
	relax := relaxes(caps, host, use)
	prm.MkcRelaxedOrderingWrite.Set(mkc, relax && caps.Write)
	prm.MkcRelaxedOrderingRead.Set(mkc, relax && (caps.Read || caps.PCIRead))
	var afterWrite uint32 // strict
	if caps.RelaxedOnly && caps.ReadAfterWrite {
		afterWrite = prm.ReadAfterWriteRelaxed
	}
	prm.MkcOrderReadAfterWrite.Set(mkc, afterWrite)
}

// relaxes is SetOrdering's decision. It is also all that a registration through
// the kernel can say, since the kernel writes that key's context itself.
func relaxes(caps OrderingCaps, host *cpu.Info, use KeyUse) bool {
	switch {
	case caps.RelaxedOnly:
		return true // this firmware refuses strict keys, whatever the CPU
	case host.HaswellBroadwell: // package eal/cpu lists the models
		return false // relaxed writes are slower than strict ones on these CPUs
	}
	return use == AfterCompletion
}

// refuseKey keeps a driver's own command from making a key without SetOrdering.
func refuseKey(in []byte) error {
	if prm.OpcodeOf(in) == prm.OpCreateMkey {
		return errors.New("a memory key must come from Register or a New...Key method")
	}
	return nil
}
