package selftest

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// probeRules match only probes. They overlap, and are not in the order of their
// priorities. The first drops whatever the others miss.
func probeRules(queues int) []flow.Rule {
	all := make([]int, queues)
	for i := range all {
		all[i] = queues - 1 - i
	}
	v4, v6 := flow.Headers{Src: flow.Addr(source4), Dst: flow.Addr(destination4)}, flow.Headers{Src: flow.Addr(source6), Dst: flow.Addr(destination6)}
	tcp, some := v4, v4
	tcp.Protocol = flow.Is(packet.ProtocolTCP)
	some.Protocol, some.SrcPort = flow.Is(packet.ProtocolUDP), flow.Field[uint16]{Value: 4, Mask: 4}
	return []flow.Rule{
		{Priority: 2, Match: flow.Match{Outer: v4}, Count: true, Drop: true},
		{Priority: 1, Match: flow.Match{Outer: tcp}, Count: true, Marked: true, Mark: 0x123456, Queues: all[:1]},
		{Priority: 0, Match: flow.Match{Outer: some}, Count: true, Marked: true},
		{Priority: 1, Match: flow.Match{Outer: v6}, Count: true, Marked: true, Mark: flow.MaxMark, Queues: all},
	}
}

// withRules calls f while the port has the probes' rules.
func (p *port) withRules(s *step, f func([]flow.Rule, []ethdev.RuleID) error) (err error) {
	if err := p.widen(); err != nil && !errors.As(err, new(skip)) {
		return err
	}
	defer func() { err = errors.Join(err, p.RemoveAllRules()) }()
	queues, _ := p.QueueCounts()
	rules, ids := probeRules(queues), []ethdev.RuleID(nil)
	for _, rule := range rules {
		id, err := p.AddRule(rule)
		if err != nil {
			return err
		}
		ids = append(ids, id)
	}
	inHardware := 0
	for i, id := range ids {
		switch status, err := p.QueryRule(id); {
		case err != nil:
			return err
		case status.Place == flow.Hardware:
			inHardware++
		case p.target.Capabilities != nil: // every ConnectX can run these
			return fmt.Errorf("rule %d runs in software: %s", i+1, status.Reason)
		}
	}
	s.note("%d of %d rules run in hardware", inHardware, len(ids))
	return f(rules, ids)
}

func checkRules(s *step, p *port) error {
	return p.withRules(s, func([]flow.Rule, []ethdev.RuleID) error { return nil })
}

// checkVerdicts holds the receiver's queues, marks, drops and counts to the rules' definition.
func checkVerdicts(s *step, c *cable) error {
	return c.to.withRules(s, func(rules []flow.Rule, ids []ethdev.RuleID) error {
		probes, due := series(64, probe{}, 128), make([]ethdev.RuleStatus, len(rules))
		for i := range probes {
			p := &probes[i]
			p.flow, p.tcp, p.ipv6 = uint16(i), i&1 != 0, i&2 != 0
			winner := flow.Winner(rules, p.frame(packet.MAC{}, packet.MAC{}, 0, nil))
			p.dropped = rules[winner].Drop
			due[winner].Packets++
			due[winner].Bytes += uint64(p.size)
		}
		err := (&transfer{cable: c, window: 1, inspect: func(queue int, b mbuf.Buf, frame []byte) error {
			rule := rules[flow.Winner(rules, frame)]
			if mark, ok := b.Mark(); !ok || mark != rule.Mark {
				return fmt.Errorf("its mark is %#x (%t), not %#x", mark, ok, rule.Mark)
			}
			if right, chosen := rule.Queue(frame); chosen && queue != right {
				return fmt.Errorf("it came to queue %d, not %d", queue, right)
			}
			return nil
		}}).send(s, probes)
		if err != nil {
			return err
		}
		for i, id := range ids {
			got, err := c.to.QueryRule(id)
			if err != nil {
				return err
			}
			if got.Packets != due[i].Packets || got.Bytes != due[i].Bytes {
				return fmt.Errorf("rule %d counts %d packets and %d bytes, not %d and %d", i+1, got.Packets, got.Bytes, due[i].Packets, due[i].Bytes)
			}
		}
		return nil
	})
}
