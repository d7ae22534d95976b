package rdma

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

const allBits = ^uint64(0)

// Atomic holds the operands of an atomic on an aligned 64-bit word. Each operation
// reads only its own, and returns the word's old value.
//
// Unless masked atomics are [Native] at both ends, one runs as a loop of compare-swaps
// that [CQ.Poll] drives. It is as atomic as they are, but takes a round trip for each
// try, and contention can starve it. Until it ends its queue pair takes no more
// sends, as if full, so that later requests run and complete after it.
type Atomic struct {
	// Add is added by the fetch-adds. In the masked one, no carry leaves a bit that
	// is set in NoCarryMask, which so marks the top bit of each field.
	Add, NoCarryMask uint64
	// The compare-swaps store Swap if the word equals Compare. The masked one
	// compares only the bits in CompareMask, and stores only those in SwapMask.
	Compare, Swap, CompareMask, SwapMask uint64
}

// Masked returns an atomic operation in its masked form, as RDS posts it: a plain
// fetch-add stops no carry, and a plain compare-swap has every bit in both masks.
func (a Atomic) Masked(op Op) (Op, Atomic) {
	switch op {
	case OpFetchAdd:
		return OpMaskedFetchAdd, Atomic{Add: a.Add}
	case OpCompareSwap:
		return OpMaskedCompareSwap, Atomic{Compare: a.Compare, Swap: a.Swap, CompareMask: allBits, SwapMask: allBits}
	}
	return op, a
}

// Apply returns what an atomic operation leaves in a word that held old.
func (a Atomic) Apply(op Op, old uint64) uint64 {
	switch op, a := a.Masked(op); {
	case op == OpMaskedFetchAdd:
		// With the top bits cleared no carry passes them; their own sums are exclusive ors.
		return (old&^a.NoCarryMask + a.Add&^a.NoCarryMask) ^ (old^a.Add)&a.NoCarryMask
	case op == OpMaskedCompareSwap && (old^a.Compare)&a.CompareMask == 0:
		return old&^a.SwapMask | a.Swap&a.SwapMask
	}
	return old
}

// plain returns the plain operation that equals a masked one, if there is one.
func (a Atomic) plain(masked Op) (Op, bool) {
	if masked == OpMaskedFetchAdd {
		return OpFetchAdd, a.NoCarryMask<<1 == 0 // the top bit's carry is lost anyway
	}
	return OpCompareSwap, a.CompareMask&a.SwapMask == allBits
}

// maskedAtomic is a masked atomic on its way to the driver as a plain one.
type maskedAtomic struct {
	native   bool // both ends have masked atomics, so the driver gets them as they are
	looping  bool // it is the last send posted, and may need another try
	op       Op
	flags    Flags
	operands Atomic
	result   [1]SGE
	try      [1]Send
	// The word that the last loop left, which is the best first guess for the next.
	lastAt Remote
	last   uint64
}

// postMasked posts a masked atomic that has its slot, in the cheapest form.
func (qp *QP) postMasked(request []Send) error {
	r, m := &request[0], &qp.masked
	op, isPlain := r.Atomic.plain(r.Op)
	if !isPlain && m.native {
		return qp.backend.PostSend(request)
	}
	m.result[0] = r.SGEs[0]
	m.try[0] = Send{Op: op, Flags: r.Flags, SGEs: m.result[:], Remote: r.Remote, Atomic: r.Atomic}
	if isPlain {
		return qp.backend.PostSend(m.try[:])
	}
	m.looping, m.op, m.flags, m.operands = true, r.Op, r.Flags, r.Atomic
	m.try[0].Op, m.try[0].Flags = OpCompareSwap, r.Flags&^Unsignaled
	var guess uint64
	if r.Remote == m.lastAt {
		guess = m.last
	}
	if r.Op == OpMaskedCompareSwap {
		guess = guess&^r.Atomic.CompareMask | r.Atomic.Compare&r.Atomic.CompareMask
	}
	return qp.tryMasked(guess)
}

// tryMasked swaps in the operation's result if the word holds guess.
func (qp *QP) tryMasked(guess uint64) error {
	m := &qp.masked
	m.try[0].Atomic = Atomic{Compare: guess, Swap: m.operands.Apply(m.op, guess)}
	return qp.backend.PostSend(m.try[:])
}

// continueMasked takes the completion of a try, and reports whether the
// application should see it.
func (qp *QP) continueMasked(c *Completion) bool {
	m := &qp.masked
	if c.Status == OK {
		old := binary.NativeEndian.Uint64(uverbs.Memory(m.result[0].Addr, 8))
		m.lastAt, m.last = m.try[0].Remote, m.operands.Apply(m.op, old)
		switch {
		case old == m.try[0].Atomic.Compare, old == m.last: // it was swapped, or needs no change
		case qp.state != ready:
			c.Status = Flushed
		default:
			qp.sends.push(slot{c.ID, c.Len, c.Op})
			if qp.tryMasked(old) == nil {
				return false
			}
			c.Status = DeviceError
		}
	}
	m.looping = false
	return c.Status != OK || m.flags&Unsignaled == 0
}
