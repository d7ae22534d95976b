package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
)

const synopsis = "l2fwd [EAL options] -- [-p PORTMASK] [-P] [-q NQ] [-T PERIOD] [--portmap PAIRS] [--[no-]mac-updating]"

type options struct {
	mask                    uint64 // 0 for every port
	pairs                   [][]int
	portsPerWorker          int // 0 for an even share
	period                  time.Duration
	promiscuous, updateMACs bool
}

func parse(args []string) (o options, err error) {
	o.period = 10 * time.Second
	flags := pflag.NewFlagSet("l2fwd", pflag.ContinueOnError)
	flags.FuncP("portmask", "p", "use the ports in a hexadecimal `PORTMASK` (default all)", func(text string) (err error) {
		if o.mask, err = strconv.ParseUint(strings.TrimPrefix(strings.ToLower(text), "0x"), 16, 64); err != nil || o.mask == 0 {
			return errors.New("give a hexadecimal mask with a bit for each port, such as 0x3")
		}
		return nil
	})
	flags.BoolVarP(&o.promiscuous, "promiscuous", "P", false, "receive frames for other hosts too")
	flags.FuncP("ports-per-worker", "q", "give each worker `NQ` ports (default an even share)", func(text string) (err error) {
		if o.portsPerWorker, err = strconv.Atoi(text); err != nil || o.portsPerWorker < 1 {
			return errors.New("give a number of ports, 1 or more")
		}
		return nil
	})
	flags.FuncP("stats-period", "T", "print counts every `PERIOD` seconds; 0 for only at the end (default 10)", func(text string) error {
		seconds, err := strconv.Atoi(text)
		if o.period = time.Duration(seconds) * time.Second; err != nil || seconds < 0 || seconds > 86400 {
			return errors.New("give 0 to 86400 seconds")
		}
		return nil
	})
	flags.Func("portmap", "join these `PAIRS`, as in (0,2)(1,3) (default neighbours in the mask)", o.setPairs)
	flags.BoolVar(&o.updateMACs, "mac-updating", true, "send from the output port's address to 02:00:00:00:00:PORT")
	flags.BoolFunc("no-mac-updating", "leave frames unchanged", func(text string) error {
		off, err := strconv.ParseBool(text)
		o.updateMACs = !off
		return err
	})
	flags.Usage = func() {
		fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage())
		os.Exit(0)
	}
	if err = flags.Parse(args); err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("%q is not an option", flags.Arg(0))
	}
	if err != nil {
		return o, fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	return o, nil
}

var pairPattern = regexp.MustCompile(`\(\s*(\d{1,5})\s*,\s*(\d{1,5})\s*\)`)

func (o *options) setPairs(text string) error {
	o.pairs = nil
	for _, match := range pairPattern.FindAllStringSubmatch(text, -1) {
		a, _ := strconv.Atoi(match[1]) // the pattern admits only numbers
		b, _ := strconv.Atoi(match[2])
		o.pairs = append(o.pairs, []int{a, b})
	}
	if o.pairs == nil || strings.Trim(pairPattern.ReplaceAllString(text, ""), ", ") != "" {
		return errors.New("give pairs of port numbers, such as (0,2)(1,3)")
	}
	return nil
}

// peers maps each port that takes part to its output. A port that is left over
// is its own.
func (o options) peers(ports int) (map[int]int, error) {
	if o.mask>>ports != 0 {
		return nil, fmt.Errorf("port mask %#x has ports that are not named: use bits of %#x, or add devices", o.mask, uint64(1)<<ports-1)
	}
	var enabled []int
	for port := range ports {
		if o.mask == 0 || o.mask>>port&1 != 0 {
			enabled = append(enabled, port)
		}
	}
	if o.pairs == nil {
		o.pairs = slices.Collect(slices.Chunk(enabled, 2))
	}
	peers := map[int]int{}
	for _, pair := range o.pairs {
		for _, port := range pair {
			if !slices.Contains(enabled, port) {
				return nil, fmt.Errorf("--portmap: port %d is not among the enabled ports, %v", port, enabled)
			} else if _, taken := peers[port]; taken {
				return nil, fmt.Errorf("--portmap: port %d is in two pairs", port)
			}
		}
		a, b := pair[0], pair[len(pair)-1]
		peers[a], peers[b] = b, a
	}
	return peers, nil
}
