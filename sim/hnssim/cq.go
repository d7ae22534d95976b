package hnssim

import (
	mathbits "math/bits"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sim/roce"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

type completionQueue struct {
	cqRequest
	context  *context
	cookie   uint64
	depth    uint32
	produced uint32
	users    int
	broken   bool
}

func powerOfTwoFrom(n uint32) uint32 { return 1 << mathbits.Len32(max(n, 1)-1) }

func (c *context) createCQ(r *uverbs.Request) error {
	request := in[uverbs.CreateCQ](r)
	cq := &completionQueue{cqRequest: private[cqRequest](r), context: c, cookie: request.Cookie, depth: powerOfTwoFrom(max(request.Entries, minDepth))}
	if request.Entries == 0 || request.Entries > maxCQE || request.Vector != 0 || cq.CQESize != c.cqeSize() || cq.Buffer%hardwarePage != 0 || cq.Doorbell%4 != 0 {
		return unix.EINVAL
	}
	if !isMapped(cq.Buffer, uint64(cq.depth*cq.CQESize)) || !isMapped(cq.Doorbell, 4) {
		return unix.EFAULT
	}
	handle := c.newHandle()
	c.cqs[handle] = cq
	answer(r, uverbs.AttrCoreOut, uverbs.CQ{Handle: handle, Entries: cq.depth})
	answer(r, uverbs.AttrDriverOut, [2]uint64{uint64(handle), cqRecordDoorbell})
	return nil
}

func (c *context) destroyCQ(r *uverbs.Request) error {
	switch handle := in[uverbs.Destroy](r).Handle; {
	case c.cqs[handle] == nil:
		return unix.EINVAL
	case c.cqs[handle].users > 0:
		return unix.EBUSY
	default:
		delete(c.cqs, handle)
		return nil
	}
}

// add writes an entry. A queue that overflows says so once, and takes no more.
func (cq *completionQueue) add(entry []byte) {
	if cq.broken {
		return
	}
	if cq.produced&cq.depth == 0 {
		ownerBit.fill(entry, 1)
	}
	const indexMask = 1<<24 - 1
	consumed, ok := dmaLoad(cq.Doorbell)
	if !ok || (cq.produced-consumed)&indexMask >= cq.depth || !dmaPublish(cq.Buffer+uint64(cq.produced%cq.depth*cq.CQESize), entry) {
		cq.broken = true
		cq.context.events.Raise(uverbs.AsyncEvent{Element: cq.cookie, Type: uverbs.EventCQError})
	}
	cq.produced++
}

var statusCodes = map[roce.Status]uint32{
	roce.LocalLength: 0x01, roce.LocalOperation: 0x02, roce.LocalProtection: 0x04, roce.Flushed: 0x05, roce.BadResponse: 0x10,
	roce.RemoteInvalid: 0x12, roce.RemoteAccess: 0x13, roce.RemoteOperation: 0x14, roce.RetriesExceeded: 0x15, roce.RNRRetriesExceeded: 0x16,
}

// Opcodes of receive completions.
const writtenWithImmediate, received, receivedWithImmediate = 0, 1, 2

func (qp *queuePair) Complete(c roce.Completion) {
	cq, entry := qp.receiveCQ, make([]byte, qp.context.cqeSize())
	switch {
	case c.Op < roce.Received:
		cq = qp.sendCQ
		for code, kind := range requestKinds {
			if kind == (requestKind{c.Op, c.HasImmediate}) {
				opcodeBits.fill(entry, code)
			}
		}
	case c.Op == roce.Written:
		opcodeBits.fill(entry, writtenWithImmediate)
	case c.HasImmediate:
		opcodeBits.fill(entry, receivedWithImmediate)
	default:
		opcodeBits.fill(entry, received)
	}
	if c.Op >= roce.Received {
		cqe.receive.fill(entry, 1)
		cqe.immediate.fill(entry, c.Immediate)
	}
	if c.From.IP.IsValid() {
		cqe.remoteQP.fill(entry, c.QP)
		cqe.hasRoute.fill(entry, 1)
		copy(entry[sourceMACAt:], c.From.MAC[:])
	}
	cqe.status.fill(entry, statusCodes[c.Status])
	cqe.index.fill(entry, c.Index)
	cqe.qp.fill(entry, uint32(qp.number))
	cqe.length.fill(entry, c.Len)
	cq.add(entry)
}

// Failed is the kernel's part: told of a failure that no completion shows, it
// flushes the queue pair itself and raises an event.
func (qp *queuePair) Failed(cause roce.Status, reported bool) {
	if qp.state = uverbs.QPError; reported {
		return
	}
	event := uverbs.AsyncEvent{Element: qp.cookie, Type: uverbs.EventQPRequestError}
	if cause == roce.RemoteAccess {
		event.Type = uverbs.EventQPAccessError
	}
	qp.flush()
	qp.context.events.Raise(event)
}
