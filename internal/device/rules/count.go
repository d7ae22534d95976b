package rules

import (
	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/flow"
)

type total struct{ packets, bytes uint64 }

func (t total) plus(other total) total {
	return total{t.packets + other.packets, t.bytes + other.bytes}
}

// count is a rule's total on one queue, whose goroutine alone writes it.
type count total

func (c *count) add(bytes int) {
	barrier.StoreRelease64(&c.packets, c.packets+1) // pairs with softwareTotal
	barrier.StoreRelease64(&c.bytes, c.bytes+uint64(bytes))
}

// counterSlab has a row for each queue and a column for each rule, so that queues
// share no cache line.
type counterSlab struct {
	cells []count
	used  int
}

const slabColumns = 16

// take returns a column, in which the count of queue q is at q*slabColumns.
func (s *counterSlab) take(rule flow.Rule, queues int) []count {
	if !rule.Count {
		return nil
	}
	if s.used == slabColumns || len(s.cells) != queues*slabColumns {
		*s = counterSlab{cells: make([]count, queues*slabColumns)}
	}
	s.used++
	return s.cells[s.used-1:]
}

func (e *entry) softwareTotal() (sum total) {
	for i := 0; i < len(e.counts); i += slabColumns {
		sum = sum.plus(total{barrier.LoadAcquire64(&e.counts[i].packets), barrier.LoadAcquire64(&e.counts[i].bytes)})
	}
	return sum
}

func (e *entry) deviceTotal() (sum total, err error) {
	if e.rule.Count && e.inDevice.Load() {
		sum.packets, sum.bytes, err = e.offloaded.Count()
	}
	return sum, err
}
