package intel

import (
	"maps"
	"testing"
)

func TestAResetDuringAReadingIsNoWrap(t *testing.T) {
	reset := false
	c := Counters{List: []Counter{{Name: "a", At: 0}, {Name: "b", At: 4}}, Running: true, Stale: func() bool { return reset }}
	c.update(func(int) uint32 { return 7 })
	c.update(func(at int) uint32 {
		if reset = at == 4; reset {
			return 0
		}
		return 7
	})
	if got := c.Totals(); !maps.Equal(got, map[string]uint64{"a": 7, "b": 7}) {
		t.Errorf("the totals are %v", got)
	}
}
