package eal

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/internal/annex"
	"github.com/gopmd/gopmd/internal/simhook"
	"github.com/gopmd/gopmd/internal/usage"
)

// maxDeviceArgs has room for a long file name on each of many queues.
const maxDeviceArgs = 64 << 10

// DeviceArgs is a device's name and settings, such as "net_memif0,role=server".
//
// A driver asks for each key it knows, and then calls Err. A getter stores the
// value only if the key is present, so the destination holds the default.
//
// Errors match [ErrUsage]. They quote no word or value of more than 24 bytes, as it
// may be a secret.
type DeviceArgs struct {
	annexed //nolint:unused // package annex keeps the keys of its --sim model here

	name     string
	settings []setting
	known    []string
	err      error
}

type setting struct{ key, value string }

// ParseDeviceArgs reads NAME[,KEY=VALUE]..., of at most 64 KiB. Spaces around
// each part, and the case of keys, do not matter. A value cannot hold a comma.
func ParseDeviceArgs(text string) (*DeviceArgs, error) {
	if len(text) > maxDeviceArgs {
		return nil, usage.Mark(fmt.Errorf("device arguments of %d bytes are over the limit of %d", len(text), maxDeviceArgs))
	}
	name, rest, _ := strings.Cut(strings.TrimPrefix(text, "\ufeff"), ",")
	a := &DeviceArgs{name: strings.TrimSpace(name)}
	if a.name == "" || strings.ContainsFunc(a.name, func(r rune) bool { return r <= ' ' || r > '~' || r == '=' }) {
		return nil, usage.Mark(fmt.Errorf("device %s must start with a name and then a comma, as in net_null0,size=64", echo(name)))
	}
	for field := range strings.SplitSeq(rest, ",") {
		key, value, _ := strings.Cut(field, "=")
		s := setting{strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value)}
		if s.key != "" {
			a.settings = append(a.settings, s)
		} else if s.value != "" {
			return nil, usage.Mark(fmt.Errorf("%s: the value %s has no key; write KEY=VALUE", a.name, echo(s.value)))
		}
	}
	return a, nil
}

// Name returns the device's name, such as "net_memif0" or "0000:03:00.0".
func (a *DeviceArgs) Name() string { return a.name }

// Strings returns the values of a key that may be repeated, in order.
func (a *DeviceArgs) Strings(key string) []string {
	if !slices.Contains(a.known, key) {
		a.known = append(a.known, key)
	}
	var values []string
	for _, s := range a.settings {
		if s.key == key {
			values = append(values, s.value)
		}
	}
	return values
}

// Func calls parse with the value of key, if it is present. An error from
// parse should say what to write instead, and not repeat the value.
func (a *DeviceArgs) Func(key string, parse func(value string) error) {
	switch values := a.Strings(key); len(values) {
	case 0:
	case 1:
		if err := parse(values[0]); err != nil {
			a.err = cmp.Or(a.err, fmt.Errorf("%s: %s=%s: %w", a.name, key, echo(values[0]), err))
		}
	default:
		a.err = cmp.Or(a.err, fmt.Errorf("%s: %s is given %d times; keep one", a.name, key, len(values)))
	}
}

// Text reads a value that is not empty.
func (a *DeviceArgs) Text(key string, dst *string) {
	a.Func(key, func(value string) error {
		if *dst = value; value == "" {
			return errors.New("give a value after =")
		}
		return nil
	})
}

// Int reads a whole number: decimal, or hexadecimal after "0x".
func (a *DeviceArgs) Int(key string, dst *int, lowest, highest int) {
	a.Func(key, func(value string) error {
		digits, hex := strings.CutPrefix(strings.ToLower(value), "0x")
		base := 10
		if hex {
			base = 16
		}
		n, err := strconv.ParseInt(digits, base, 0)
		if err != nil || int(n) < lowest || int(n) > highest {
			return fmt.Errorf("give a whole number from %d to %d", lowest, highest)
		}
		*dst = int(n)
		return nil
	})
}

// Bool reads 1, yes, on or true, or their opposites. A key alone means yes.
func (a *DeviceArgs) Bool(key string, dst *bool) {
	a.Func(key, func(value string) error {
		switch strings.ToLower(value) {
		case "", "1", "yes", "on", "true":
			*dst = true
		case "0", "no", "off", "false":
			*dst = false
		default:
			return errors.New("give yes or no, or 1 or 0")
		}
		return nil
	})
}

// Choice reads one of some lower-case words, in any case.
func (a *DeviceArgs) Choice(key string, dst *string, choices ...string) {
	a.Func(key, func(value string) error {
		if value = strings.ToLower(value); !slices.Contains(choices, value) {
			return fmt.Errorf("give one of %s", strings.Join(choices, ", "))
		}
		*dst = value
		return nil
	})
}

// Unmarshal reads a value of a type that can read itself, such as a MAC address.
func (a *DeviceArgs) Unmarshal(key string, dst encoding.TextUnmarshaler) {
	a.Func(key, func(value string) error { return dst.UnmarshalText([]byte(value)) })
}

// Err reports a key that nobody asked for, listing the known ones, or else the
// first bad value.
func (a *DeviceArgs) Err() error {
	for _, s := range a.settings {
		if !slices.Contains(a.known, s.key) {
			known := listKeys(a.known)
			if model := *annex.Of[simhook.Keys](a); model != nil {
				known += "; and for the model, in --sim: " + listKeys(model)
			}
			return usage.Mark(fmt.Errorf("%s: unknown key %s; the known keys are: %s", a.name, echo(s.key), known))
		}
	}
	return usage.Mark(a.err)
}

// maxEcho is longer than any key's name, and shorter than a 128-bit secret in hex.
const maxEcho = 24

// echo quotes what the user typed for an error, unless it may be a secret that
// has lost its key or is mistyped.
func echo(text string) string {
	if len(text) > maxEcho {
		return fmt.Sprintf("(%d bytes, not shown in case they are secret)", len(text))
	}
	return strconv.Quote(text)
}

func listKeys(keys []string) string {
	return cmp.Or(strings.Join(slices.Sorted(slices.Values(keys)), ", "), "none")
}
