package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// result is what the rounds gave for one row.
type result struct {
	Suite, Title, Unit, Against, Wanted string
	LowerIsBetter                       bool
	Rounds                              int
	Ours, Reference                     float64 // medians
	// Ratio is the median of the rounds' ratios, and the others bound its interval.
	Ratio, Low, High float64
}

func newResult(suite string, r row, ours, reference []float64) result {
	ratios := make([]float64, len(ours))
	for i := range ratios {
		if ratios[i] = 1; ours[i] != reference[i] { // two zeros are equal too
			ratios[i] = min(ours[i]/reference[i], maxRatio)
		}
	}
	low, high := interval(ratios)
	return result{
		Suite: suite, Title: r.title, Unit: r.unit, Against: cmp.Or(r.against, "DPDK"), Wanted: r.wanted, LowerIsBetter: r.lowerIsBetter,
		Rounds: len(ratios), Ours: median(ours), Reference: median(reference), Ratio: median(ratios), Low: low, High: high,
	}
}

// maxRatio stands for a division by zero, which JSON cannot hold.
const maxRatio = 9999

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// interval returns two of the values that hold the true median between them with a
// confidence of at least 90%, by the sign test, which assumes no distribution. Fewer
// than five values cannot reach that, and give their whole range.
func interval(values []float64) (low, high float64) {
	sorted, n := slices.Sorted(slices.Values(values)), float64(len(values))
	// term is the chance that exactly k values lie below the median, and tail that at most k do.
	k, term := 0, math.Pow(2, -n)
	for tail := term; ; k++ {
		term *= (n - float64(k)) / float64(k+1)
		if tail += term; tail > 0.05 {
			return sorted[k], sorted[len(sorted)-1-k]
		}
	}
}

// missed reports whether the ratio is on the wrong side of its goal or, without one, of 1.
func (r result) missed() bool {
	if r.Against == noReference {
		return false
	}
	goal, err := strconv.ParseFloat(strings.TrimSuffix(r.Wanted, "x"), 64)
	if err != nil {
		goal = 1
	}
	ratio := math.Round(100*r.Ratio) / 100 // as it is printed
	return r.LowerIsBetter && ratio > goal || !r.LowerIsBetter && ratio < goal
}

// noReference stands in Against if nothing else can do the work.
const noReference = "none"

const tableHeading = "| Work | gopmd | Reference | Ratio | Interval | Rounds | Goal |\n|---|---|---|---|---|---|---|"

func (r result) tableRow() string {
	title, ratio := r.Title, fmt.Sprintf("%.2fx", r.Ratio)
	if r.LowerIsBetter {
		title += " (lower is better)"
	}
	if r.Against == noReference {
		return fmt.Sprintf("| %s | %s %s | none | | | %d | |", title, figure(r.Ours), r.Unit, r.Rounds)
	}
	if r.missed() {
		ratio = "**" + ratio + "**"
	}
	return fmt.Sprintf("| %s | %s %s | %s, %s | %s | %.2f to %.2f | %d | %s |",
		title, figure(r.Ours), r.Unit, figure(r.Reference), r.Against, ratio, r.Low, r.High, r.Rounds, r.Wanted)
}

// figure keeps three significant digits, or all those before the point.
func figure(value float64) string {
	if value >= 1000 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}
