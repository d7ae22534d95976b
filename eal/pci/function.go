package pci

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/gopmd/gopmd/eal/host"
)

const (
	auxiliaryPrefix = "auxiliary:"
	auxiliaryDir    = "/sys/bus/auxiliary/devices"
	representorMark = "_representor_"
)

// Name is what a user calls a device on the PCI bus, or a part of one.
type Name struct {
	// Address is unset for a sub-function.
	Address Address
	// Subfunction is a device on Linux's auxiliary bus, such as "mlx5_core.sf.2".
	Subfunction string
	// Representor is a port of the device's switch, such as "vf0" or "pf1sf8".
	Representor string
}

var (
	subfunctionSyntax = regexp.MustCompile(`^(?:auxiliary[:=])?(\w{1,32}\.sf\.\d{1,10})$`)
	representorSyntax = regexp.MustCompile(`^(c\d{1,5})?(pf\d{1,5})?([vs]f\d{1,10}|hpf)$`)
)

// ParseName reads an address as [ParseAddress] does, or one of DPDK's names such as
// "0000:03:00.0_representor_vf0" and "auxiliary:mlx5_core.sf.2", whose bus is optional.
func ParseName(text string) (n Name, err error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	if fields := subfunctionSyntax.FindStringSubmatch(lower); fields != nil {
		return Name{Subfunction: fields[1]}, nil
	} else if strings.HasPrefix(lower, auxiliaryPrefix) {
		return n, fmt.Errorf("%.80q is not a sub-function: write it as in auxiliary:mlx5_core.sf.2", text)
	}
	if address, representor, found := strings.Cut(lower, representorMark); found {
		if !representorSyntax.MatchString(representor) {
			return n, fmt.Errorf("%.80q is not a representor: write it as in 0000:03:00.0_representor_vf0", text)
		}
		text, n.Representor = address, representor
	}
	n.Address, err = ParseAddress(text)
	return n, err
}

// String returns the name in full.
func (n Name) String() string {
	switch {
	case n.Subfunction != "":
		return auxiliaryPrefix + n.Subfunction
	case n.Representor != "":
		return n.Address.String() + representorMark + n.Representor
	}
	return n.Address.String()
}

// LookupName describes the function that has a name, or that the name is a part of.
// For a sub-function, the interfaces are its own.
func LookupName(h host.Host, n Name) (Device, error) {
	if n.Subfunction == "" {
		return Lookup(h, n.Address)
	}
	dir := path.Join(auxiliaryDir, n.Subfunction)
	target, err := h.Readlink(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return Device{}, fmt.Errorf("%v: %w; %s lists the sub-functions that are active, under numbers that are not their sfnum", n, ErrNotFound, auxiliaryDir)
	} else if err != nil {
		return Device{}, fmt.Errorf("%v: %w", n, err)
	}
	parent, err := ParseAddress(path.Base(path.Dir(target)))
	if err != nil {
		return Device{}, fmt.Errorf("%v: its parent: %w", n, err)
	}
	d, err := Lookup(h, parent)
	own := attributes{host: h, dir: dir + "/"}
	d.Interfaces = own.interfaces()
	return d, errors.Join(err, own.err)
}
