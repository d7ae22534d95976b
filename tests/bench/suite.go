package main

import (
	"cmp"
	"fmt"
	"slices"
)

// A suite measures some rows for us and for a reference, usually DPDK.
type suite struct {
	name        string // what -only matches
	order       int    // in the table
	rows        []row
	size, burst int // if not 0, in place of the flags'
	// Each makes one run, and returns a value for each row.
	ours, reference measure
	// Both are optional. The first runs before the rounds; the second runs after
	// them, and returns what the rows' titles could not say in advance.
	prepare    func(*lab) error
	conditions func() string
}

type row struct {
	title, unit   string
	against       string // the reference, if not DPDK
	wanted        string // the ratio aimed at, such as "1.5x"
	lowerIsBetter bool
}

type measure func(*lab) ([]float64, error)

// single is the measure of a suite with one row.
func single(run func(*lab) (float64, error)) measure {
	return func(l *lab) ([]float64, error) {
		value, err := run(l)
		return []float64{value}, err
	}
}

var suites []suite

// register adds suites; each file calls it from init.
func register(more ...suite) { suites = append(suites, more...) }

// compare alternates the two sides, as a shared machine's speed drifts, and
// returns a result for each row.
func (s suite) compare(base lab, rounds int) (results []result, _ error) {
	l := &base
	l.size, l.burst = cmp.Or(s.size, l.size), cmp.Or(s.burst, l.burst)
	if s.prepare != nil {
		if err := s.prepare(l); err != nil {
			return nil, err
		}
	}
	samples := make([][2][]float64, len(s.rows))
	for round := range rounds {
		for turn := range 2 {
			side := (round + turn) % 2
			values, err := []measure{s.ours, s.reference}[side](l)
			if err != nil {
				return nil, err
			}
			for i, value := range values {
				samples[i][side] = append(samples[i][side], value)
			}
		}
	}
	for i, r := range s.rows {
		ours, reference := samples[i][0], samples[i][1]
		ratios := make([]float64, rounds)
		for round := range ratios {
			ratios[round] = ours[round] / reference[round]
		}
		outcome := result{row: r, ours: median(ours), reference: median(reference), lowest: slices.Min(ratios), highest: slices.Max(ratios)}
		if s.conditions != nil {
			outcome.conditions = ", at " + s.conditions()
		}
		results = append(results, outcome)
	}
	return results, nil
}

// result is a row's medians, and the range of each round's ratio.
type result struct {
	row
	conditions      string
	ours, reference float64
	lowest, highest float64
}

func (r result) ratio() float64 { return r.ours / r.reference }

const tableHeading = "| Work | gopmd | Reference | Ratio | Range of ratios | Wanted |\n|---|---|---|---|---|---|"

func (r result) tableRow() string {
	title := r.title + r.conditions
	if r.lowerIsBetter {
		title += " (lower is better)"
	}
	return fmt.Sprintf("| %s | %.4g %s | %.4g (%s) | %.2fx | %.2f to %.2f | %s |", title, r.ours, r.unit,
		r.reference, cmp.Or(r.against, "DPDK"), r.ratio(), r.lowest, r.highest, r.wanted)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
