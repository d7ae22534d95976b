package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/cpu"
)

// portChoice is which of the opened ports forward. The zero value is all. Of a
// mask and a list the later counts, as in testpmd.
type portChoice struct {
	mask  uint64
	list  []int
	count int
}

func (c *portChoice) addFlags(f *pflag.FlagSet) {
	f.Func("portmask", "forward on the ports in this hexadecimal `MASK` (default all)", func(text string) (err error) {
		digits := strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "+"), "0x")
		if c.mask, err = strconv.ParseUint(digits, 16, 64); err != nil || c.mask == 0 {
			return errors.New("give a hexadecimal mask of up to 64 ports, as in 0x3")
		}
		c.list = nil
		return nil
	})
	f.Func("portlist", "forward on the ports in this `LIST`, in its order, as in 0,2,1,3 or 0-3", func(text string) error {
		c.mask, c.list = 0, nil
		listed := map[int]bool{}
		for field := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(text), ","), ",") {
			numbers, err := cpu.ParseList(strings.ReplaceAll(field, "+", "")) // which sorts, so a field at a time
			if err != nil || len(numbers) == 0 {
				return errors.New("give port numbers and ranges, as in 0,2-3")
			}
			for _, n := range numbers {
				if !listed[n] {
					listed[n], c.list = true, append(c.list, n)
				}
			}
		}
		return nil
	})
	intFlag(f, &c.count, "nb-ports", 1, math.MaxUint16, "forward on the first `N` of those ports (default all)")
}

// among returns the numbers of the chosen ports, out of so many.
func (c *portChoice) among(ports int) ([]int, error) {
	numbers := c.list
	for i := range ports {
		if c.list == nil && (c.mask == 0 || c.mask>>i&1 != 0) {
			numbers = append(numbers, i)
		}
	}
	switch {
	case len(numbers) == 0:
		return nil, fmt.Errorf("--portmask=%#x has no port in it: they are numbered 0 to %d", c.mask, ports-1)
	case slices.Max(numbers) >= ports:
		return nil, fmt.Errorf("--portlist has port %d: they are numbered 0 to %d", slices.Max(numbers), ports-1)
	case c.count > len(numbers):
		return nil, fmt.Errorf("--nb-ports is %d: choose 1 to %d, or name more ports", c.count, len(numbers))
	case c.count > 0:
		return numbers[:c.count], nil
	}
	return numbers, nil
}

// withoutClearing tells null ports not to clear their packets, if all the devices
// are null ports. No packet then enters or leaves the program.
func withoutClearing(devices []string) []string {
	faster := slices.Clone(devices)
	for i, device := range devices {
		args, err := eal.ParseDeviceArgs(device)
		if err != nil || !strings.HasPrefix(args.Name(), "net_null") {
			return devices
		}
		if len(args.Strings("no-clear")) == 0 {
			faster[i] += ",no-clear=1"
		}
	}
	return faster
}
