package main

import (
	"cmp"
)

// A suite measures some rows for us and for a reference, usually DPDK.
type suite struct {
	name        string // what -only matches
	order       int    // in the table
	rows        []row
	size, burst int // if not 0, in place of the flags'
	rounds      int // likewise, for figures that hardly vary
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
	l, rounds := &base, cmp.Or(s.rounds, rounds)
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
		if s.conditions != nil {
			r.title += ", at " + s.conditions()
		}
		results = append(results, newResult(s.name, r, samples[i][0], samples[i][1]))
	}
	return results, nil
}
