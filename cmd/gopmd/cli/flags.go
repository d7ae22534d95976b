package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/internal/monitor/traffic"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

// intFlag defines a whole number with bounds. Here and below, dst holds the default.
func intFlag(f *pflag.FlagSet, dst *int, name string, lowest, highest int, help string) {
	if *dst != 0 {
		help += fmt.Sprintf(" (default %d)", *dst)
	}
	f.Func(name, help, func(text string) (err error) {
		*dst, err = parseInt(text, lowest, highest)
		return err
	})
}

func parseInt(text string, lowest, highest int) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < lowest || n > highest {
		return 0, fmt.Errorf("give a whole number from %d to %d", lowest, highest)
	}
	return n, nil
}

func parseInts(text string, lowest, highest int) (numbers []int, _ error) {
	for field := range strings.SplitSeq(text, ",") {
		n, err := parseInt(field, lowest, highest)
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, n)
	}
	return numbers, nil
}

// withLeadingZeros rewrites DPDK's spellings of an Ethernet address, which are six
// or three groups whose leading zeros are optional, as twelve digits in three groups.
func withLeadingZeros(address string) string {
	groups := strings.Split(strings.NewReplacer("-", ":", ".", ":").Replace(strings.TrimSpace(address)), ":")
	digits := ""
	for _, group := range groups {
		width := 12 / len(groups)
		if group == "" || len(group) > width || len(groups) != 3 && len(groups) != 6 {
			return address
		}
		digits += strings.Repeat("0", width-len(group)) + group
	}
	return digits[:4] + "." + digits[4:8] + "." + digits[8:]
}

// wordFlag defines a word in any letter case.
func wordFlag[T ~string](f *pflag.FlagSet, dst *T, name, help string) {
	f.Func(name, fmt.Sprintf("%s (default %s)", help, *dst), func(text string) error {
		if *dst = T(strings.ToLower(strings.TrimSpace(text))); *dst == "" {
			return errors.New("give a value")
		}
		return nil
	})
}

// actionFlag defines an option without a value.
func actionFlag(f *pflag.FlagSet, name, help string, act func()) {
	f.BoolFunc(name, help, func(text string) error {
		on, err := strconv.ParseBool(text)
		if on {
			act()
		}
		return err
	})
}

// rateFlag defines packets a second.
func rateFlag(f *pflag.FlagSet, dst *float64, name, help string) {
	f.Func(name, help, func(text string) (err error) {
		if *dst, err = traffic.ParseAmount(text, "pps"); err == nil && *dst >= forward.MinRate && *dst <= forward.MaxRate {
			return nil
		}
		return fmt.Errorf("give packets a second, from %d to %gG, as in 1000, 10k, 1.5Mpps or 2e6", forward.MinRate, forward.MaxRate/1e9)
	})
}

// timeFlag defines a time in plain seconds or with units.
func timeFlag(f *pflag.FlagSet, dst *time.Duration, name, help string) {
	if *dst != 0 {
		help += fmt.Sprintf(" (default %v)", *dst)
	}
	f.Func(name, help, func(text string) (err error) {
		text = strings.ToLower(strings.TrimSpace(text))
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			text += "s"
		}
		if *dst, err = time.ParseDuration(text); err != nil || *dst < 0 {
			return errors.New("give seconds, as in 2.5, or a time with units, as in 500ms or 1m30s")
		}
		return nil
	})
}

// target names the running program that a command talks to.
type target struct {
	prefix   string
	instance int
}

func (t *target) addFlags(f *pflag.FlagSet) {
	f.StringVar(&t.prefix, "file-prefix", "", "the program's own --file-prefix `NAME`")
	intFlag(f, &t.instance, "instance", 0, math.MaxUint16, "the `N`th further program with that prefix (default the first, 0)")
}
