package cryptodev

import (
	"encoding/binary"
	"fmt"

	"github.com/gopmd/gopmd/internal/proto/span"
	"github.com/gopmd/gopmd/mbuf"
)

// Op is one encryption or decryption. From Enqueue until Dequeue it belongs to
// the queue pair, along with its buffers and AAD. No queue pair frees a buffer.
type Op struct {
	Session *Session
	// Src holds the input. The output goes to the same range of Dst, or of Src
	// if Dst is zero. Both may be chained, each in its own way. Lengths, and
	// bytes outside the range, do not change.
	Src, Dst       mbuf.Buf
	Offset, Length int
	// IV is the first tweak of AES-XTS, a little-endian number. AES-GCM takes
	// the first 12 bytes as its nonce, which must never repeat under one key.
	IV [16]byte
	// AAD is what AES-GCM authenticates without encrypting it. It may be part of
	// the packet, outside the range.
	AAD []byte
	// Tag starts with AES-GCM's tag: a result of encrypting, and an input to decrypting.
	Tag    [16]byte
	Status Status
	// User is the application's own.
	User uint64
}

// SetTweak sets the IV to the number of an AES-XTS data unit.
func (op *Op) SetTweak(unit uint64) {
	op.IV = [16]byte{}
	binary.LittleEndian.PutUint64(op.IV[:], unit)
}

// Output returns the packet that gets the output: Dst, or else Src.
func (op *Op) Output() mbuf.Buf {
	if op.Dst.IsZero() {
		return op.Src
	}
	return op.Dst
}

// Status is the outcome of an operation.
//
// After a Bad status no buffer has changed. After AuthFailed, DeviceError and
// Aborted the output range is zeroed, so that no unverified plaintext is left.
type Status uint8

// The outcomes. More may be added: treat any but Pending and OK as a failure.
const (
	Pending     Status = iota // not finished
	OK                        // done, and if there was a tag to check, it was right
	AuthFailed                // the tag was wrong
	BadSession                // none, closed, or of another device
	BadLength                 // not whole data units, or over MaxLength or MaxAAD
	BadBuffer                 // too short, read-only, over MaxSegments, or out of the device's reach
	DeviceError               // the device failed it; the log says why
	Aborted                   // the device was closed or the queue pair released first
)

var statusNames = [...]string{"pending", "ok", "authentication failed", "bad session", "bad length", "bad buffer", "device error", "aborted"}

// String returns words such as "authentication failed".
func (s Status) String() string {
	if int(s) >= len(statusNames) {
		return fmt.Sprintf("Status(%d)", uint8(s))
	}
	return statusNames[s]
}

// check returns Pending if d can do op.
func (op *Op) check(d *Device) Status {
	s := op.Session
	if s == nil || s.device != d || s.closed.Load() {
		return BadSession
	}
	c := s.capability
	if uint(op.Length) > uint(c.MaxLength) || len(op.AAD) > c.MaxAAD || c.Algorithm == AESXTS && !s.wholeUnits(op.Length) {
		return BadLength
	}
	if op.Src.IsZero() || op.Offset < 0 || !op.fits(op.Src, c) || !op.Dst.IsZero() && !op.fits(op.Dst, c) || !op.Output().Writable() {
		return BadBuffer
	}
	return Pending
}

func (s *Session) wholeUnits(length int) bool {
	if s.dataUnit == 0 {
		return s.capability.takesUnit(length)
	}
	return length == s.dataUnit || length > 0 && length%s.dataUnit == 0
}

func (op *Op) fits(b mbuf.Buf, c *Capability) bool {
	return op.Offset <= b.Len()-op.Length && (c.MaxSegments == 0 || !b.Chained() || span.Count(b, op.Offset, op.Length) <= c.MaxSegments)
}
