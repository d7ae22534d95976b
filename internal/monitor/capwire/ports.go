package capwire

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Port is one of a program's ports.
type Port struct {
	ID   uint16 `json:"id"`
	Name string `json:"name"`
}

// Select returns the places in ports of those that the words name, each once. A word is
// a name, a number, "any", "all", or several with commas. No word is needed for an only port.
func Select(ports []Port, words ...string) (chosen []int, err error) {
	if len(ports) == 0 {
		return nil, errors.New("the program has no open port")
	}
	choose := func(i int) {
		if !slices.Contains(chosen, i) {
			chosen = append(chosen, i)
		}
	}
	for _, word := range words {
		if i := find(ports, word); i >= 0 { // a name may hold a comma
			choose(i)
			continue
		}
		for part := range strings.SplitSeq(word, ",") {
			switch part = strings.TrimSpace(part); {
			case part == "":
			case find(ports, part) >= 0:
				choose(find(ports, part))
			case strings.EqualFold(part, "any") || strings.EqualFold(part, "all"):
				for i := range ports {
					choose(i)
				}
			default:
				return nil, fmt.Errorf("there is no port %.80q; the program has %s", part, list(ports))
			}
		}
	}
	if len(ports) == 1 {
		choose(0)
	} else if len(chosen) == 0 {
		return nil, fmt.Errorf(`give "any", or the number or name of a port: %s`, list(ports))
	}
	return chosen, nil
}

// find prefers an exact name, and returns -1 if nothing fits.
func find(ports []Port, word string) int {
	word = strings.TrimSpace(word)
	if i := slices.IndexFunc(ports, func(p Port) bool { return p.Name == word }); i >= 0 {
		return i
	}
	number, notNumber := strconv.Atoi(word)
	return slices.IndexFunc(ports, func(p Port) bool {
		// A PCI address may lack its domain.
		return notNumber == nil && number == int(p.ID) || strings.EqualFold(p.Name, word) || strings.EqualFold(p.Name, "0000:"+word)
	})
}

func list(ports []Port) string {
	var entries []string
	for _, p := range ports {
		entries = append(entries, fmt.Sprintf("%d %q", p.ID, p.Name))
	}
	return strings.Join(entries, ", ")
}
