package ethdev

import (
	"errors"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/device/rules"
)

// ErrNoRule is wrapped by the error for a [RuleID] that the port does not have.
var ErrNoRule = rules.ErrNoRule

// RuleID names a flow rule of a port. They are given out from 0, and never reused.
type RuleID uint64

// RuleStatus is a reading of a flow rule.
type RuleStatus struct {
	ID   RuleID
	Rule flow.Rule // in canonical form
	// Place is flow.Hardware or flow.Software, and Reason says why it is the latter.
	Place  flow.Place
	Reason string
	// Packets and Bytes are what a rule with the Count action has won since it was added.
	Packets, Bytes uint64
}

// AddRule puts a flow rule to work, in hardware if the device can and rule.Place allows,
// and otherwise in software. Queues may be running. The rule applies to every packet
// that arrives after AddRule returns, and may apply to those that were waiting.
//
// To keep the priorities right, a rule that the device cannot match moves the rules
// that it outranks and overlaps into software. If the rule, or one of those, insists on
// hardware that it cannot have, the error wraps [errors.ErrUnsupported].
func (p *Port) AddRule(rule flow.Rule) (id RuleID, err error) {
	err = p.withRules(true, func() error {
		added, err := p.rules.Add(rule)
		id = RuleID(added)
		return err
	})
	return id, err
}

// ValidateRule returns where AddRule would put a rule now, or why it would fail. A
// device may still turn out to have no room for it.
func (p *Port) ValidateRule(rule flow.Rule) (place flow.Place, err error) {
	err = p.withRules(true, func() (err error) {
		place, err = p.rules.Validate(rule)
		return err
	})
	return place, err
}

// RemoveRule removes a flow rule. Queues may be running.
func (p *Port) RemoveRule(id RuleID) error {
	return p.withRules(false, func() error { return p.rules.Remove(uint64(id)) })
}

// RemoveAllRules removes every flow rule, faster than RemoveRule would.
func (p *Port) RemoveAllRules() error { return p.withRules(false, p.rules.RemoveAll) }

// QueryRule returns where a flow rule runs, and what it has counted.
func (p *Port) QueryRule(id RuleID) (status RuleStatus, err error) {
	err = p.withRules(false, func() error {
		s, err := p.rules.Query(uint64(id))
		status = RuleStatus{RuleID(s.ID), s.Rule, s.Place, s.Reason, s.Packets, s.Bytes}
		return err
	})
	return status, err
}

// RuleIDs returns those of the port's flow rules, in the order in which they were added.
func (p *Port) RuleIDs() (ids []RuleID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range p.rules.IDs() {
		ids = append(ids, RuleID(id))
	}
	return ids
}

// Rules is QueryRule for each of RuleIDs. It lets go of the port in between, as a
// device may be slow to read its counters.
func (p *Port) Rules() (all []RuleStatus, err error) {
	for _, id := range p.RuleIDs() {
		switch status, err := p.QueryRule(id); {
		case err == nil:
			all = append(all, status)
		case !errors.Is(err, ErrNoRule):
			return nil, err
		}
	}
	return all, nil
}

func (p *Port) withRules(needsDevice bool, f func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.life.Closed():
		return p.named(ErrClosed)
	case needsDevice && p.stopped.Load():
		return p.named(ErrStopped)
	default:
		return p.named(f())
	}
}

// attachRules gives the rules to a device whose queues are new.
func (p *Port) attachRules(isolated bool) error {
	unsupported := p.unsupported("offload flow rules")
	device := rules.Device{Queues: len(p.rx), Engage: p.engageRules, Check: func(flow.Rule, int) error { return unsupported }}
	if d, ok := p.device.(RuleOffloader); ok {
		device.Check = d.CheckRule
		device.Add = func(rule flow.Rule, tier int) (rules.Offloaded, error) { return d.AddRule(rule, tier) }
	}
	if d, ok := p.device.(Isolator); ok && isolated {
		device.Isolated = d.Isolated()
	}
	device.DropUnmatched = isolated && !device.Isolated
	return p.rules.Attach(device)
}
