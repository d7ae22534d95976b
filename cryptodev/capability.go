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

// MarshalText returns the same name as String.
func (a Algorithm) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// Capabilities are what a device can do.
type Capabilities struct {
	Algorithms []Capability `json:"algorithms"` // at most one entry for each
}

// For returns how the device does an algorithm, and whether it does.
func (c Capabilities) For(a Algorithm) (Capability, bool) {
	for _, one := range c.Algorithms {
		if one.Algorithm == a {
			return one, true
		}
	}
	return Capability{}, false
}

func (c Capabilities) clone() Capabilities {
	c.Algorithms = slices.Clone(c.Algorithms)
	for i := range c.Algorithms {
		one := &c.Algorithms[i]
		for _, list := range []*[]int{&one.KeySizes, &one.WrappedKeySizes, &one.DataUnits, &one.TagSizes} {
			*list = slices.Clone(*list)
		}
	}
	return c
}

// Capability says how a device does one algorithm. Sizes are in bytes.
type Capability struct {
	Algorithm       Algorithm `json:"algorithm"`
	KeySizes        []int     `json:"key_sizes"`         // empty if the device takes only wrapped keys
	WrappedKeySizes []int     `json:"wrapped_key_sizes"` // empty if it takes none
	DataUnits       []int     `json:"data_units"`        // of AES-XTS; empty if any from 16 to MaxLength will do
	TagSizes        []int     `json:"tag_sizes"`         // of AES-GCM
	MaxAAD          int       `json:"max_aad"`
	MaxLength       int       `json:"max_length"` // of an operation
	// MaxSegments is how many segments an operation's range may touch, in the
	// source and in the destination. 0 means any number.
	MaxSegments int `json:"max_segments"`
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
