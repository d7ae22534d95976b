// Package rds sends the atomic operations of Linux's Reliable Datagram Sockets,
// and runs the same requests on the queue pairs of package rdma.
//
// The kernel executes them only over its InfiniBand transport, and only on
// adapters with masked atomics in the kernel, which means mlx4. Over TCP and
// loopback it answers EOPNOTSUPP. Over Soft-RoCE it accepts one and then fails
// without a notification. [Atomic.Request] works on every rdma device.
package rds

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/rdma"
)

// From linux/rds.h.
const (
	cmsgStatus            = 4
	cmsgFetchAdd          = 6
	cmsgCompareSwap       = 7
	cmsgMaskedFetchAdd    = 8
	cmsgMaskedCompareSwap = 9

	flagNotify = 0x20
	flagSilent = 0x40

	wordSize = 8
)

// atomicArgs is rds_atomic_args.
type atomicArgs struct {
	Cookie, Local, Remote uint64
	Operands              [4]uint64
	Flags, Token          uint64
}

var cmsgOf = map[rdma.Op]int32{
	rdma.OpFetchAdd: cmsgFetchAdd, rdma.OpCompareSwap: cmsgCompareSwap,
	rdma.OpMaskedFetchAdd: cmsgMaskedFetchAdd, rdma.OpMaskedCompareSwap: cmsgMaskedCompareSwap,
}

// Atomic is one of the four atomic control messages.
type Atomic struct {
	Op       rdma.Op // one of the four atomics
	Operands rdma.Atomic
	// Remote is the word to change. For a cookie from an RDS peer, see [Cookie].
	Remote rdma.Remote
	// Local is the address that gets the word's old value. On a socket, the
	// memory must not move: take it from an [rdma.MR] or a hugepage block.
	Local uint64
	// Notify asks for a Notification with Token. Silent spares the peer an interrupt.
	Notify, Silent bool
	Token          uint64
}

// Cookie returns the start of the memory that an RDS cookie stands for.
func Cookie(cookie uint64) rdma.Remote { return rdma.Remote{Key: uint32(cookie), Addr: cookie >> 32} }

// operands lists those that the operation has, in the kernel's order.
func (a *Atomic) operands() []*uint64 {
	o := &a.Operands
	switch a.Op {
	case rdma.OpFetchAdd:
		return []*uint64{&o.Add}
	case rdma.OpMaskedFetchAdd:
		return []*uint64{&o.Add, &o.NoCarryMask}
	case rdma.OpCompareSwap:
		return []*uint64{&o.Compare, &o.Swap}
	}
	return []*uint64{&o.Compare, &o.Swap, &o.CompareMask, &o.SwapMask}
}

func (a Atomic) check() error {
	switch {
	case cmsgOf[a.Op] == 0:
		return fmt.Errorf("rds: %v is not an atomic operation: use one of the fetch-adds or compare-swaps", a.Op)
	case a.Local%wordSize != 0:
		return fmt.Errorf("rds: local address %#x is misaligned: use a multiple of 8", a.Local)
	case a.Remote.Addr%wordSize != 0:
		return fmt.Errorf("rds: remote address %#x is misaligned: use a multiple of 8", a.Remote.Addr)
	}
	return nil
}

// AppendControl appends the control message, as sendmsg takes it.
func (a Atomic) AppendControl(control []byte) ([]byte, error) {
	if err := a.check(); err != nil {
		return control, err
	}
	args := atomicArgs{Cookie: uint64(a.Remote.Key), Local: a.Local, Remote: a.Remote.Addr, Token: a.Token}
	for i, operand := range a.operands() {
		args.Operands[i] = *operand
	}
	if a.Notify {
		args.Flags |= flagNotify
	}
	if a.Silent {
		args.Flags |= flagSilent
	}
	header := unix.Cmsghdr{Level: unix.SOL_RDS, Type: cmsgOf[a.Op]}
	header.SetLen(unix.CmsgLen(binary.Size(args)))
	// Both sizes are multiples of the alignment, so there is no padding.
	return binary.Append(control, binary.NativeEndian, struct {
		unix.Cmsghdr
		atomicArgs
	}{header, args})
}

// ParseAtomic is the inverse of AppendControl, for one message alone.
func ParseAtomic(control []byte) (a Atomic, err error) {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) != 1 {
		return a, errors.New("rds: not exactly one whole control message; a datagram carries one atomic")
	}
	m, known := messages[0], false
	for op, kind := range cmsgOf {
		if m.Header.Level == unix.SOL_RDS && m.Header.Type == kind {
			a.Op, known = op, true
		}
	}
	if !known {
		return a, fmt.Errorf("rds: control message %d of level %d is not an atomic", m.Header.Type, m.Header.Level)
	}
	var args atomicArgs
	if _, err := binary.Decode(m.Data, binary.NativeEndian, &args); err != nil {
		return a, fmt.Errorf("rds: an atomic of %d bytes is short: it takes %d", len(m.Data), binary.Size(args))
	}
	a.Remote, a.Local, a.Token = Cookie(args.Cookie), args.Local, args.Token
	a.Remote.Addr += args.Remote
	a.Notify, a.Silent = args.Flags&flagNotify != 0, args.Flags&flagSilent != 0
	for i, operand := range a.operands() {
		*operand = args.Operands[i]
	}
	return a, a.check()
}

// Request returns the atomic as a request for a queue pair. Local must lie in
// results. It always completes, with Token as its ID; see [NotificationOf].
func (a Atomic) Request(results *rdma.MR) (rdma.Send, error) {
	if err := a.check(); err != nil {
		return rdma.Send{}, err
	}
	offset, size := a.Local-results.Remote().Addr, uint64(len(results.Bytes()))
	if size < wordSize || offset > size-wordSize {
		return rdma.Send{}, fmt.Errorf("rds: local address %#x is outside the region for results: take it from that region's Remote", a.Local)
	}
	return rdma.Send{ID: a.Token, Op: a.Op, Atomic: a.Operands, Remote: a.Remote, SGEs: []rdma.SGE{results.SGE(int(offset), wordSize)}}, nil
}
