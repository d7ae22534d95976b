package cryptodev

import (
	"errors"
	"fmt"
	"slices"
)

// Algorithm is a cipher and its mode.
type Algorithm uint8

const (
	// AESXTS is IEEE 1619. Its key is the data key followed by the tweak key:
	// 32 bytes for AES-128 and 64 for AES-256.
	AESXTS Algorithm = iota + 1
	// AESGCM is NIST SP 800-38D, with a nonce of 12 bytes.
	AESGCM
)

// String returns a name such as "AES-XTS".
func (a Algorithm) String() string {
	switch a {
	case AESXTS:
		return "AES-XTS"
	case AESGCM:
		return "AES-GCM"
	}
	return fmt.Sprintf("Algorithm(%d)", uint8(a))
}

// Capability says how a device does one algorithm. Sizes are in bytes.
type Capability struct {
	Algorithm       Algorithm
	KeySizes        []int // empty if the device takes only wrapped keys
	WrappedKeySizes []int // empty if it takes none
	DataUnits       []int // of AES-XTS; empty if any from 16 to MaxLength will do
	TagSizes        []int // of AES-GCM
	MaxAAD          int
	MaxLength       int // of an operation
	// MaxSegments is how many segments an operation's range may touch, in the
	// source and in the destination. 0 means any number.
	MaxSegments int
}

// unsupported marks what one device cannot do, though another might.
type unsupported string

func (u unsupported) Error() string { return string(u) }
func (unsupported) Unwrap() error   { return errors.ErrUnsupported }

func (c *Capability) takesUnit(size int) bool {
	return size >= 16 && size <= c.MaxLength && (len(c.DataUnits) == 0 || slices.Contains(c.DataUnits, size))
}

// check never puts the key in its error.
func (c *Capability) check(s SessionConfig) error {
	sizes, kind := c.KeySizes, "plaintext"
	if s.Wrapped {
		sizes, kind = c.WrappedKeySizes, "wrapped"
	}
	var problem string
	switch xts := c.Algorithm == AESXTS; {
	case xts && s.TagSize != 0:
		return errors.New("AES-XTS has no tag: leave TagSize unset")
	case !xts && s.DataUnit != 0:
		return fmt.Errorf("%v has no data units: leave DataUnit unset", c.Algorithm)
	case len(sizes) == 0 && s.Wrapped:
		problem = "the device takes no wrapped keys; give the key itself, or open the device with its wrapping key"
	case len(sizes) == 0:
		problem = "the device takes only wrapped keys; wrap this one under the device's import key, and set Wrapped"
	case !slices.Contains(sizes, len(s.Key)):
		problem = fmt.Sprintf("the %s key has %d bytes; the device takes one of %v", kind, len(s.Key), sizes)
	case !xts && !slices.Contains(c.TagSizes, s.TagSize):
		problem = fmt.Sprintf("a tag of %d bytes; the device takes one of %v", s.TagSize, c.TagSizes)
	case s.DataUnit == 0 || c.takesUnit(s.DataUnit):
		return nil
	case len(c.DataUnits) == 0:
		problem = fmt.Sprintf("a data unit of %d bytes; the device takes 16 to %d", s.DataUnit, c.MaxLength)
	default:
		problem = fmt.Sprintf("a data unit of %d bytes; the device takes one of %v", s.DataUnit, c.DataUnits)
	}
	return unsupported(c.Algorithm.String() + ": " + problem)
}
