package mlx5

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// ErrTableFull is wrapped by the error of a rule that a Table has no room for.
var ErrTableFull = errors.New("the adapter's flow table is full")

// Table is a flow table of received packets. A packet takes the matching rule with
// the lowest priority, and of those the oldest. It is dropped if none matches. Adding or
// removing one rule never changes what the others do. One goroutine may use it at a time.
//
// Firmware cuts a table into groups of entries that share a mask, and tries the groups
// in order. Each group costs the adapter a look-up, so rules share one where they can.
type Table struct {
	backend   backend
	object    Object
	groupSize int
	groups    []*flowGroup // by place in the table; nil where there is none
}

// flowGroup holds rules with one priority and mask, and with different values.
type flowGroup struct {
	object   Object
	priority int
	mask     []byte
	entries  []*flowEntry // nil where there is none
}

type flowEntry struct {
	Rule
	object Object
	group  *flowGroup // nil once closed
}

// NewTable makes a table for up to groups groups of groupSize rules, both powers of two.
// A rule leads only to a table with a lower height, which counts from 0.
func (d *Device) NewTable(height, groups, groupSize int) (*Table, error) {
	// Levels rise along a packet's way. As in rdma-core, ours end just below the
	// highest, well after the kernel's.
	return d.newTable(d.backend, int(prm.FlowPropMaxLevel.Get(d.receiveTableCaps()))-1-height, groups, groupSize)
}

func (f *function) newTable(b backend, level, groups, groupSize int) (*Table, error) {
	caps, logSize := f.receiveTableCaps(), uint32(0)
	for 1<<logSize < groups*groupSize && logSize < prm.FlowPropLogMaxSize.Get(caps) {
		logSize++
	}
	if !prm.FlowPropSupported.Get(caps) || level < 0 || 1<<logSize < groupSize {
		return nil, fmt.Errorf("steering received packets: %w by this function", errors.ErrUnsupported)
	}
	in := tableCommand(prm.CreateTableIn, prm.OpCreateFlowTable, prm.TableNICReceive, 0)
	prm.CreateTableLevel.Set(in, uint32(level))
	prm.CreateTableLogSize.Set(in, logSize)
	object, err := b.create(in, prm.Out.New())
	if err != nil {
		return nil, err
	}
	return &Table{b, object, groupSize, make([]*flowGroup, 1<<logSize/groupSize)}, nil
}

func tableCommand(layout prm.Layout, op prm.Opcode, kind, table uint32) []byte {
	in := layout.Command(op, 0)
	prm.TableType.Set(in, kind)
	prm.TableID.Set(in, table)
	return in
}

// Add starts steering packets, until the result or the table is closed. If closing
// the result fails, the rule stays.
func (t *Table) Add(rule Rule) (io.Closer, error) {
	rule, err := rule.checked()
	if err != nil {
		return nil, err
	}
	e := &flowEntry{Rule: rule}
	place, err := t.placeFor(rule)
	if err == nil {
		err = t.put(e, place)
	}
	if err != nil {
		return nil, errors.Join(err, t.prune())
	}
	return CloserFunc(func() error {
		err := e.remove()
		_ = t.prune() // an empty group steers nothing, and is tried again later
		return err
	}), nil
}

// placeFor finds or makes a group that has room for a rule. Groups are sorted by
// priority, and the rule must also follow its equals that could take its packets.
func (t *Table) placeFor(rule Rule) (int, error) {
	last, next, found := -1, len(t.groups), -1 // its own group would lie between last and next
	barred := false
	for i, g := range slices.Backward(t.groups) {
		switch {
		case g == nil:
			continue
		case g.priority > rule.Priority:
			next = i
			continue
		}
		last = max(last, i)
		if barred = barred || g.priority < rule.Priority || slices.ContainsFunc(g.entries, rule.overlaps); barred {
			break
		}
		if bytes.Equal(g.mask, rule.Mask) && slices.Contains(g.entries, nil) {
			found = i
		}
	}
	if found >= 0 {
		return found, nil
	}
	place, err := t.vacate(last, next)
	if err != nil {
		return 0, err
	}
	return place, t.makeGroup(place, rule.Priority, rule.Mask)
}

func (r Rule) overlaps(e *flowEntry) bool {
	if e == nil {
		return false
	}
	for i, mask := range r.Mask {
		if (r.Value[i]^e.Value[i])&mask&e.Mask[i] != 0 {
			return false
		}
	}
	return true
}

// vacate returns an empty place between two groups, which it parts if they touch.
func (t *Table) vacate(last, next int) (place int, err error) {
	if next-last > 1 {
		// Halving a gap at an end would soon leave none for rules that come in order.
		const stride = 4
		switch middle := (last + next) / 2; {
		case last >= 0 && next == len(t.groups):
			return min(middle, last+stride), nil
		case last < 0 && next < len(t.groups):
			return max(middle, next-stride), nil
		default:
			return middle, nil
		}
	}
	for distance := range len(t.groups) {
		goal, hole, step := next, next+distance, -1
		if hole >= len(t.groups) || t.groups[hole] != nil {
			goal, hole, step = last, last-distance, 1
		}
		if hole < 0 || t.groups[hole] != nil {
			continue
		}
		for ; hole != goal && err == nil; hole += step {
			err = t.move(hole+step, hole)
		}
		return goal, err
	}
	return 0, fmt.Errorf("%w: it has %d groups, each for up to %d rules with one mask and priority", ErrTableFull, len(t.groups), t.groupSize)
}

// move takes a group to the place beside it. Each rule is copied before it is
// removed, and passes no other, so packets do not notice.
func (t *Table) move(from, to int) error {
	g := t.groups[from]
	if err := t.makeGroup(to, g.priority, g.mask); err != nil {
		return err
	}
	for _, e := range g.entries {
		if e == nil {
			continue
		}
		moved := &flowEntry{Rule: e.Rule}
		if err := t.put(moved, to); err != nil {
			return err
		}
		if err := e.remove(); err != nil {
			return errors.Join(err, moved.remove())
		}
		*e = *moved
		e.group.entries[slices.Index(e.group.entries, moved)] = e
	}
	return t.prune()
}

func (t *Table) makeGroup(place, priority int, mask []byte) error {
	in := tableCommand(prm.CreateGroupIn, prm.OpCreateFlowGroup, prm.TableNICReceive, t.object.Number())
	prm.CreateGroupStart.Set(in, uint32(place*t.groupSize))
	prm.CreateGroupEnd.Set(in, uint32((place+1)*t.groupSize-1))
	prm.CreateGroupCriteria.Set(in, uint32(Rule{Mask: mask}.criteria()))
	copy(prm.CreateGroupMask.In(in), mask)
	object, err := t.backend.create(in, prm.Out.New())
	if err == nil {
		t.groups[place] = &flowGroup{object, priority, mask, make([]*flowEntry, t.groupSize)}
	}
	return err
}

// put makes an entry in a group that has room.
func (t *Table) put(e *flowEntry, place int) (err error) {
	g := t.groups[place]
	slot := slices.Index(g.entries, nil)
	in := tableCommand(prm.SetFlowIn, prm.OpSetFlowTableEntry, prm.TableNICReceive, t.object.Number())
	prm.SetFlowIndex.Set(in, uint32(place*t.groupSize+slot))
	flow, action, list := prm.SetFlowContext.In(in), uint32(prm.ActionDrop), []byte(nil)
	prm.FlowGroupID.Set(flow, g.object.Number())
	copy(prm.FlowValue.In(flow), e.Value)
	if kind, to := e.destination(); to != nil {
		action, list = prm.ActionForward, prm.Dest.New()
		prm.FlowTag.Set(flow, e.Tag)
		prm.FlowDestCount.Set(flow, 1)
		prm.DestType.Set(list, kind)
		prm.DestID.Set(list, to.Number())
	}
	if e.Counter != nil {
		item := prm.FlowCounterItem.New()
		prm.FlowCounterItemID.Set(item, e.Counter.object.Number())
		prm.FlowCounterCount.Set(flow, 1)
		action, list = action|prm.ActionCount, append(list, item...)
	}
	prm.FlowAction.Set(flow, action)
	if e.object, err = t.backend.create(append(in, list...), prm.Out.New()); err == nil {
		e.group, g.entries[slot] = g, e
	}
	return err
}

func (e *flowEntry) remove() error {
	if e == nil || e.group == nil {
		return nil
	}
	err := e.object.Close()
	if err == nil {
		e.group.entries[slices.Index(e.group.entries, e)], e.group = nil, nil
	}
	return err
}

// prune destroys empty groups.
func (t *Table) prune() error {
	for i, g := range t.groups {
		if g != nil && !slices.ContainsFunc(g.entries, func(e *flowEntry) bool { return e != nil }) {
			if err := g.object.Close(); err != nil {
				return err
			}
			t.groups[i] = nil
		}
	}
	return nil
}

// Close destroys the table and its rules. No rule may still lead to it.
func (t *Table) Close() error {
	var errs []error
	for _, g := range t.groups {
		for i := 0; g != nil && i < len(g.entries); i++ {
			errs = append(errs, g.entries[i].remove())
		}
	}
	return errors.Join(append(errs, t.prune(), t.object.Close())...)
}
