package telemetry

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
)

type ruleInfo struct {
	ID      ethdev.RuleID `json:"id"`
	Rule    string        `json:"rule"`
	Place   flow.Place    `json:"place"`
	Reason  string        `json:"reason,omitempty"`
	Packets *uint64       `json:"packets,omitempty"`
	Bytes   *uint64       `json:"bytes,omitempty"`
}

// listRules returns nil, which is null, if a parameter is malformed or a counter cannot be read.
func listRules(port *ethdev.Port, options string) []ruleInfo {
	numbers := []uint64{0, math.MaxUint64} // the first id, and how many
	for i, text := range strings.SplitN(options, ",", len(numbers)+1)[1:] {
		var err error
		if numbers[i], err = strconv.ParseUint(strings.TrimSpace(text), 10, 64); err != nil {
			return nil
		}
	}
	ids := port.RuleIDs()
	skipped, _ := slices.BinarySearch(ids, ethdev.RuleID(numbers[0]))
	ids = ids[skipped:]
	list := []ruleInfo{}
	for _, id := range ids[:min(uint64(len(ids)), numbers[1])] {
		s, err := port.QueryRule(id)
		if errors.Is(err, ethdev.ErrNoRule) {
			continue
		} else if err != nil {
			return nil
		}
		info := ruleInfo{ID: id, Rule: s.Rule.String(), Place: s.Place, Reason: s.Reason}
		if s.Rule.Count {
			info.Packets, info.Bytes = &s.Packets, &s.Bytes
		}
		list = append(list, info)
	}
	return list
}
