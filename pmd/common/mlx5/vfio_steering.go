package mlx5

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	logRootTable = 13
	groupEntries = 16
)

// steering owns the root table of received packets, which exists while it has a
// rule. Firmware tries entries in order, so each priority has a band of the
// table, cut into groups of entries that share a mask.
type steering struct {
	mu     sync.Mutex
	table  Object
	groups []*flowGroup // by place in the table; nil where there is none
}

type flowGroup struct {
	object Object
	mask   []byte
	used   [groupEntries]bool
}

func tableCommand(layout prm.Layout, op prm.Opcode, kind, table uint32) []byte {
	in := layout.Command(op, 0)
	prm.TableType.Set(in, kind)
	prm.TableID.Set(in, table)
	return in
}

func (v *vfioBackend) addRootRule(rule Rule) (_ io.Closer, err error) {
	s := &v.steering
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() {
		if err != nil {
			err = errors.Join(err, s.prune())
		}
	}()
	if s.table == nil {
		if err := v.makeRootTable(); err != nil {
			return nil, err
		}
	}
	place, err := v.groupFor(rule)
	if err != nil {
		return nil, err
	}
	group := s.groups[place]
	slot := slices.Index(group.used[:], false)

	in := append(tableCommand(prm.SetFlowIn, prm.OpSetFlowTableEntry, prm.TableNICReceive, s.table.Number()), prm.Dest.New()...)
	prm.SetFlowIndex.Set(in, uint32(place*groupEntries+slot))
	flow := in[prm.SetFlowContext.Offset:]
	prm.FlowGroupID.Set(flow, group.object.Number())
	prm.FlowAction.Set(flow, prm.ActionForward)
	prm.FlowDestCount.Set(flow, 1)
	for i, mask := range rule.Mask {
		prm.FlowValue.In(flow)[i] = rule.Value[i] & mask
	}
	prm.DestType.Set(prm.FlowList.In(flow), prm.DestTIR)
	prm.DestID.Set(prm.FlowList.In(flow), rule.TIR.Number())
	entry, err := v.create(in, prm.Out.New())
	if err != nil {
		return nil, err
	}
	group.used[slot] = true
	return CloserFunc(func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if entry == nil {
			return nil
		}
		if err := entry.Close(); err != nil {
			return err
		}
		entry, group.used[slot] = nil, false
		return s.prune()
	}), nil
}

func (v *vfioBackend) makeRootTable() error {
	s := &v.steering
	limits := prm.FlowCapReceive.In(v.caps.Page(prm.CapTypeFlowTable))
	logSize := min(logRootTable, prm.FlowPropLogMaxSize.Get(limits))
	if !prm.FlowPropSupported.Get(limits) || 1<<logSize < RulePriorities*groupEntries {
		return fmt.Errorf("steering received packets: %w by this function", errors.ErrUnsupported)
	}
	in := tableCommand(prm.CreateTableIn, prm.OpCreateFlowTable, prm.TableNICReceive, 0)
	prm.CreateTableLogSize.Set(in, logSize)
	table, err := v.create(in, prm.Out.New())
	if err != nil {
		return err
	}
	s.table, s.groups = table, make([]*flowGroup, 1<<logSize/groupEntries)
	return v.run(tableCommand(prm.TableIn, prm.OpSetFlowTableRoot, prm.TableNICReceive, table.Number()))
}

// groupFor returns the place of a group that has room for a rule.
func (v *vfioBackend) groupFor(rule Rule) (int, error) {
	s := &v.steering
	width := len(s.groups) / RulePriorities
	first := rule.Priority * width
	band := s.groups[first : first+width]
	if i := slices.IndexFunc(band, func(g *flowGroup) bool {
		return g != nil && bytes.Equal(g.mask, rule.Mask) && slices.Contains(g.used[:], false)
	}); i >= 0 {
		return first + i, nil
	}
	i := slices.Index(band, nil)
	if i < 0 {
		return 0, fmt.Errorf("priority %d is full: it holds %d rules, with up to %d masks", rule.Priority, width*groupEntries, width)
	}
	in := tableCommand(prm.CreateGroupIn, prm.OpCreateFlowGroup, prm.TableNICReceive, s.table.Number())
	prm.CreateGroupStart.Set(in, uint32((first+i)*groupEntries))
	prm.CreateGroupEnd.Set(in, uint32((first+i+1)*groupEntries-1))
	prm.CreateGroupCriteria.Set(in, uint32(rule.criteria()))
	copy(prm.CreateGroupMask.In(in), rule.Mask)
	object, err := v.create(in, prm.Out.New())
	if err != nil {
		return 0, err
	}
	band[i] = &flowGroup{object: object, mask: slices.Clone(rule.Mask)}
	return first + i, nil
}

// prune destroys empty groups, and then the table if that is empty.
func (s *steering) prune() error {
	empty := s.table != nil
	for i, group := range s.groups {
		switch {
		case group == nil:
		case slices.Contains(group.used[:], true):
			empty = false
		default:
			if err := group.object.Close(); err != nil {
				return err
			}
			s.groups[i] = nil
		}
	}
	if !empty {
		return nil
	}
	err := s.table.Close()
	if err == nil {
		s.table = nil
	}
	return err
}
