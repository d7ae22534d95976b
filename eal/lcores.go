package eal

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/eal/cpu"
)

// maxLcores is the most CPUs that Linux supports.
const maxLcores = 8192

var errTooManyLcores = fmt.Errorf("more than %d lcores", maxLcores)

// lcore is DPDK's logical core: an id, and the CPUs on which it may run.
type lcore struct {
	id   int
	cpus []int
}

func ownCPUs(ids []int) []lcore {
	lcores := make([]lcore, len(ids))
	for i, id := range ids {
		lcores[i] = lcore{id, ids[i : i+1]}
	}
	return lcores
}

// parseLcores reads comma-separated elements of the form LCORES[@CPUS], where
// each side is a number, a range or a list in parentheses.
func parseLcores(text string) ([]lcore, error) {
	var lcores []lcore
	depth := 0
	elements := strings.FieldsFunc(text, func(r rune) bool {
		switch r {
		case '(':
			depth++
		case ')':
			depth--
		}
		return r == ',' && depth == 0
	})
	for _, element := range elements {
		left, right, mapped := strings.Cut(element, "@")
		ids, grouped, err := parseSet(left)
		if err != nil {
			return nil, err
		}
		if len(lcores)+len(ids) > maxLcores {
			return nil, errTooManyLcores
		}
		cpus := ids
		if mapped {
			if cpus, _, err = parseSet(right); err != nil {
				return nil, err
			}
		}
		for _, l := range ownCPUs(ids) {
			if mapped || grouped {
				l.cpus = cpus
			}
			lcores = append(lcores, l)
		}
	}
	if lcores == nil {
		return nil, errors.New("name at least one CPU")
	}
	return lcores, nil
}

func parseSet(text string) (members []int, grouped bool, err error) {
	text = strings.TrimSpace(text)
	if grouped = strings.HasPrefix(text, "(") && strings.HasSuffix(text, ")"); grouped {
		text = text[1 : len(text)-1]
	}
	switch members, err = cpu.ParseList(text); {
	case err != nil:
	case len(members) == 0:
		err = errors.New("a number is missing; write 1-3,5 or 0@2,1@3")
	case members[len(members)-1] >= maxLcores:
		err = fmt.Errorf("%d is past the last possible CPU, %d", members[len(members)-1], maxLcores-1)
	}
	return members, grouped, err
}

func parseCoremask(text string) ([]lcore, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "0x")
	if len(digits) > maxLcores/4 {
		return nil, errTooManyLcores
	}
	mask, ok := new(big.Int).SetString(digits, 16)
	if !ok || mask.Sign() <= 0 {
		return nil, errors.New("give a hexadecimal mask with at least one bit set, such as 0x6")
	}
	var ids []int
	for id := range mask.BitLen() {
		if mask.Bit(id) == 1 {
			ids = append(ids, id)
		}
	}
	return ownCPUs(ids), nil
}

// placeLcores gives each lcore the first free CPU of its set, the main lcore
// first. An lcore that finds none collapses into the worker that has its CPU,
// since two pollers on one CPU would only take turns.
func placeLcores(lcores []lcore, mainID int) ([]int, error) {
	slices.SortStableFunc(lcores, func(a, b lcore) int { return cmp.Compare(a.id, b.id) })
	if mainID >= 0 {
		i := slices.IndexFunc(lcores, func(l lcore) bool { return l.id == mainID })
		if i < 0 {
			return nil, fmt.Errorf("--main-lcore %d is not one of the lcores; add it to -l", mainID)
		}
		lcores = slices.Concat(lcores[i:i+1], lcores[:i], lcores[i+1:])
	}
	var cpus []int
	var taken [maxLcores]bool
	for _, l := range lcores {
		if i := slices.IndexFunc(l.cpus, func(id int) bool { return !taken[id] }); i >= 0 {
			taken[l.cpus[i]] = true
			cpus = append(cpus, l.cpus[i])
		}
	}
	return cpus, nil
}
