package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

// numberedRule has the number that testpmd would give a rule: one more than the
// highest in use. Scripts count on that, whereas a port never reuses an id.
type numberedRule struct {
	number int
	id     ethdev.RuleID
}

func (port *promptPort) addRule(id ethdev.RuleID) (number int) {
	if n := len(port.rules); n > 0 {
		number = port.rules[n-1].number + 1
	}
	port.rules = append(port.rules, numberedRule{number, id})
	return number
}

// findRule returns an index of port.rules.
func (port *promptPort) findRule(word string) (int, error) {
	number, err := parseInt(word, 0, math.MaxInt32)
	i, found := slices.BinarySearchFunc(port.rules, number, func(r numberedRule, number int) int { return cmp.Compare(r.number, number) })
	if err != nil || !found {
		return 0, fmt.Errorf(`port %d has no flow rule %.64q: "flow list %[1]d" shows its rules`, port.number, word)
	}
	return i, nil
}

func (p *prompt) createRule(port *promptPort, args []string) error {
	rule, err := flow.Parse(strings.Join(args, " "))
	if err != nil {
		return err
	}
	id, err := port.AddRule(rule)
	if err != nil {
		return err
	}
	p.printf("Flow rule #%d created\n", port.addRule(id))
	status, err := port.QueryRule(id)
	if polled := p.run != nil && slices.Contains(p.counted, port.number); err != nil || polled || status.Place != flow.Hardware {
		return err
	}
	return forward.DiscardWaiting(p.rt, port.Port)
}

func (p *prompt) validateRule(port *promptPort, args []string) error {
	rule, err := flow.Parse(strings.Join(args, " "))
	if err == nil {
		_, err = port.ValidateRule(rule)
	}
	if err == nil {
		p.printf("Flow rule validated\n")
	}
	return err
}

func (p *prompt) listRules(port *promptPort, _ []string) error {
	type row struct {
		number int
		ethdev.RuleStatus
	}
	var rows []row
	for _, r := range port.rules {
		status, err := port.QueryRule(r.id)
		if err != nil {
			return err
		}
		rows = append(rows, row{r.number, status})
	}
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(a.Rule.Priority, b.Rule.Priority) })
	var text strings.Builder
	for _, r := range rows {
		fmt.Fprintf(&text, "%d\t0\t%d\ti--\t%s (in %v)\n", r.number, r.Rule.Priority, outline(r.Rule), r.Place)
	}
	if len(rows) > 0 {
		p.printf("ID\tGroup\tPrio\tAttr\tRule\n%s", &text)
	}
	return nil
}

// outline names a rule's headers and actions, as in "ETH IPV4 => COUNT DROP".
func outline(rule flow.Rule) string {
	_, text, _ := strings.Cut(rule.String(), "pattern ")
	var names []string
	for part := range strings.SplitSeq(strings.Replace(text, "end actions", "=> /", 1), " / ") {
		if name, _, _ := strings.Cut(part, " "); name != "end" {
			names = append(names, strings.ToUpper(name))
		}
	}
	return strings.Join(names, " ")
}

func (p *prompt) queryRule(port *promptPort, args []string) error {
	i, err := port.findRule(args[0])
	if err != nil {
		return err
	}
	status, err := port.QueryRule(port.rules[i].id)
	if err != nil {
		return err
	}
	if !status.Rule.Count {
		return fmt.Errorf(`flow rule #%d counts nothing: create it with the action "count"`, port.rules[i].number)
	}
	p.printf("COUNT:\n hits_set: 1\n bytes_set: 1\n hits: %d\n bytes: %d\n", status.Packets, status.Bytes)
	return nil
}

func (p *prompt) destroyRules(port *promptPort, args []string) error {
	for _, word := range args {
		if strings.EqualFold(word, "rule") {
			continue
		}
		i, err := port.findRule(word)
		if err == nil {
			err = port.RemoveRule(port.rules[i].id)
		}
		if err != nil {
			return err
		}
		p.printf("Flow rule #%d destroyed\n", port.rules[i].number)
		port.rules = slices.Delete(port.rules, i, i+1)
	}
	return nil
}

func (*prompt) flushRules(port *promptPort, _ []string) error {
	err := port.RemoveAllRules()
	left := port.RuleIDs()
	port.rules = slices.DeleteFunc(port.rules, func(r numberedRule) bool { return !slices.Contains(left, r.id) })
	return err
}

// isolate restarts a port that is running, as a device learns of this when it opens.
func (p *prompt) isolate(port *promptPort, args []string) error {
	was := port.isolated
	if port.isolated = args[0] == "true" || args[0] == "1"; port.isolated != was && !port.Stopped() {
		port.endTrace()
		if err := cmp.Or(port.Stop(), p.restart(port)); err != nil {
			if port.Stopped() {
				port.isolated = was
				err = fmt.Errorf(`%w; the port is stopped until "port start %d"`, err, port.number)
			}
			return err
		}
	}
	p.printf("Ingress traffic on port %d is %s to the defined flow rules\n",
		port.number, map[bool]string{true: "now restricted", false: "not restricted anymore"}[port.isolated])
	return nil
}
