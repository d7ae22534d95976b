package pci

import (
	"fmt"
	"slices"
	"strings"
)

// NamesFromEnvironment returns the functions and sub-functions that Kubernetes' SR-IOV
// device plugin lists in the PCIDEVICE_* variables of environ, in order of variable name.
func NamesFromEnvironment(environ []string) ([]Name, error) {
	var names []Name
	for _, variable := range slices.Sorted(slices.Values(environ)) {
		key, list, _ := strings.Cut(variable, "=")
		// Beside each list, NAME_INFO describes the same devices in JSON.
		if !strings.HasPrefix(key, "PCIDEVICE_") || strings.HasPrefix(strings.TrimSpace(list), "{") {
			continue
		}
		for _, field := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
			name, err := ParseName(field)
			if err != nil {
				return nil, fmt.Errorf("variable %q: %w", key, err)
			}
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names, nil
}

// FromEnvironment is [NamesFromEnvironment] for whole functions alone.
func FromEnvironment(environ []string) (addresses []Address, err error) {
	names, err := NamesFromEnvironment(environ)
	for _, name := range names {
		if name == (Name{Address: name.Address}) {
			addresses = append(addresses, name.Address)
		}
	}
	return addresses, err
}
