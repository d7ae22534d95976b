package cli

import (
	"fmt"
	"slices"
	"strings"
)

// topRules is how many of a port's flow rules top shows.
const topRules = 20

// ruleReading is an entry of /ethdev/flow_rules.
type ruleReading struct {
	ID      uint64  `json:"id"`
	Rule    string  `json:"rule"`
	Place   string  `json:"place"`
	Packets *uint64 `json:"packets"` // if the rule counts
}

var briefRule = strings.NewReplacer("ingress pattern ", "", " / end actions ", " => ", " / end", "")

func (h *history) addRules(label string, was, now portReading) {
	seconds := now.at.Sub(was.at).Seconds()
	for _, rule := range now.rules[:min(len(now.rules), topRules)] {
		rate, total := "-", "-"
		if rule.Packets != nil {
			total = fmt.Sprint(*rule.Packets)
			i := slices.IndexFunc(was.rules, func(old ruleReading) bool { return old.ID == rule.ID && old.Packets != nil })
			if i >= 0 && seconds > 0 {
				rate = perSecond(increase(*was.rules[i].Packets, *rule.Packets), seconds, "pps")
			}
		}
		h.rules = append(h.rules, topRow{cells: []string{label, fmt.Sprint(rule.ID), printable(rule.Place), rate, total, escaped(briefRule.Replace(rule.Rule))}})
	}
	if len(now.rules) > topRules {
		h.rules = append(h.rules, topRow{cells: []string{label, "...", "", "", "", fmt.Sprint("gopmd query /ethdev/flow_rules,", now.id)}})
	}
}
