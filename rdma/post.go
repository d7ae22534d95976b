package rdma

import (
	"errors"
	"fmt"
)

const maxMessage = 1 << 31

// PostSend posts as many of the requests as the queue has room for, in order, and
// returns how many. A full queue is no error: poll, and post the rest. An error
// is about the first request that was not posted, or about the queue pair.
func (qp *QP) PostSend(requests []Send) (int, error) {
	q, lock := &qp.sends, &qp.sends.cq.mu
	lock.Lock()
	var n int
	var err error
	if len(requests) != 1 || !requests[0].plain() || q.room() == 0 || qp.state != ready || qp.config.Transport != RC || qp.masked.looping {
		n, err = qp.postSend(requests)
	} else { // a lone request has no burst to share the cost of that call
		r := &requests[0]
		q.push(slot{r.ID, r.SGEs[0].Len, r.Op})
		n, err = 1, qp.backend.PostSend(requests)
	}
	lock.Unlock()
	if err != nil {
		return n, qp.postError(err)
	}
	return n, nil
}

// plain reports whether r is a send, write or read of one SGE, which any RC queue pair takes.
func (r *Send) plain() bool {
	return len(r.SGEs) == 1 && r.Op <= OpRead && len(r.Inline) == 0 && r.SGEs[0].Len <= maxMessage
}

func (qp *QP) postError(err error) error {
	return qp.pd.device.wrap(fmt.Errorf("queue pair %d: %w", qp.number, err))
}

func (qp *QP) postSend(requests []Send) (n int, err error) {
	if qp.state != ready {
		return 0, stateErrors[qp.state]
	}
	requests = requests[:min(len(requests), qp.sends.room())]
	for n < len(requests) && !qp.masked.looping && err == nil {
		var taken int
		var broke error
		taken, err = qp.admit(requests[n:])
		switch run := requests[n : n+taken]; {
		case taken == 0:
		case run[0].Op >= OpMaskedFetchAdd:
			broke = qp.postMasked(run)
		default:
			broke = qp.backend.PostSend(run)
		}
		if n += taken; broke != nil {
			return n, broke
		}
	}
	return n, err
}

// admit checks requests and gives them slots. It takes a masked atomic alone.
func (qp *QP) admit(requests []Send) (int, error) {
	q := &qp.sends
	for i := range requests {
		r := &requests[i]
		if r.plain() && qp.config.Transport == RC {
			q.push(slot{r.ID, r.SGEs[0].Len, r.Op})
			continue
		}
		masked := r.Op >= OpMaskedFetchAdd
		if masked && i > 0 {
			return i, nil
		}
		length := uint64(len(r.Inline))
		for _, sge := range r.SGEs {
			length += uint64(sge.Len)
		}
		if err := qp.check(r, length); err != nil {
			return i, fmt.Errorf("%v with ID %d: %w", r.Op, r.ID, err)
		}
		if q.push(slot{r.ID, uint32(length), r.Op}); masked {
			return 1, nil
		}
	}
	return len(requests), nil
}

func (qp *QP) check(r *Send, length uint64) error {
	switch {
	case r.Op > OpMaskedCompareSwap:
		return errors.New("not an operation to send")
	case len(r.SGEs) > qp.config.SendSGEs:
		return fmt.Errorf("%d SGEs, where SendSGEs is %d", len(r.SGEs), qp.config.SendSGEs)
	case len(r.Inline) > 0 && (len(r.SGEs) > 0 || r.Op >= OpRead):
		return errors.New("inline data is for a send or a write without SGEs")
	case len(r.Inline) > qp.maxInline:
		return fmt.Errorf("%d bytes inline, where QPConfig.Inline and the MTU allow %d", len(r.Inline), qp.maxInline)
	case length > qp.maxLength:
		return fmt.Errorf("%d bytes, where a message holds %d", length, qp.maxLength)
	case qp.config.Transport == UD:
		if r.Op > OpSendImm {
			return errors.New("a UD queue pair only sends; use RC")
		} else if r.Dest.AH == nil || r.Dest.AH.pd.Load() != qp.pd {
			return errors.New("a datagram needs an open Dest.AH from its own protection domain")
		} else if r.Dest.QPN > max24 {
			return fmt.Errorf("a Dest.QPN of %#x has more than 24 bits", r.Dest.QPN)
		}
	case r.Op < OpFetchAdd:
	case qp.pd.device.capabilities.Atomics == Unsupported:
		return fmt.Errorf("%w: the device has no atomics", errors.ErrUnsupported)
	case len(r.SGEs) != 1 || length != 8:
		return errors.New("an atomic needs one SGE of 8 bytes for its result")
	case (r.Remote.Addr|r.SGEs[0].Addr)%8 != 0:
		return errors.New("an atomic's word and its result must be 8-byte aligned")
	}
	return nil
}

// PostReceive is PostSend for the receive queue. Messages fill the requests in order.
func (qp *QP) PostReceive(requests []Receive) (int, error) {
	qp.recvs.cq.mu.Lock()
	n, err := qp.postReceive(requests)
	qp.recvs.cq.mu.Unlock()
	if err != nil {
		return n, qp.postError(err)
	}
	return n, nil
}

func (qp *QP) postReceive(requests []Receive) (n int, err error) {
	if qp.state > ready {
		return 0, stateErrors[qp.state]
	}
	for requests = requests[:min(len(requests), qp.recvs.room())]; n < len(requests); n++ {
		r := &requests[n]
		if len(r.SGEs) > qp.config.ReceiveSGEs {
			err = fmt.Errorf("receive with ID %d: %d SGEs, where ReceiveSGEs is %d", r.ID, len(r.SGEs), qp.config.ReceiveSGEs)
			break
		}
		qp.recvs.push(slot{id: r.ID})
	}
	if n > 0 {
		qp.backend.PostReceive(requests[:n])
	}
	return n, err
}
