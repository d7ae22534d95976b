package forward

import (
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/mbuf"
)

// PortRule is a flow rule for the port of some number.
type PortRule struct {
	Port int
	Rule flow.Rule
}

// AddRules puts rules in force for every packet that the ports will yield. No
// queue may be leased.
func AddRules(rt *eal.Runtime, ports []*ethdev.Port, rules []PortRule) error {
	inHardware := make([]bool, len(ports))
	for _, r := range rules {
		if r.Port >= len(ports) {
			return eal.UsageError(fmt.Errorf("--flow has port %d: they are numbered 0 to %d", r.Port, len(ports)-1))
		}
		if _, err := ports[r.Port].ValidateRule(r.Rule); err != nil {
			return eal.UsageError(fmt.Errorf("--flow \"%d %v\": %w", r.Port, r.Rule, err))
		}
		id, err := ports[r.Port].AddRule(r.Rule)
		var status ethdev.RuleStatus
		if err == nil {
			status, err = ports[r.Port].QueryRule(id)
		}
		if err != nil {
			return fmt.Errorf("--flow \"%d %v\": %w", r.Port, r.Rule, err)
		}
		inHardware[r.Port] = inHardware[r.Port] || status.Place == flow.Hardware
	}
	for i, port := range ports {
		if !inHardware[i] {
			continue
		}
		if err := DiscardWaiting(rt, port); err != nil {
			return err
		}
	}
	return nil
}

// DiscardWaiting frees the packets in a port's rings, which new rules in hardware
// have not seen. Rules in software see a packet when it is received. No queue
// may be leased.
func DiscardWaiting(rt *eal.Runtime, port *ethdev.Port) error {
	discarded := 0
	cache := port.Pool().NewCache()
	defer cache.Close()
	bufs := make([]mbuf.Buf, DefaultBurst)
	queues, _ := port.QueueCounts()
	for q := range queues {
		rx, err := port.LeaseRx(q, cache)
		if err != nil {
			return err
		}
		// An empty burst does not show an empty ring, as a rule may have dropped it all.
		for range drainPackets / len(bufs) {
			n := rx.Receive(bufs)
			cache.Free(bufs[:n]...)
			discarded += n
		}
		rx.Release()
	}
	if discarded > 0 {
		log := rt.Logger("fwd")
		log.Warn().Msgf("%s: discarded %d packets that arrived before its flow rules were in force", port.Name(), discarded)
	}
	return nil
}

// RuleReport is one flow rule's share of a PortReport.
type RuleReport struct {
	Rule   string     `json:"rule"`
	Place  flow.Place `json:"place"`
	Reason string     `json:"reason,omitempty"` // why it runs in software
	// These are nil without the count action.
	Packets *uint64 `json:"packets,omitempty"`
	Bytes   *uint64 `json:"bytes,omitempty"`
}

// ReportRules adds the flow rules to one of the engine's reports. Report leaves
// them out, as a device may be slow to read their counters.
func (e *Engine) ReportRules(report *Report) error { return reportRules(e.ports, report) }

func reportRules(ports []*ethdev.Port, report *Report) error {
	for i, port := range ports {
		rules, err := port.Rules()
		if err != nil {
			return err
		}
		for _, s := range rules {
			r := RuleReport{Rule: s.Rule.String(), Place: s.Place, Reason: s.Reason}
			if s.Rule.Count {
				r.Packets, r.Bytes = &s.Packets, &s.Bytes
			}
			report.Ports[i].Rules = append(report.Ports[i].Rules, r)
		}
	}
	return nil
}
