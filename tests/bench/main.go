// Command bench measures gopmd beside DPDK and prints a table of the ratios.
//
//	sudo go run ./tests/bench [-only REGEXP] [-rounds N] [-seconds N] [-size BYTES] [-burst N] [-chart FILE]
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
	"os"
	"regexp"
	"slices"
)

func main() {
	if request := os.Getenv(pausesVariable); request != "" {
		exit(reportPauses(request))
	}
	l := &lab{testpmd: cmp.Or(os.Getenv("GOPMD_TESTPMD"), "dpdk-testpmd"), dpdkTest: cmp.Or(os.Getenv("GOPMD_DPDK_TEST"), "dpdk-test")}
	only := regexp.MustCompile("")
	flag.TextVar(only, "only", only, "run the suites whose names match")
	rounds := flag.Int("rounds", 7, "runs of each side")
	flag.IntVar(&l.seconds, "seconds", 2, "length of a forwarding run")
	flag.IntVar(&l.size, "size", 64, "frame size in bytes")
	flag.IntVar(&l.burst, "burst", 32, "packets per burst")
	chartPath := flag.String("chart", "", "also draw the results in this SVG file")
	flag.Parse()
	if min(*rounds, l.seconds, l.size, l.burst) < 1 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	exit(run(l, only, *rounds, *chartPath))
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(l *lab, only *regexp.Regexp, rounds int, chartPath string) error {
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
	fmt.Println(tableHeading)
	var errs error
	var all []result
	for _, s := range chosen {
		results, err := s.compare(*l, rounds)
		if err != nil {
			errs = errors.Join(errs, fmt.Errorf("%s: %w", s.name, err))
		}
		for _, r := range results {
			fmt.Println(r.tableRow())
		}
		all = append(all, results...)
	}
	if errs == nil && chartPath != "" {
		return os.WriteFile(chartPath, chart(all), 0o666)
	}
	return errs
}
