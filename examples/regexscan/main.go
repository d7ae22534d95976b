// Regexscan prints the matches of regular expressions in the frames of a capture,
// scanning in software or on the regex device that is named.
package main

import (
	"context"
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

const synopsis = "regexscan [EAL options] -- --rules FILE CAPTURE"

type options struct {
	device         string
	rules, capture string
}

func main() {
	if err := eal.Main(os.Args[1:], run); err != nil {
		fmt.Fprintln(os.Stderr, "regexscan:", err)
		os.Exit(eal.ExitStatus(err))
	}
}

func parse(args, devices []string) (o options, err error) {
	o.device = "regex_soft"
	flags := pflag.NewFlagSet("regexscan", pflag.ExitOnError)
	flags.StringVar(&o.rules, "rules", "", "`FILE` with lines of ID,/PATTERN/FLAGS")
	flags.Usage = func() { fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage()) }
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case o.rules == "":
		return o, errors.New("--rules is missing")
	case flags.NArg() != 1:
		return o, errors.New("name one capture file")
	case len(devices) > 1:
		return o, errors.New("name one device at most")
	case len(devices) == 1:
		o.device = devices[0]
	}
	o.capture = flags.Arg(0)
	return o, nil
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	o, err := parse(args, rt.Config().Devices)
	if err != nil {
		return fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	rules, err := readRules(o.rules, len(rt.Config().Sim) > 0)
	if err != nil {
		return fmt.Errorf("rules file %q: %w", o.rules, err)
	}
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024})
	if err != nil {
		return err
	}
	device, err := regexdev.Open(rt, o.device, regexdev.Config{RuleSet: rules, Depth: burst, MaxMatches: 1 << 20})
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "driver=%s\n", device.Driver())
	port, err := pcap.Open(rt, pcap.Options{Inputs: []string{o.capture}}, ethdev.Config{Pool: pool})
	if err != nil {
		return err
	}
	return scan(ctx, port, device)
}

func readRules(path string, forModel bool) (set regexdev.RuleSet, err error) {
	file, err := os.Open(path)
	if err != nil {
		return set, errors.Unwrap(err) // without the path again
	}
	defer file.Close()
	if set.Rules, err = regexdev.ReadRules(file); err == nil && forModel {
		set.Compiled, err = mlx5sim.CompileRules(set.Rules)
	}
	return set, err
}
