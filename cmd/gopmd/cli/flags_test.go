package cli

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/internal/tool/forward"
)

// FuzzRate requires a rate within the limits that letter case and spacing do not
// change, and that a decimal number with a prefix means their product.
func FuzzRate(f *testing.F) {
	for _, text := range []string{"1000", "10k", " 1.5 Mpps", "2e6", "10G", "0.5", "nan", "1e3k"} {
		f.Add(text)
	}
	usual := regexp.MustCompile(`^([0-9]{1,12}(?:\.[0-9]{1,6})?) ?([kmg]?)(?:pps)?$`)
	parse := func(text string) (rate float64) {
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		if rateFlag(flags, &rate, "rate", ""); flags.Set("rate", text) != nil {
			return -1
		}
		return rate
	}
	f.Fuzz(func(t *testing.T, text string) {
		rate, tidy := parse(text), strings.ToLower(strings.TrimSpace(text))
		if inRange := rate >= forward.MinRate && rate <= forward.MaxRate; !inRange && rate != -1 || parse("\t"+strings.ToUpper(tidy)+" ") != rate {
			t.Fatalf("%q is %g, and in capitals %g", text, rate, parse(strings.ToUpper(tidy)))
		}
		if parts := usual.FindStringSubmatch(tidy); parts != nil {
			want, _ := strconv.ParseFloat(parts[1], 64)
			want *= map[string]float64{"": 1, "k": 1e3, "m": 1e6, "g": 1e9}[parts[2]]
			if want > forward.MinRate && want < forward.MaxRate && math.Abs(rate/want-1) > 1e-12 {
				t.Fatalf("%q is %g, want %g", text, rate, want)
			}
		}
	})
}
