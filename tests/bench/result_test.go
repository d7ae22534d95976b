package main

import (
	"testing"
)

func TestRatiosArePairedByRound(t *testing.T) {
	// The machine is fast in the last two rounds, and in one more for the reference alone.
	r := newResult("", row{wanted: "2.1x"}, []float64{2, 2, 2, 8, 8}, []float64{1, 1, 4, 4, 4})
	if r.Ratio != 2 || r.Ours/r.Reference != 0.5 || r.Low != 0.5 || r.High != 2 || !r.missed() {
		t.Errorf("got %+v", r)
	}
}

func TestIntervalFollowsTheSignTest(t *testing.T) {
	for n, rank := range map[int]int{1: 1, 5: 1, 7: 1, 8: 2, 11: 3, 15: 4, 21: 7} {
		values := make([]float64, n)
		for i := range values {
			values[i] = float64(n - i)
		}
		if low, high := interval(values); low != float64(rank) || high != float64(n+1-rank) {
			t.Errorf("%d values: got ranks %v and %v, want %d from each end", n, low, high, rank)
		}
	}
}
