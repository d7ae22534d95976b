package traffic

import (
	"math"
	"testing"
	"time"
)

func (p *Pacer) take(now time.Duration) int {
	n := p.Owed(now, 32)
	p.Next += int64(n)
	return n
}

func TestCatchingUpIsBounded(t *testing.T) {
	for _, c := range []struct {
		rate  float64
		stall time.Duration
		want  int
	}{{1000, 50500 * time.Microsecond, 50}, {1000, time.Hour, 100}, {1e6, time.Second, 100000}, {1, 9500 * time.Millisecond, 1}} {
		p := NewPacer(0, math.MaxInt64, c.rate, 0, 1)
		p.take(0)
		sent := 0
		for n := 1; n > 0; sent += n {
			n = p.take(c.stall)
		}
		if sent != c.want {
			t.Errorf("%+v: sent %d", c, sent)
		}
	}
}
