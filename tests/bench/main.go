// Command bench measures gopmd beside DPDK and prints a table of the ratios.
//
//	sudo go run ./tests/bench [-only REGEXP] [-rounds N] [-window TIME] [-size BYTES] [-burst N] [-publish]
//
// It needs two otherwise idle CPUs and free hugepages. GOPMD_TESTPMD,
// GOPMD_DPDK_TEST, GOPMD_TEST_FIB and GOPMD_L3FWD name other builds of
// dpdk-testpmd, dpdk-test, dpdk-test-fib and dpdk-l3fwd.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"
)

func main() {
	l := &lab{testpmd: cmp.Or(os.Getenv("GOPMD_TESTPMD"), "dpdk-testpmd"), dpdkTest: cmp.Or(os.Getenv("GOPMD_DPDK_TEST"), "dpdk-test")}
	only := regexp.MustCompile("")
	flag.TextVar(only, "only", only, "run the suites whose names match")
	rounds := flag.Int("rounds", 11, "runs of each side")
	flag.DurationVar(&l.window, "window", 500*time.Millisecond, "how long a packet rate is counted")
	flag.IntVar(&l.seconds, "seconds", 1, "length of any other run")
	flag.IntVar(&l.size, "size", 64, "frame size in bytes")
	flag.IntVar(&l.burst, "burst", 32, "packets per burst")
	publishing := flag.Bool("publish", false, "record the results, and rewrite the manual's tables and chart")
	flag.Parse()
	if min(*rounds, l.seconds, l.size, l.burst) < 1 || l.window <= 0 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	exit(run(l, only, *rounds, *publishing))
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(l *lab, only *regexp.Regexp, rounds int, publishing bool) error {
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
	if publishing {
		errs = errors.Join(errs, publish(all))
	}
	return errs
}
