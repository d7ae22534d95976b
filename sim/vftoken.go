package sim

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

var vfTokenOption = regexp.MustCompile(`^ *(?:vf_token=([[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}))? *$`)

// checkVFToken judges what follows the address in a request for the device, by
// the rules of Linux's vfio_pci_core_match. The caller holds Host.kernel.
func (d *Device) checkVFToken(options string) error {
	match := vfTokenOption.FindStringSubmatch(options)
	if match == nil {
		return unix.EINVAL
	}
	token, keeper := strings.ToLower(match[1]), d.slot.VirtualFunctionOf
	if d.slot.SRIOV {
		keeper = d
	}
	openVF := func(other *Device) bool { return other.slot.VirtualFunctionOf == d && other.opens > 0 }
	switch {
	case keeper == nil || keeper.driver != vfioPCI:
		if token != "" {
			return unix.EINVAL
		}
	case keeper == d && !slices.ContainsFunc(d.host.devices, openVF):
		if token != "" {
			d.vfToken = token
		}
	case token == "" || token != keeper.vfToken:
		return unix.EACCES
	}
	return nil
}
