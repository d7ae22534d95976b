package eal

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/eal/pci"
)

// maxDeviceArgs has room for a long file name on each of many queues.
const maxDeviceArgs = 64 << 10

// DeviceArgs is a device's name and settings, such as "net_memif0,role=server".
//
// A driver asks for each key it knows, and then calls Err. A getter stores the
// value only if the key is present, so the destination holds the default.
//
// Errors match [ErrUsage]. They name a setting by its position, and leave a value
// out, wherever the text may be a mistyped secret.
type DeviceArgs struct {
	name      string
	settings  []setting
	known     []string
	modelKeys []string // of its --sim model, listed beside the known ones in an error
	octal     bool
	err       error
}

type setting struct {
	key, value string
	plainKey   bool // it looks like a key, and not like part of a secret
}

// ParseDeviceArgs reads NAME[,KEY=VALUE]..., of at most 64 KiB. Spaces around
// each part, and the case of keys, do not matter. A value can hold a comma only
// between square brackets.
//
// It also takes DPDK's other forms: vdev:NAME, pci:ADDRESS, bus=vdev,name=NAME
// and bus=pci,addr=ADDRESS/class=CLASS/driver=DRIVER,KEY=VALUE.
func ParseDeviceArgs(text string) (*DeviceArgs, error) {
	if len(text) > maxDeviceArgs {
		return nil, UsageError(fmt.Errorf("device arguments of %d bytes are over the limit of %d", len(text), maxDeviceArgs))
	}
	name, rest, _ := strings.Cut(withoutLayers(strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))), ",")
	a := &DeviceArgs{name: strings.TrimSpace(name)}
	if name, err := pci.ParseName(a.name); err == nil {
		a.name = name.String()
	}
	if a.name == "" || strings.ContainsFunc(a.name, func(r rune) bool { return r <= ' ' || r > '~' || r == '=' }) {
		return nil, UsageError(errors.New("a device must start with a name and then a comma, as in net_null0,size=64"))
	}
	for _, field := range settingSyntax.FindAllString(rest, -1) {
		key, value, _ := strings.Cut(field, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if key != "" {
			// A comma in a secret makes a key of its second half.
			afterSecret := len(a.settings) > 0 && secretKey.MatchString(a.settings[len(a.settings)-1].key)
			a.settings = append(a.settings, setting{strings.ToLower(key), value, plainKey.MatchString(key) && strings.Trim(value, "=") != "" && !afterSecret})
		} else if value != "" {
			return nil, UsageError(fmt.Errorf("%s: setting %d has no key; write KEY=VALUE", a.name, len(a.settings)+1))
		}
	}
	return a, nil
}

// Name returns the device's name, such as "net_memif0" or "0000:03:00.0". A PCI
// address or sub-function is spelled in full.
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
			a.err = cmp.Or(a.err, fmt.Errorf("%s: %w", a.name, badValue(key, values[0], err)))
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

// AllowOctal has Int read a number that starts with 0 as octal. It is for a driver
// whose twin in DPDK does so.
func (a *DeviceArgs) AllowOctal() { a.octal = true }

// Int reads a whole number: decimal, or hexadecimal after "0x".
func (a *DeviceArgs) Int(key string, dst *int, lowest, highest int) {
	a.Func(key, func(value string) error {
		n, err := parseInt(value, a.octal)
		if err != nil || n < lowest || n > highest {
			return fmt.Errorf("give a whole number from %d to %d", lowest, highest)
		}
		*dst = n
		return nil
	})
}

// Bool reads yes, y, on, true, enable or a number other than 0, or their opposites.
// A key alone means yes.
func (a *DeviceArgs) Bool(key string, dst *bool) {
	a.Func(key, func(value string) error {
		switch strings.ToLower(value) {
		case "", "yes", "y", "on", "true", "enable", "enabled":
			*dst = true
		case "no", "n", "off", "false", "disable", "disabled":
			*dst = false
		default:
			n, err := parseInt(value, false)
			if err != nil {
				return errors.New("give yes or no, or 1 or 0")
			}
			*dst = n != 0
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
	a.Func(key, func(value string) error {
		err := dst.UnmarshalText([]byte(value))
		if err != nil && !plainValue(key, value) {
			return errMalformed // err is likely to repeat the value
		}
		return err
	})
}

// Err reports a key that nobody asked for, listing the known ones, or else the
// first bad value.
func (a *DeviceArgs) Err() error {
	for i, s := range a.settings {
		if !slices.Contains(a.known, s.key) {
			known := listKeys(a.known)
			if a.modelKeys != nil {
				known += "; and for the model, in --sim: " + listKeys(a.modelKeys)
			}
			which := fmt.Sprintf("in setting %d %s", i+1, notShown)
			if s.plainKey {
				which = fmt.Sprintf("%q", s.key)
			}
			return UsageError(fmt.Errorf("%s: unknown key %s; the known keys are: %s", a.name, which, known))
		}
		// Taken as part of a path, the next setting would reach logs and errors.
		for _, key := range a.known {
			if runsOn(s.value, key) {
				return UsageError(fmt.Errorf("%s: put a comma between the settings %s and %s", a.name, s.key, key))
			}
		}
	}
	return UsageError(a.err)
}

func listKeys(keys []string) string {
	return cmp.Or(strings.Join(slices.Sorted(slices.Values(keys)), ", "), "none")
}
