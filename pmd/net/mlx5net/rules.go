package mlx5net

import (
	"errors"
	"fmt"
	"io"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// tierBits is what a table's priority has for a tier, and still fits 32 bits.
const tierBits = 14

// flowRules are the program's rules.
type flowRules struct {
	all     map[*flowRule]bool
	targets map[string]*target
	// drops is shared by the rules that drop and have no counter of their own.
	drops          *dropCounter
	droppedByOlder uint64 // rules that are gone
}

// dropCounter remembers its last reading, for when firmware gives none.
type dropCounter struct {
	*mlx5.FlowCounter
	last uint64
}

func (c *dropCounter) total() uint64 {
	if c == nil {
		return 0
	}
	if packets, _, err := c.Read(); err == nil {
		c.last = max(c.last, packets)
	}
	return c.last
}

// flowRule is one entry of the rules' table, so that it comes and goes at a stroke.
type flowRule struct {
	device  *device
	match   flow.Match
	entry   io.Closer
	gate    io.Closer // takes the packets from the kernel, if the port is isolated
	counter *mlx5.FlowCounter
	drops   *dropCounter // that counter, if the rule drops
	parts   mlx5.Closers // what the entry names
}

func (d *device) Isolated() bool { return d.setup.Isolated && d.adapter.SharesPort() }

func (d *device) CheckRule(rule flow.Rule, tier int) error {
	general, tables := d.adapter.Caps().Page(prm.CapTypeGeneral), d.adapter.Caps().Page(prm.CapTypeFlowTable)
	switch {
	case tier >= 1<<tierBits:
		return fmt.Errorf("the adapter orders only %d overlapping rules of one priority", 1<<tierBits)
	case (rule.Count || rule.Drop) && !prm.FlowPropCounters.Get(prm.FlowCapReceive.In(tables)):
		return errors.New("the adapter cannot count a rule's packets")
	case len(queueTable(rule.Queues)) > d.limits.tableSize:
		return fmt.Errorf("the adapter cannot spread over %d queues: use a power of two up to %d", len(rule.Queues), d.limits.tableSize)
	}
	if field := prm.Unmatchable(matching(rule.Match).Mask, general, tables); field != "" {
		return fmt.Errorf("the adapter cannot match %s", field)
	}
	return nil
}

func (d *device) AddRule(rule flow.Rule, tier int) (_ ethdev.OffloadedRule, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.startChain(); err != nil {
		return nil, err
	}
	r := &flowRule{device: d, match: rule.Match}
	defer r.parts.CloseIfFailed(&err)
	entry := matching(rule.Match)
	entry.Priority = rule.Priority<<tierBits | tier
	if err := r.prepare(rule, &entry); err != nil {
		return nil, err
	}
	if r.entry, err = d.steering.chain.rules.Add(entry); err != nil {
		return nil, err
	}
	if err := r.openGate(); err != nil {
		return nil, errors.Join(err, r.entry.Close())
	}
	d.rules.all[r] = true
	return r, nil
}

// prepare gives an entry the rule's actions, and makes what they need.
func (r *flowRule) prepare(rule flow.Rule, entry *mlx5.Rule) (err error) {
	d := r.device
	switch {
	case rule.Count:
		if r.counter, err = d.adapter.NewFlowCounter(); err != nil {
			return err
		}
		r.parts.Push(r.counter)
		if entry.Counter = r.counter; rule.Drop {
			r.drops = &dropCounter{FlowCounter: r.counter}
		}
	case rule.Drop && d.rules.drops == nil:
		if entry.Counter, err = d.adapter.NewFlowCounter(); err != nil {
			return err
		}
		d.steering.parts.Push(entry.Counter)
		d.rules.drops = &dropCounter{FlowCounter: entry.Counter}
	case rule.Drop:
		entry.Counter = d.rules.drops.FlowCounter
	}
	if rule.Marked {
		entry.Tag = rule.Mark + 1 // a completion has 0 if there is none
		for _, q := range d.receivers {
			q.marking.Store(true)
		}
	}
	switch {
	case len(rule.Queues) > 0:
		t, err := d.useTarget(rule)
		if err != nil {
			return err
		}
		r.parts.Push(t)
		entry.TIR, entry.Table = t.tir, t.table
	case !rule.Drop:
		entry.Table = d.steering.chain.spread
	}
	return nil
}

// openGate leads the rule's packets from the kernel's root table to ours. All gates
// lead to one place, so it does not matter that the kernel keeps no order among them.
func (r *flowRule) openGate() (err error) {
	if d := r.device; d.Isolated() {
		gate := matching(r.match)
		gate.Priority, gate.Table = 1, d.steering.chain.vlans // after the rule that leaves LACP to Linux
		r.gate, err = d.adapter.AddRule(gate)
	}
	return err
}

func (r *flowRule) Count() (packets, bytes uint64, err error) {
	if r.counter == nil {
		return 0, 0, nil
	}
	return r.counter.Read()
}

func (r *flowRule) Remove() error {
	d := r.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.gate != nil {
		if err := r.gate.Close(); err != nil {
			return err
		}
	}
	if err := r.entry.Close(); err != nil {
		return errors.Join(err, r.openGate())
	}
	delete(d.rules.all, r)
	d.rules.droppedByOlder += r.drops.total()
	if err := r.parts.Close(); err != nil {
		d.setup.Log.Warn().Err(err).Msg("cannot free what a removed rule used")
	}
	return nil
}

func (f *flowRules) dropped() uint64 {
	n := f.droppedByOlder + f.drops.total()
	for r := range f.all {
		n += r.drops.total()
	}
	return n
}

func (f *flowRules) close() error {
	var errs []error
	for r := range f.all { // first, so that the kernel's packets never come this way
		if r.gate != nil {
			errs = append(errs, r.gate.Close())
		}
	}
	for r := range f.all {
		errs = append(errs, r.entry.Close())
	}
	f.droppedByOlder, f.drops = f.dropped(), nil
	for r := range f.all {
		errs = append(errs, r.parts.Close())
	}
	clear(f.all)
	return errors.Join(errs...)
}
