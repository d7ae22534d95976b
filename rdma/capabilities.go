package rdma

import (
	"cmp"
	"fmt"
	"math/bits"
)

// Support is how a device offers a feature.
type Support uint8

// The kinds of support.
const (
	Unsupported Support = iota
	Emulated            // by a loop of compare-swaps; see [Atomic]
	Native
)

// String returns "unsupported", "emulated" or "native".
func (s Support) String() string { return nameOf(s, "unsupported", "emulated", "native") }

// MarshalText returns the same word as String.
func (s Support) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Capabilities are what a device can do.
type Capabilities struct {
	UD       bool `json:"ud"`       // datagram queue pairs and address handles
	Loopback bool `json:"loopback"` // the loopback indicator
	// A driver never reports Emulated: this package adds that.
	Atomics       Support `json:"atomics"`
	MaskedAtomics Support `json:"masked_atomics"`

	MaxDepth   int `json:"max_depth"` // of a send or a receive queue
	MaxCQDepth int `json:"max_cq_depth"`
	MaxSGEs    int `json:"max_sges"`
	MaxInline  int `json:"max_inline"`
	MaxReads   int `json:"max_reads"` // reads and atomics in flight on a queue pair

	_ [0]func() // not comparable, so that it can gain a list
}

func inRange(what string, value, lowest, highest int) error {
	if value < lowest || value > highest {
		return fmt.Errorf("a %s of %d: choose %d to %d", what, value, lowest, highest)
	}
	return nil
}

// settleDepth makes a depth a power of two within a limit.
func settleDepth(what string, depth *int, usual, limit int) error {
	limit = 1 << bits.Len(uint(limit)) >> 1
	*depth = cmp.Or(*depth, min(usual, limit))
	if err := inRange(what, *depth, 1, limit); err != nil {
		return err
	}
	*depth = 1 << bits.Len(uint(*depth-1))
	return nil
}
