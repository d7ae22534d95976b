package mlx5

import (
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const rootGroups, rootGroupSize = 128, 64

// steering owns the root table of received packets, which exists while it has a rule.
type steering struct {
	mu    sync.Mutex
	table *Table
}

func (v *vfioBackend) addRootRule(rule Rule) (_ io.Closer, err error) {
	s := &v.steering
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.table == nil {
		if s.table, err = v.newTable(v, 0, rootGroups, rootGroupSize); err != nil {
			return nil, err
		}
		if err := v.run(tableCommand(prm.TableIn, prm.OpSetFlowTableRoot, prm.TableNICReceive, s.table.object.Number())); err != nil {
			return nil, errors.Join(err, s.prune())
		}
	}
	entry, err := s.table.Add(rule)
	if err != nil {
		return nil, errors.Join(err, s.prune())
	}
	return CloserFunc(func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		return errors.Join(entry.Close(), s.prune())
	}), nil
}

// prune destroys the table if it is empty.
func (s *steering) prune() error {
	if s.table == nil {
		return nil
	}
	if err := s.table.prune(); err != nil || slices.ContainsFunc(s.table.groups, func(g *flowGroup) bool { return g != nil }) {
		return err
	}
	err := s.table.Close()
	if err == nil {
		s.table = nil
	}
	return err
}
