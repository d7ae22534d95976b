// Package ethdev sends and receives Ethernet frames through poll-mode drivers.
//
// A program links a driver by importing its package, and opens a [Port] either
// by name, with [Open], or through the driver's own typed Open function. A port
// is running once it is open. Each worker then leases a receive and a transmit
// queue, usually with [Port.Queues], and polls them.
//
// A Port is safe for concurrent use. A queue belongs to one goroutine.
//
// Drivers implement [Backend], call [NewPort], and announce themselves with
// [Register]; applications need none of those.
package ethdev
