package rules

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gopmd/gopmd/flow"
)

// The device sees a packet before software does, so a rule in the device could take the
// packets of a rule in software that outranks it. To prevent that, the device gets a pass
// for each rule in software: the same match at the same rank, without actions. If it
// cannot take the pass either, the rules beneath that overlap must run in software too.

// Device is what a table needs of its port.
type Device struct {
	Queues int
	// Check and Add are those of ethdev.RuleOffloader. If Check always fails, Add may be nil.
	Check func(rule flow.Rule, tier int) error
	Add   func(rule flow.Rule, tier int) (Offloaded, error)
	// Isolated says that the queues get only what the device's own rules match, and
	// DropUnmatched that software has to see to that.
	Isolated, DropUnmatched bool
	// Engage makes every queue judge its packets, until Phase says that it need not.
	Engage func()
}

// Offloaded is ethdev.OffloadedRule.
type Offloaded interface {
	Count() (packets, bytes uint64, err error)
	Remove() error
}

var (
	errAsked    = errors.New("the rule asks for software")
	errDetached = errors.New("the port is stopped")
)

func outranked(by *entry) error {
	return fmt.Errorf("rule %d outranks and overlaps it, and the device cannot match that one", by.id)
}

func pass(e *entry) flow.Rule { return flow.Rule{Priority: e.rule.Priority, Match: e.rule.Match} }

// survey sets the tier that e would have in the device, and returns why it cannot run there.
func (t *Table) survey(e *entry) error {
	var blocker *entry
	e.tier = 0
	if t.device.Add != nil {
		for other := range t.index.overlapping(e) {
			switch {
			case compare(e, other) < 0:
			case other.offloaded == nil:
				if blocker == nil || other.id < blocker.id {
					blocker = other
				}
			case other.rule.Priority == e.rule.Priority:
				e.tier = max(e.tier, other.tier+1)
			}
		}
	}
	if e.rule.Place == flow.Software {
		return errAsked
	}
	if err := t.device.Check(e.rule, e.tier); err != nil || blocker == nil {
		return err
	}
	return outranked(blocker)
}

func notInHardware(reason error) error {
	if errors.Is(reason, errors.ErrUnsupported) {
		return fmt.Errorf("the rule cannot run in hardware: %w", reason)
	}
	return fmt.Errorf("the rule cannot run in hardware: %w: %w", reason, errors.ErrUnsupported)
}

// foresee is place without the deeds.
func (t *Table) foresee(e *entry) (flow.Place, error) {
	reason := t.survey(e)
	if reason == nil {
		return flow.Hardware, nil
	}
	if e.rule.Place == flow.Hardware {
		return flow.Anywhere, notInHardware(reason)
	}
	if err := t.device.Check(pass(e), e.tier); err != nil {
		if _, err := t.displaced(e, err); err != nil {
			return flow.Anywhere, err
		}
	}
	return flow.Software, nil
}

// place puts a rule to work. It calls publish when software is to know of the rule,
// and may fail after that only if the device refuses what it had checked.
func (t *Table) place(e *entry, publish func()) error {
	if e.reason = t.survey(e); e.reason == nil {
		if e.reason = t.offload(e, e.rule); e.reason == nil {
			e.inDevice.Store(true)
			publish()
			return nil
		}
	}
	if e.rule.Place == flow.Hardware {
		return notInHardware(e.reason)
	}
	var displaced []*entry
	var err error
	noPass := t.device.Check(pass(e), e.tier)
	if noPass != nil {
		if displaced, err = t.displaced(e, noPass); err != nil {
			return err
		}
	}
	t.addSoftware(1)
	publish() // before the device lets its packets through
	if noPass == nil {
		if noPass = t.offload(e, pass(e)); noPass != nil {
			displaced, err = t.displaced(e, noPass)
		}
	}
	if err != nil {
		return err
	}
	return t.withdraw(displaced, outranked(e))
}

func (t *Table) offload(e *entry, rule flow.Rule) error {
	offloaded, err := t.device.Add(rule, e.tier)
	if err == nil {
		e.offloaded = offloaded
	}
	return err
}

// displaced returns the rules that must leave the device if e is to run without a pass,
// winner first, or why it cannot.
func (t *Table) displaced(e *entry, noPass error) ([]*entry, error) {
	if t.device.Isolated {
		return nil, fmt.Errorf("the port is isolated, so its device must match every rule: %w: %w", noPass, errors.ErrUnsupported)
	}
	if len(t.entries) <= t.inSoftware {
		return nil, nil
	}
	found := map[*entry]bool{}
	for pending := []*entry{e}; len(pending) > 0; pending = pending[1:] {
		for other := range t.index.overlapping(pending[0]) {
			if compare(pending[0], other) > 0 || !other.inDevice.Load() || found[other] {
				continue
			}
			if other.rule.Place == flow.Hardware {
				return nil, fmt.Errorf("the rule would push rule %d, which insists on hardware, into software, as the device cannot match it: %w: %w",
					other.id, noPass, errors.ErrUnsupported)
			}
			found[other], pending = true, append(pending, other)
		}
	}
	return slices.SortedFunc(maps.Keys(found), compare), nil
}

// withdraw takes rules, given with the winner first, and passes out of the device. It
// begins with the last, so that none that stays gets the packets of one that has gone.
func (t *Table) withdraw(entries []*entry, reason error) error {
	for _, e := range slices.Backward(entries) {
		if e.offloaded == nil {
			continue
		}
		counted, _ := e.deviceTotal() // a counter that cannot be read must not pin its rule
		t.addSoftware(1)              // before the device lets its packets through
		err := e.offloaded.Remove()
		if err == nil {
			e.offloaded = nil
		}
		if err == nil && e.inDevice.Swap(false) {
			e.reason, e.earlier = reason, e.earlier.plus(counted)
		} else {
			t.addSoftware(-1)
		}
		if err != nil {
			return fmt.Errorf("taking rule %d out of the device: %w", e.id, err)
		}
	}
	return nil
}

func (t *Table) withdrawAll(reason error) error { return t.withdraw(t.ordered(), reason) }

// Detach takes the rules out of a device that is about to stop.
func (t *Table) Detach() error {
	err := t.withdrawAll(errDetached)
	for _, e := range t.entries {
		e.offloaded, e.reason = nil, errDetached
		e.inDevice.Store(false)
	}
	t.inSoftware = len(t.entries)
	return err
}

// Fits returns why the rules could not be attached to a port with that many queues.
func (t *Table) Fits(queues int) error {
	for _, id := range t.IDs() {
		if err := checkQueues(t.entries[id].rule, queues); err != nil {
			return fmt.Errorf("rule %d: %w, or remove the rule", id, err)
		}
	}
	return nil
}

// Attach gives the rules of a new or detached table to a device that fits them, before
// any of its queues is in use. If it fails, the table must be detached again.
func (t *Table) Attach(device Device) error {
	t.device = device
	for _, e := range t.entries {
		e.earlier, e.counts = e.earlier.plus(e.softwareTotal()), t.counters.take(e.rule, device.Queues)
	}
	if t.addSoftware(0); t.inSoftware > 0 || device.DropUnmatched {
		device.Engage()
	}
	for _, e := range t.ordered() {
		if err := t.place(e, func() {}); err != nil {
			return fmt.Errorf("rule %d: %w", e.id, err)
		}
		t.addSoftware(-1) // it was counted while it was detached
	}
	return nil
}
