package pci

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Address is where a function sits on the bus.
type Address struct {
	Domain                uint32
	Bus, Device, Function uint8
}

var addressSyntax = regexp.MustCompile(`^(?:pci[:=])?(?:(?:0x)?0*([0-9a-f]{1,8}):)?(?:0x)?0*([0-9a-f]{1,2}):(?:0x)?0*([01]?[0-9a-f])\.(?:0x)?0*([0-7])$`)

// ParseAddress reads "0000:03:00.0", or "03:00.0" for domain 0, in any case. As
// in DPDK, each number may have any count of digits and start with 0x.
func ParseAddress(text string) (Address, error) {
	fields := addressSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if fields == nil {
		return Address{}, fmt.Errorf("%.80q is not a PCI address: write it as in 0000:03:00.0 or 03:00.0", text)
	}
	var n [4]uint64
	for i := range n {
		n[i], _ = strconv.ParseUint(fields[i+1], 16, 32) // only an absent domain fails, and is 0
	}
	return Address{uint32(n[0]), uint8(n[1]), uint8(n[2]), uint8(n[3])}, nil
}

// String returns the address as sysfs spells it.
func (a Address) String() string {
	return fmt.Sprintf("%04x:%02x:%02x.%x", a.Domain, a.Bus, a.Device, a.Function)
}

// MarshalText returns the same as String.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// Path returns the device's directory in sysfs.
func (a Address) Path() string { return devicesDir + "/" + a.String() }

// ID says what a device is.
type ID struct{ Vendor, Device uint16 }

// String returns the ID as lspci -n prints it, such as "15b3:1017".
func (id ID) String() string { return fmt.Sprintf("%04x:%04x", id.Vendor, id.Device) }

// MarshalText returns the same as String.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }
