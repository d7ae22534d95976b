package pci

import (
	"fmt"
	"slices"
	"strings"
)

// FromEnvironment returns the devices that Kubernetes' SR-IOV device plugin
// lists in the PCIDEVICE_* variables of environ, in order of variable name.
func FromEnvironment(environ []string) ([]Address, error) {
	var addresses []Address
	for _, variable := range slices.Sorted(slices.Values(environ)) {
		name, list, _ := strings.Cut(variable, "=")
		// Beside each list, NAME_INFO describes the same devices in JSON.
		if !strings.HasPrefix(name, "PCIDEVICE_") || strings.HasPrefix(strings.TrimSpace(list), "{") {
			continue
		}
		for _, field := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
			address, err := ParseAddress(field)
			if err != nil {
				return nil, fmt.Errorf("variable %q: %w", name, err)
			}
			if !slices.Contains(addresses, address) {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses, nil
}
