// Command bench measures gopmd beside DPDK and prints a table of the ratios.
//
//	sudo go run ./tests/bench [-only REGEXP] [-rounds N] [-seconds N] [-size BYTES] [-burst N]
//
// It needs two otherwise idle CPUs and free hugepages. GOPMD_TESTPMD,
// GOPMD_DPDK_TEST and GOPMD_TEST_FIB name other builds of dpdk-testpmd, dpdk-test
// and dpdk-test-fib.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
)

// A suite measures some rows for us and for a reference, usually DPDK.
type suite struct {
	name  string // what -only matches
	order int    // in the table
	rows  []row
	// Each makes one run, and returns a value for each row.
	ours, reference measure
	// Both are optional. The first runs before the rounds; the second runs after
	// them, and returns what the rows' titles could not say in advance.
	prepare    func(*lab) error
	conditions func() string
}

type row struct {
	title, unit string
	against     string // the reference, if not DPDK
	wanted      string // the ratio aimed at, such as "1.5x"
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

func main() {
	l := &lab{testpmd: cmp.Or(os.Getenv("GOPMD_TESTPMD"), "dpdk-testpmd"), dpdkTest: cmp.Or(os.Getenv("GOPMD_DPDK_TEST"), "dpdk-test")}
	only := regexp.MustCompile("")
	flag.TextVar(only, "only", only, "run the suites whose names match")
	rounds := flag.Int("rounds", 7, "runs of each side")
	flag.IntVar(&l.seconds, "seconds", 2, "length of a forwarding run")
	flag.IntVar(&l.size, "size", 64, "frame size in bytes")
	flag.IntVar(&l.burst, "burst", 32, "packets per burst")
	flag.Parse()
	if min(*rounds, l.seconds, l.size, l.burst) < 1 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(l, only, *rounds); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(l *lab, only *regexp.Regexp, rounds int) error {
	slices.SortStableFunc(suites, func(a, b suite) int { return cmp.Compare(a.order, b.order) })
	var names []string
	chosen := slices.DeleteFunc(slices.Clone(suites), func(s suite) bool {
		names = append(names, s.name)
		return !only.MatchString(s.name)
	})
	if len(chosen) == 0 {
		return fmt.Errorf("-only matches none of %v", names)
	}
	if err := l.open(); err != nil {
		return err
	}
	defer l.close()
	fmt.Println("| Work | gopmd | Reference | Ratio | Range of ratios | Wanted |\n|---|---|---|---|---|---|")
	var errs error
	for _, s := range chosen {
		if err := s.compare(l, rounds, os.Stdout); err != nil {
			errs = errors.Join(errs, fmt.Errorf("%s: %w", s.name, err))
		}
	}
	return errs
}

// compare alternates the two sides, as a shared machine's speed drifts, and
// prints the ratio of their medians and the range of each round's ratio.
func (s suite) compare(l *lab, rounds int, table io.Writer) error {
	if s.prepare != nil {
		if err := s.prepare(l); err != nil {
			return err
		}
	}
	samples := make([][2][]float64, len(s.rows))
	for round := range rounds {
		for turn := range 2 {
			side := (round + turn) % 2
			values, err := []measure{s.ours, s.reference}[side](l)
			if err != nil {
				return err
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
		if s.conditions != nil {
			r.title += ", at " + s.conditions()
		}
		fmt.Fprintf(table, "| %s | %.4g %s | %.4g (%s) | %.2fx | %.2f to %.2f | %s |\n", r.title, median(ours), r.unit,
			median(reference), cmp.Or(r.against, "DPDK"), median(ours)/median(reference), slices.Min(ratios), slices.Max(ratios), r.wanted)
	}
	return nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
