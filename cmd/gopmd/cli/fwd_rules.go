package cli

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

// rulePort is the start of a rule, which may be pasted with testpmd's command.
var rulePort = regexp.MustCompile(`(?i)^[\s\pZ\x{feff}]*(?:flow\s+create\s+)?(\d{1,5})(?:[\s\pZ]|$)`)

func (o *fwdOptions) addRuleFlags(f *pflag.FlagSet) {
	f.Func("flow", "add a flow rule, written as after testpmd's \"flow create\": `\"PORT RULE\"`; repeat it for each rule", func(text string) error {
		start := rulePort.FindStringSubmatch(text)
		if start == nil {
			return errors.New(`start with the port's number, and quote the whole, as in "0 ingress pattern eth / ipv4 / end actions drop / end"`)
		}
		port, _ := strconv.Atoi(start[1]) // a few digits
		rule, err := flow.Parse(text[len(start[0]):])
		o.rules = append(o.rules, forward.PortRule{Port: port, Rule: rule})
		return err
	})
	f.BoolVar(&o.ports.Isolated, "flow-isolate-all", false, "receive only the packets that --flow rules match; a port that shares its link leaves the rest to Linux")
}

func writeRules(w io.Writer, p forward.PortReport) {
	for i, r := range p.Rules {
		counts := ""
		if r.Packets != nil {
			counts = fmt.Sprintf(", %d packets, %d bytes", *r.Packets, *r.Bytes)
		}
		fmt.Fprintf(w, "%s: rule %d in %v%s: %s\n", p.Name, i, r.Place, counts, r.Rule)
	}
}
