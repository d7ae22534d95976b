// Package rules keeps a port's flow rules. It decides which of them the device gets,
// and judges packets by them in software.
package rules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/packet"
)

// ErrNoRule is wrapped by the error for an id that no rule has.
var ErrNoRule = errors.New("there is no such rule")

// Table is a port's rules. One goroutine at a time may call it, while [Judge]s run.
type Table struct {
	published publisher
	// phase is odd while the queues need to judge packets.
	phase atomic.Uint32
	// steering counts the rules that name queues.
	steering atomic.Int32

	device     Device
	entries    map[uint64]*entry
	index      overlapIndex
	nextID     uint64
	inSoftware int
	hashers    map[hashing]*packet.Hasher
	counters   counterSlab
}

// entry is a rule of a table.
type entry struct {
	action
	id        uint64
	removedAt atomic.Uint64 // the version of the first set without it
	beneath   []*entry      // from then on, the rules that may win in its place
	pattern
	rule flow.Rule

	// A Judge reads none of these.
	member    int       // of its maskGroup
	offloaded Offloaded // the rule if inDevice, and otherwise its pass, or nil
	tier      int       // of offloaded
	reason    error     // why it is not inDevice
	earlier   total     // counted by devices and queues that it no longer has
}

// action is what a Judge needs of a rule that wins, in one cache line.
type action struct {
	counts   []count        // in a counterSlab, if the rule counts
	hasher   *packet.Hasher // if there are several queues
	verdict  int32          // if there is no hasher: a queue, Dropped or stays
	mark     uint32
	marked   bool
	inDevice atomic.Bool
}

// compare puts first the rule that wins a packet that both match.
func compare(a, b *entry) int {
	return cmp.Or(cmp.Compare(a.rule.Priority, b.rule.Priority), cmp.Compare(a.id, b.id))
}

// Status is what can be said of a rule.
type Status struct {
	ID             uint64
	Rule           flow.Rule
	Place          flow.Place
	Reason         string
	Packets, Bytes uint64
}

// New returns a table without rules, to be attached before any is added.
func New() *Table {
	t := &Table{entries: map[uint64]*entry{}, index: overlapIndex{}, hashers: map[hashing]*packet.Hasher{}}
	t.published.current.Store(new(set))
	return t
}

// Phase says whether the queues need to judge packets. It also differs from an
// earlier result if they have needed to since. Any goroutine may call it.
func (t *Table) Phase() (phase uint32, needed bool) {
	phase = t.phase.Load()
	return phase, phase%2 == 1
}

// Steers reports whether a rule names a queue. Any goroutine may call it.
func (t *Table) Steers() bool { return t.steering.Load() > 0 }

func (t *Table) addSoftware(n int) {
	t.inSoftware += n
	if _, needed := t.Phase(); needed != (t.inSoftware > 0 || t.device.DropUnmatched) {
		if t.phase.Add(1); !needed {
			t.device.Engage()
		}
	}
}

func (t *Table) newEntry(rule flow.Rule) (*entry, error) {
	if len(t.entries) >= flow.MaxRules {
		return nil, fmt.Errorf("it has %d rules, which is the limit: remove some, or merge them with masks", flow.MaxRules)
	}
	rule, err := rule.Canonical()
	if err == nil {
		err = checkQueues(rule, t.device.Queues)
	}
	if err != nil {
		return nil, err
	}
	return &entry{rule: rule, id: t.nextID, pattern: compile(&rule.Match)}, nil
}

func checkQueues(rule flow.Rule, queues int) error {
	if len(rule.Queues) > 0 && slices.Max(rule.Queues) >= queues {
		return fmt.Errorf("the rule names queue %d, but the last receive queue is %d: give the port more queues", slices.Max(rule.Queues), queues-1)
	}
	return nil
}

// Validate returns where Add would put a rule.
func (t *Table) Validate(rule flow.Rule) (flow.Place, error) {
	e, err := t.newEntry(rule)
	if err != nil {
		return flow.Anywhere, err
	}
	return t.foresee(e)
}

// Add returns the id of the new rule.
func (t *Table) Add(rule flow.Rule) (uint64, error) {
	e, err := t.newEntry(rule)
	if err != nil {
		return 0, err
	}
	e.hasher, e.counts = t.hasher(e.rule), t.counters.take(e.rule, t.device.Queues)
	e.verdict, e.mark, e.marked = verdictOf(e.rule), e.rule.Mark, e.rule.Marked
	published := false
	err = t.place(e, func() {
		published = true
		t.steering.Add(int32(min(len(e.rule.Queues), 1)))
		t.entries[e.id] = e
		t.nextID++
		t.index.add(e)
		t.published.add(e)
	})
	if err != nil && published {
		t.forget(e)
	}
	return e.id, err
}

type hashing struct {
	key    [flow.HashKeyLen]byte
	fields packet.HashFields
}

// hasher lets rules share their large tables.
func (t *Table) hasher(rule flow.Rule) *packet.Hasher {
	const remembered = 256
	if len(rule.Queues) < 2 {
		return nil
	}
	h := hashing{[flow.HashKeyLen]byte(rule.HashKey), rule.HashFields}
	if t.hashers[h] == nil {
		if len(t.hashers) == remembered {
			clear(t.hashers)
		}
		t.hashers[h], _ = packet.NewHasher(rule.HashKey, rule.HashFields) // Canonical has checked both
	}
	return t.hashers[h]
}

func (t *Table) find(id uint64) (*entry, error) {
	if e := t.entries[id]; e != nil {
		return e, nil
	}
	return nil, fmt.Errorf("rule %d: %w", id, ErrNoRule)
}

// Remove leaves the rule in force if it fails.
func (t *Table) Remove(id uint64) error {
	e, err := t.find(id)
	if err != nil {
		return err
	}
	if e.offloaded != nil {
		if err := e.offloaded.Remove(); err != nil {
			return fmt.Errorf("removing rule %d: %w", id, err)
		}
	}
	t.forget(e)
	return nil
}

func (t *Table) forget(e *entry) {
	t.published.remove(e, t.index)
	t.index.remove(e)
	delete(t.entries, e.id)
	if !e.inDevice.Load() {
		t.addSoftware(-1)
	}
	t.steering.Add(-int32(min(len(e.rule.Queues), 1)))
}

// RemoveAll takes the rules out of the device from the last to the first, so that none
// gets the packets of another. If that fails, they all stay, some of them in software.
func (t *Table) RemoveAll() error {
	if err := t.withdrawAll(errors.New("the device failed to remove another rule")); err != nil {
		return err
	}
	t.published.clear()
	t.entries, t.index = map[uint64]*entry{}, overlapIndex{}
	t.steering.Store(0)
	t.addSoftware(-t.inSoftware)
	return nil
}

// ordered returns the rules with the winner first.
func (t *Table) ordered() []*entry { return slices.SortedFunc(maps.Values(t.entries), compare) }

// IDs returns those of the rules, in the order in which they were added.
func (t *Table) IDs() []uint64 { return slices.Sorted(maps.Keys(t.entries)) }

// Query reads a rule's counters.
func (t *Table) Query(id uint64) (Status, error) {
	e, err := t.find(id)
	if err != nil {
		return Status{}, err
	}
	s := Status{ID: id, Rule: e.rule, Place: flow.Hardware}
	s.Rule.Queues, s.Rule.HashKey = slices.Clone(e.rule.Queues), slices.Clone(e.rule.HashKey)
	if !e.inDevice.Load() {
		s.Place, s.Reason = flow.Software, e.reason.Error()
	}
	inDevice, err := e.deviceTotal()
	if err != nil {
		return Status{}, fmt.Errorf("reading the counter of rule %d: %w", id, err)
	}
	sum := e.earlier.plus(inDevice).plus(e.softwareTotal())
	s.Packets, s.Bytes = sum.packets, sum.bytes
	return s, nil
}
