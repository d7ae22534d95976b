// Package regexdev scans packet buffers for many regular expressions at once,
// in software or on an accelerator, behind one API.
//
// A program links a driver by importing its package, such as
// pmd/regex/softregex, and opens a [Device] with a [RuleSet], either by name, with
// [Open], or through the driver's own typed Open. Each worker leases a [QueuePair],
// enqueues bursts of [Op], and dequeues them, in the same order, each with its
// [Status] and matches. docs/regex.md has the syntax and says what a match is.
//
// A device is safe for concurrent use. A queue pair belongs to one goroutine.
//
// Drivers implement [Backend] and [QueueBackend], call [NewDevice], and announce
// themselves with [Register]; applications need none of those.
package regexdev
