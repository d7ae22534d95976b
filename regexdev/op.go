package regexdev

import (
	"fmt"

	"github.com/gopmd/gopmd/internal/proto/span"
	"github.com/gopmd/gopmd/mbuf"
)

// Op is one scan. From Enqueue until Dequeue it belongs to the queue pair, along
// with its buffer, which is neither changed nor freed.
type Op struct {
	// Src, which may be chained, is scanned for Length bytes from Offset on, or
	// to its end if Length is 0. Patterns see nothing outside that range.
	Src            mbuf.Buf
	Offset, Length int
	// Groups chooses the rules. A zero is an unused place, but all zeros choose
	// group 1, where rules are by default.
	Groups [4]uint16

	// Matches is emptied and appended to, so an Op that is reused stops allocating.
	Matches []Match
	// Overflow says that matches may be missing: there were more than MaxMatches,
	// or an accelerator gave up at a limit of its own.
	Overflow bool
	Status   Status
	// User is the application's own.
	User uint64
}

// Match is a stretch of bytes that a rule matched.
type Match struct {
	Rule          uint32 // its ID
	Start, Length int    // Start counts from the operation's Offset
}

// Len returns the number of bytes to scan.
func (op *Op) Len() int {
	if op.Length == 0 {
		return op.Src.Len() - op.Offset
	}
	return op.Length
}

// Status is the outcome of an operation. Only an OK one has matches.
type Status uint8

// The outcomes. More may be added: treat any but Pending and OK as a failure.
const (
	Pending     Status = iota // not finished
	OK                        // scanned
	BadGroup                  // over MaxGroup
	BadLength                 // negative, or over MaxLength
	BadBuffer                 // none, too short, over MaxSegments, or out of the device's reach
	DeviceError               // the device failed it; the log says why
	Aborted                   // the device was closed or the queue pair released first
)

var statusNames = [...]string{"pending", "ok", "bad group", "bad length", "bad buffer", "device error", "aborted"}

// String returns words such as "bad length".
func (s Status) String() string {
	if int(s) >= len(statusNames) {
		return fmt.Sprintf("Status(%d)", uint8(s))
	}
	return statusNames[s]
}

// check returns Pending if a device with these capabilities can do op.
func (op *Op) check(c *Capabilities) Status {
	switch {
	case op.Groups[0]|op.Groups[1]|op.Groups[2]|op.Groups[3] > MaxGroup:
		return BadGroup
	case op.Length < 0:
		return BadLength
	case op.Src.IsZero() || op.Offset < 0 || op.Offset > op.Src.Len()-op.Length:
		return BadBuffer
	case op.Len() > c.MaxLength:
		return BadLength
	case c.MaxSegments > 0 && op.Src.Chained() && span.Count(op.Src, op.Offset, op.Len()) > c.MaxSegments:
		return BadBuffer
	}
	return Pending
}
