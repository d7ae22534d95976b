// Package table holds the lookup tables of a forwarder.
//
// [IPv4Routes] and [IPv6Routes] find the longest prefix that matches an address.
// All workers share one and read it without locks, while another goroutine adds
// and deletes routes.
//
// [Flows] matches keys exactly and expires the idle ones. Each worker has its
// own, and a [Clock] to age it by.
//
// No table gives the garbage collector anything to scan, and one that is full
// returns [ErrFull] and stays as it was.
package table

import "errors"

// ErrFull means that a table has no room for an entry, and is unchanged.
var ErrFull = errors.New("table is full")
