package kit

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// A Verdict says what is to become of one packet that is being sent: one of the
// constants, or the result of [Drop].
type Verdict int

const (
	// Ready means that the step succeeded: the packet can be posted, or has been.
	Ready Verdict = -1 - iota
	// MustWait means that there is no room for the packet now. It stays the caller's.
	MustWait
	// MustCut means that the device cannot cut this large packet; see [Cutter].
	MustCut
)

// Drop is the verdict on a packet that can never be sent.
func Drop(reason ethdev.DropReason) Verdict { return Verdict(reason) }

// Settle acts on the last verdict for a packet of a burst: it discards one that is to
// be dropped, or that the driver left uncut. It reports whether Send has taken the
// packet, and so may go on.
func (v Verdict) Settle(q *ethdev.Queue, b mbuf.Buf) bool {
	return v == Ready || v.settle(q, b)
}

// settle is apart so that Settle inlines.
//
//go:noinline
func (v Verdict) settle(q *ethdev.Queue, b mbuf.Buf) bool {
	switch v {
	case MustWait:
		return false
	case MustCut:
		v = Drop(ethdev.TxTooLong)
	}
	q.Discard(ethdev.DropReason(v), b)
	return true
}
