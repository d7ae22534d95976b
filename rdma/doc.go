// Package rdma is a verbs API for RoCEv2 devices: sends, remote reads and writes,
// and atomics, posted and polled in bursts that allocate nothing.
//
// A program links a driver by importing its package, such as pmd/rxe, and opens a
// [Device] either by name, with [Open], or through the driver's own typed Open
// function. It makes a protection domain ([PD]) and a completion queue ([CQ]) on
// that. The domain holds registered memory ([MR]), queue pairs ([QP]) and address
// handles ([AH]). A reliable queue pair is joined to its peer by [QP.Connect] or
// [QP.ConnectOver]; a datagram one is ready at once.
//
// Memory that a request names belongs to the device until that request, or a
// later one on the same queue, completes. Each queue completes in posting order.
// After one failure, the rest of a queue pair's requests complete as [Flushed].
//
// Any goroutine may call any method, Close included. A burst holds the lock of its
// completion queue, so give each worker its own. Closing a domain closes what it
// holds, closing a device closes everything on it, and closing twice is harmless.
//
// Drivers implement [Backend], [PDBackend], [CQBackend] and [QPBackend], call
// [NewDevice], and announce themselves with [Register]; applications need none of
// those.
package rdma
