// Regexscan prints the matches of regular expressions in the frames of a capture,
// scanning in software or on the regex device that is named.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/pcap"
	_ "github.com/gopmd/gopmd/pmd/regex/mlx5regex"
	_ "github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/regexdev"
	_ "github.com/gopmd/gopmd/sim/all" // for --sim
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

const usage = "usage: regexscan [EAL options] -- --rules FILE CAPTURE"

type options struct {
	eal            eal.Config
	rules, capture string
}

func main() {
	o, err := parse(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	} else if err != nil {
		fmt.Fprintf(os.Stderr, "regexscan: %v\n%s\n", err, usage)
		os.Exit(2)
	}
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "regexscan:", err)
		os.Exit(1)
	}
}

func parse(args []string) (o options, err error) {
	if o.eal, args, err = eal.ParseArgs(args); err != nil {
		return o, err
	}
	flags := pflag.NewFlagSet("regexscan", pflag.ContinueOnError)
	flags.StringVar(&o.rules, "rules", "", "`FILE` with lines of ID,/PATTERN/FLAGS")
	flags.Usage = func() { fmt.Printf("%s\n\n%s\nEAL options:\n%s", usage, flags.FlagUsages(), eal.Usage()) }
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case o.rules == "":
		return o, errors.New("--rules is missing")
	case flags.NArg() != 1:
		return o, errors.New("name one capture file")
	case len(o.eal.Devices)+len(o.eal.Sim) > 1:
		return o, errors.New("name one device at most")
	}
	o.capture = flags.Arg(0)
	return o, nil
}

func run(o options) (err error) {
	rules, err := readRules(o)
	if err != nil {
		return fmt.Errorf("rules file %q: %w", o.rules, err)
	}
	rt, err := eal.Init(o.eal)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024})
	if err != nil {
		return err
	}
	name := "regex_soft"
	if named := rt.Config().Devices; len(named) > 0 {
		name = named[0]
	}
	device, err := regexdev.Open(rt, name, regexdev.Config{RuleSet: rules, Depth: burst, MaxMatches: 1 << 20})
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "driver=%s\n", device.Driver())
	port, err := pcap.Open(rt, pcap.Options{Inputs: []string{o.capture}}, ethdev.Config{Pool: pool})
	if err != nil {
		return err
	}
	return scan(port, device)
}

func readRules(o options) (set regexdev.RuleSet, err error) {
	file, err := os.Open(o.rules)
	if err != nil {
		return set, errors.Unwrap(err) // without the path again
	}
	defer file.Close()
	if set.Rules, err = regexdev.ReadRules(file); err == nil && len(o.eal.Sim) > 0 {
		set.Compiled, err = mlx5sim.CompileRules(set.Rules)
	}
	return set, err
}
