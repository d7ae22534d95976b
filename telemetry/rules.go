package telemetry

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
)

// rulesPerReply is about as many as fit, so that the counters of the rest are not read in vain.
const rulesPerReply = 100

type ruleInfo struct {
	ID      ethdev.RuleID `json:"id"`
	Rule    string        `json:"rule"`
	Place   flow.Place    `json:"place"`
	Reason  string        `json:"reason,omitempty"`
	Packets *uint64       `json:"packets,omitempty"`
	Bytes   *uint64       `json:"bytes,omitempty"`
}

// listRules returns nil, which is null, if the first id is malformed or a counter cannot be read.
func listRules(port *ethdev.Port, options string) []ruleInfo {
	ids := port.RuleIDs()
	if text, found := strings.CutPrefix(strings.TrimSpace(options), ","); found {
		first, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
		if err != nil {
			return nil
		}
		skipped, _ := slices.BinarySearch(ids, ethdev.RuleID(first))
		ids = ids[skipped:]
	}
	list := []ruleInfo{}
	for _, id := range ids[:min(len(ids), rulesPerReply)] {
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
