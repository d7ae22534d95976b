package ethdev

import "github.com/gopmd/gopmd/flow"

// RuleOffloader is a Backend that can apply flow rules before packets reach its queues.
//
// It gets canonical rules whose queues exist. It must give a rule exactly the meaning
// that package flow defines, or refuse it with the reason; the Port then runs the
// rule in software, and keeps the priorities right. To that end, it offers the rule
// once more without actions, so that the device passes its packets on untouched.
//
// Of the rules that match a packet, the lowest Priority wins, and then the lowest
// tier. No packet matches two rules that are equal in both, so a device that cannot
// order its rules may take those with priority 0 and tier 0, and refuse the rest.
//
// The device reports what its rules drop as [RxRuleDrop], through [DropCounter].
type RuleOffloader interface {
	// CheckRule returns why AddRule would fail, as far as is known without trying.
	CheckRule(rule flow.Rule, tier int) error
	// AddRule follows a successful CheckRule. The rule is in force when it returns,
	// and other packets are not disturbed meanwhile.
	AddRule(rule flow.Rule, tier int) (OffloadedRule, error)
}

// OffloadedRule is a rule in a device. The Port does not call it after [Backend.Stop],
// which must dispose of the rules that are left.
type OffloadedRule interface {
	// Count returns the totals of a rule that has the Count action. Bytes exclude the FCS.
	Count() (packets, bytes uint64, err error)
	// Remove takes the rule out of the device. If it fails, the rule stays in force.
	Remove() error
}

// Isolator is a RuleOffloader that shares its link with the kernel.
type Isolator interface {
	// Isolated reports whether the device obeyed [Config.Isolated] when it opened: its
	// queues get only what its rules match, and the kernel keeps the rest. A rule whose
	// match such a device refuses cannot be added at all.
	Isolated() bool
}
