// Package cryptodev encrypts and decrypts packet buffers, in software or on an
// accelerator, behind one API.
//
// A program links a driver by importing its package, such as
// pmd/crypto/softcrypto, and opens a [Device] either by name, with [Open], or
// through the driver's own typed Open function. A [Session] holds a key and a
// direction. Each worker leases a [QueuePair], enqueues bursts of [Op], and
// dequeues them, in the same order, each with its [Status].
//
// Devices and sessions are safe for concurrent use. A queue pair belongs to one
// goroutine.
//
// Drivers implement [Backend], [QueueBackend] and [Cipher], call [NewDevice], and
// announce themselves with [Register]; applications need none of those.
package cryptodev
