package mlx5net

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
)

// target is a queue or a spread of queues, which rules with equal actions share.
type target struct {
	queues []uint16
	rqt    mlx5.Object
	// For one queue there is a TIR, and for RSS a table that picks one.
	tir   mlx5.Object
	table *mlx5.Table

	users int
	parts mlx5.Closers
}

// queueTable repeats a rule's queues as its definition does.
func queueTable(queues []int) []uint16 {
	table := make([]uint16, len(queues))
	if bits.OnesCount(uint(len(queues))) > 1 {
		table = make([]uint16, flow.MaxQueues)
	}
	for i := range table {
		table[i] = uint16(queues[i%len(queues)])
	}
	return table
}

// useTarget finds or makes a rule's target. Each call needs one of Close.
func (d *device) useTarget(rule flow.Rule) (_ *target, err error) {
	key := fmt.Sprintf("%d %d %x", rule.Queues, rule.HashFields, rule.HashKey)
	if t := d.rules.targets[key]; t != nil {
		t.users++
		return t, nil
	}
	t := &target{queues: queueTable(rule.Queues), users: 1}
	defer t.parts.CloseIfFailed(&err)
	if t.rqt, err = d.newRQT(&t.parts, t.queues); err != nil {
		return nil, err
	}
	if len(rule.Queues) == 1 {
		t.tir, err = d.newTIR(&t.parts, kinds[0], t.rqt, nil)
	} else {
		err = d.spreadOver(t, rule)
	}
	if err != nil {
		return nil, err
	}
	d.rules.targets[key] = t
	t.parts.Push(mlx5.CloserFunc(func() error { delete(d.rules.targets, key); return nil }))
	return t, nil
}

func (d *device) spreadOver(t *target, rule flow.Rule) (err error) {
	var entries []mlx5.Rule
	for _, k := range slices.Backward(kinds[:]) {
		if k.field&^rule.HashFields != 0 {
			continue
		}
		entry := k.rule(destination{})
		if entry.TIR, err = d.newTIR(&t.parts, k, t.rqt, rule.HashKey); err != nil {
			return err
		}
		entries = append(entries, entry)
	}
	if t.table, err = d.newSpreadTable(&t.parts); err != nil {
		return err
	}
	for _, entry := range entries {
		if _, err := t.table.Add(entry); err != nil {
			return err
		}
	}
	return nil
}

func (t *target) Close() error {
	if t.users--; t.users > 0 {
		return nil
	}
	return t.parts.Close()
}
