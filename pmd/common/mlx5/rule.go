package mlx5

import (
	"errors"
	"fmt"
	"io"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// RulePriorities is the number of priorities in the root table.
const RulePriorities = 8

// Rule steers received packets to a TIR or to a Table. With neither, it drops them.
type Rule struct {
	// Priority is from 0, which is tried first.
	Priority int
	// Mask and Value are each a prm.Match, or both nil to match everything.
	Mask, Value []byte
	TIR         Object
	Table       *Table
	// Tag, unless 0, is 24 bits for the packet's completion.
	Tag     uint32
	Counter *FlowCounter
}

// criteria returns a bit for each section of the mask that is in use.
func (r Rule) criteria() (bits uint8) {
	for i, b := range r.Mask {
		if b != 0 {
			bits |= 1 << (i / prm.MatchHeaders.Size)
		}
	}
	return bits
}

// destination is nil for a rule that drops.
func (r Rule) destination() (kind uint32, to Object) {
	if r.Table != nil {
		return prm.DestTable, r.Table.object
	}
	return prm.DestTIR, r.TIR
}

// checked returns the rule with a mask and value of its own, as firmware wants them.
func (r Rule) checked() (Rule, error) {
	if (r.Mask != nil || r.Value != nil) && (len(r.Mask) != prm.Match.Size || len(r.Value) != prm.Match.Size) {
		return r, fmt.Errorf("a rule needs a mask and value of %d bytes", prm.Match.Size)
	}
	mask, value := prm.Match.New(), prm.Match.New()
	for i := range copy(mask, r.Mask) {
		value[i] = r.Value[i] & mask[i]
	}
	r.Mask, r.Value = mask, value
	return r, nil
}

// AddRule starts steering packets from the root table, until the result is closed.
// The rule only forwards. Beside the kernel, rules of one priority have no order,
// and those for multicast addresses come last: rules that need more go in a Table.
func (d *Device) AddRule(rule Rule) (io.Closer, error) {
	if _, to := rule.destination(); to == nil || rule.Priority < 0 || rule.Priority >= RulePriorities || rule.Tag != 0 || rule.Counter != nil {
		return nil, fmt.Errorf("a root rule needs a destination, a priority below %d, and no tag or counter", RulePriorities)
	}
	rule, err := rule.checked()
	if err != nil {
		return nil, err
	}
	return d.backend.addRootRule(rule)
}

// FlowCounter counts the packets of the rules that name it.
type FlowCounter struct{ object Object }

// NewFlowCounter makes a counter, which must outlive its rules.
func (d *Device) NewFlowCounter() (*FlowCounter, error) {
	if !prm.FlowPropCounters.Get(d.receiveTableCaps()) {
		return nil, fmt.Errorf("counting a rule's packets: %w by this function", errors.ErrUnsupported)
	}
	object, err := d.Create(prm.AllocFlowCounterIn.Command(prm.OpAllocFlowCounter, 0), nil)
	if err != nil {
		return nil, err
	}
	return &FlowCounter{object}, nil
}

// Read returns the counts so far. As Linux does, it takes the bytes to leave out the FCS.
func (c *FlowCounter) Read() (packets, bytes uint64, err error) {
	in, out := prm.QueryFlowCounterIn.Command(prm.OpQueryFlowCounter, 0), make([]byte, prm.Out.Size+prm.Traffic.Size)
	prm.QueryFlowCounterID.Set(in, c.object.Number())
	err = c.object.Query(in, out)
	return prm.TrafficPackets.Get(out[prm.Out.Size:]), prm.TrafficOctets.Get(out[prm.Out.Size:]), err
}

// Close frees the counter.
func (c *FlowCounter) Close() error { return c.object.Close() }

func (f *function) receiveTableCaps() []byte {
	return prm.FlowCapReceive.In(f.caps.Page(prm.CapTypeFlowTable))
}
