// Package regexdev scans packet buffers for many regular expressions at once,
// in software or on an accelerator, behind one API.
//
// A program links a driver by importing its package, and opens a [Device] by
// name with [Open], giving it a [RuleSet]. Each worker leases a [QueuePair],
// enqueues bursts of [Op], and dequeues them, in the same order, each with its
// [Status] and matches. docs/regex.md has the syntax and says what a match is.
//
// A device is safe for concurrent use. A queue pair belongs to one goroutine.
//
// Drivers implement [Backend], call [NewDevice], and announce themselves with
// [Register]; applications need none of those.
package regexdev
