// Package mbuf provides packet buffers, the pools they come from, and the
// per-goroutine caches that make allocating and freeing them cheap.
//
// A [Buf] is a handle to memory outside the Go heap. It holds no Go pointer,
// so moving handles costs no write barrier and gives the garbage collector
// nothing to scan. In exchange, a buffer must be freed or sent exactly once,
// and neither its handle nor a slice of its bytes may be used afterwards. One
// goroutine owns a buffer at a time.
//
// A packet is one buffer, or a chain of them called segments. The first
// segment stands for the packet and carries its length and metadata.
//
// Freeing a buffer that is free already panics in any build. Building with -tags
// gopmd_debug also exposes a use or write after free, a second free after the
// buffer was allocated again, and two goroutines on one cache. Its panics name
// the call sites, and it makes
// [Pool.Close] list where each leaked buffer was allocated.
//
// # Getting started
//
// Package ethdev makes a [Pool] unless it is given one from [NewPool]. Received
// packets come from it, and sending frees them. To make or drop packets, a worker
// uses its own [Cache], from eal.Worker.Cache; any other goroutine gets one from
// [Pool.NewCache].
//
// # For drivers
//
// [Buf.Addr], [Buf.IOVA], [Buf.SetSpan], [Buf.DataPool], [Pool.Block] and [Pool.BufAt]
// relate buffers to the memory that a device sees. [Cache.AllocPackets] and
// [Summarize] deal with a whole burst at once. Applications need none of them.
package mbuf
