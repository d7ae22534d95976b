package cli

import (
	"math"
	"testing"

	"github.com/gopmd/gopmd/internal/tool/forward"
)

func TestWorkersSleepBeyondTheQuota(t *testing.T) {
	for _, c := range []struct {
		config  forward.Config
		workers int
		quota   float64
		want    forward.Idle
	}{
		{forward.Config{}, 4, math.Inf(1), forward.Poll},
		{forward.Config{}, 1, 1, forward.Poll},
		{forward.Config{}, 1, 0.5, forward.Sleep},
		{forward.Config{Workers: 2}, 4, 2, forward.Poll},
		{forward.Config{Latency: true}, 1, 0.5, forward.Poll},
	} {
		if got := defaultIdle(c.config, c.workers, c.quota); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
