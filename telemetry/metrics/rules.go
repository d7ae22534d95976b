package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gopmd/gopmd/ethdev"
)

// maxRules bounds the series of one port, and the counters that a scrape reads from its device.
const maxRules = 1000

var (
	ruleCount   = gauge("port_flow_rules", "Flow rules on the port.", "port")
	rulePackets = counter("flow_rule_packets", "Packets that a flow rule with the count action has won.", "port", "rule")
	ruleBytes   = counter("flow_rule_bytes", "Bytes of those packets, without FCS.", "port", "rule")
)

func collectRules(out chan<- prometheus.Metric, port *ethdev.Port, name string) {
	ids := port.RuleIDs()
	out <- ruleCount.with(float64(len(ids)), name)
	for _, id := range ids[:min(len(ids), maxRules)] {
		if s, err := port.QueryRule(id); err == nil && s.Rule.Count {
			label := strconv.FormatUint(uint64(id), 10)
			out <- rulePackets.with(float64(s.Packets), name, label)
			out <- ruleBytes.with(float64(s.Bytes), name, label)
		}
	}
}
