package eal

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/eal/pci"
)

const (
	representorKey  = "representor"
	maxRepresentors = 4096
	numberList      = `(\[[\d,-]+\]|\d+(?:-\d+)?)`
	// hostFunction is DPDK's number for the representor of a BlueField's host.
	hostFunction = "65535"
)

var (
	representorsSyntax = regexp.MustCompile(`^(?:c` + numberList + `)?(?:pf` + numberList + `)?(?:(vf|sf|)` + numberList + `|(hpf))$`)
	onlyFunctions      = regexp.MustCompile(`(c|pf)` + numberList + `$`)

	errRepresentors = fmt.Errorf("name up to %d, as in vf0, vf[0-3,7], pf1sf8 or hpf", maxRepresentors)
)

// expandRepresentors follows each device that has DPDK's representor key with a device
// for each representor, which gets the same settings.
func expandRepresentors(devices []string) (all []string, err error) {
	var seen []string
	for _, text := range devices {
		args, err := ParseDeviceArgs(text)
		if err != nil { // opening it reports that
			all = append(all, text)
			continue
		}
		address, notPCI := pci.ParseAddress(args.name)
		lists := args.Strings(representorKey)
		if notPCI != nil || lists == nil {
			all, seen = append(all, text), append(seen, args.name)
			continue
		}
		add := func(representor string, leftOut ...string) {
			device := pci.Name{Address: address, Representor: representor}.String()
			if slices.Contains(seen, device) {
				return
			}
			seen = append(seen, device)
			for _, s := range args.settings {
				if !slices.Contains(leftOut, s.key) {
					device += "," + s.key + "=" + s.value
				}
			}
			all = append(all, device)
		}
		add("", representorKey)
		for _, list := range lists {
			names, err := parseRepresentors(list)
			if err != nil {
				return nil, UsageError(fmt.Errorf("%s: %w", args.name, badValue(representorKey, list, err)))
			}
			for _, name := range names {
				add(name, representorKey, "class")
			}
		}
	}
	return all, nil
}

// parseRepresentors returns every combination of controller, function and number.
func parseRepresentors(text string) ([]string, error) {
	text = strings.Join(strings.Fields(strings.ToLower(text)), "")
	fields := representorsSyntax.FindStringSubmatch(text)
	if fields == nil || onlyFunctions.MatchString(text) {
		return nil, errRepresentors
	}
	names := []string{""}
	for _, part := range [][2]string{{"c", fields[1]}, {"pf", fields[2]}, {cmp.Or(fields[3], "vf"), fields[4]}} {
		if part[1] == "" {
			continue
		}
		var longer []string
		for span := range strings.SplitSeq(strings.Trim(part[1], "[]"), ",") {
			from, to, isRange := strings.Cut(span, "-")
			if !isRange {
				to = from
			}
			first, badFirst := strconv.ParseUint(from, 10, 32)
			last, badLast := strconv.ParseUint(to, 10, 32)
			if errors.Join(badFirst, badLast) != nil || first > last || uint64(len(longer))+(last-first+1)*uint64(len(names)) > maxRepresentors {
				return nil, errRepresentors
			}
			for n := first; n <= last; n++ {
				for _, name := range names {
					longer = append(longer, name+part[0]+strconv.FormatUint(n, 10))
				}
			}
		}
		names = longer
	}
	for i, name := range names {
		if start, isHost := strings.CutSuffix(name, "vf"+hostFunction); isHost || fields[5] != "" {
			names[i] = start + "hpf"
		}
	}
	return names, nil
}
