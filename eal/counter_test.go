package eal_test

import (
	"slices"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestCountersAddUpOverWorkersAndGoroutines(t *testing.T) {
	const adds = 10_000
	rt, err := eal.Init(eal.Config{CPUs: []int{0, 1, 2, 1000}, Unpinned: true})
	testenv.Must(t, err)
	defer rt.Close()
	seen, dropped := rt.Counter("a"), rt.DropReason("a")
	testenv.Must(t, rt.Run(t.Context(), func(w *eal.Worker) error {
		c, last := rt.Counter("a"), uint64(0)
		for range adds {
			c.Add(w, 2)
			c.Add(nil, 1)
			total := c.Total()
			if total < last+3 {
				t.Errorf("the total went from %d to %d", last, total)
			}
			last = total
		}
		dropped.Add(w, w.Index())
		return nil
	}))
	if seen.Total() != 4*3*adds || dropped.Total() != 6 {
		t.Errorf("the totals are %d and %d", seen.Total(), dropped.Total())
	}
	if !slices.Equal(rt.Counters(), []*eal.Counter{seen, dropped}) || seen.IsDropReason() || !dropped.IsDropReason() || seen.Name() != "a" {
		t.Errorf("the counters are %+v and %+v, of %d", seen, dropped, len(rt.Counters()))
	}
}
