package kit

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// Incoming is how far a copying driver has come with the burst of a Receive. It
// lives in the queue, so that a fault in shared memory loses no buffer.
type Incoming struct {
	Done, Bytes int // the whole packets that start the burst, and their total length
	Held        int // buffers after those, still the driver's
}

// Begin starts a burst. No buffer may be held.
func (in *Incoming) Begin() { in.Done, in.Bytes = 0, 0 }

// Hold allocates up to n empty buffers after the whole packets, and returns them.
func (in *Incoming) Hold(q *ethdev.Queue, bufs []mbuf.Buf, n int, port uint16) []mbuf.Buf {
	fresh := bufs[in.Done:][:n]
	in.Held = q.Cache().AllocPackets(fresh, port, 0)
	return fresh[:in.Held]
}

// Keep says that the first n held buffers are whole packets, of that total length.
func (in *Incoming) Keep(n, bytes int) {
	in.Done, in.Held, in.Bytes = in.Done+n, in.Held-n, in.Bytes+bytes
}

// FreeHeld frees the buffers that were not kept.
func (in *Incoming) FreeHeld(q *ethdev.Queue, bufs []mbuf.Buf) {
	if in.Held > 0 {
		in.free(q, bufs)
	}
}

// free is apart so that FreeHeld inlines.
//
//go:noinline
func (in *Incoming) free(q *ethdev.Queue, bufs []mbuf.Buf) {
	q.Cache().Free(bufs[in.Done:][:in.Held]...)
	in.Held = 0
}

// Outgoing is Incoming for a Send.
type Outgoing struct {
	Taken   int // packets that are no longer the caller's
	settled int // how many of those need no freeing
}

// Begin starts a burst.
func (out *Outgoing) Begin() { *out = Outgoing{} }

// Copied returns the packets that were taken and are yet to be freed.
func (out *Outgoing) Copied(bufs []mbuf.Buf) []mbuf.Buf { return bufs[out.settled:out.Taken] }

// Lend takes the next packet, which the driver will free later. Nothing may
// have been copied in this burst.
func (out *Outgoing) Lend() {
	out.Taken++
	out.settled = out.Taken
}

// Discard takes the next packet, and drops it.
func (out *Outgoing) Discard(q *ethdev.Queue, reason ethdev.DropReason, bufs []mbuf.Buf) {
	q.Cache().Free(out.Copied(bufs)...)
	q.Discard(reason, bufs[out.Taken])
	out.Taken++
	out.settled = out.Taken
}
