package cli

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
)

// promptCommand is one form of a command. In its syntax, a word in capitals is an
// argument, as is a choice such as on|off, and a last one with "..." takes the rest of the line.
type promptCommand struct {
	syntax, help string
	run          func(p *prompt, args []string) error
}

// promptCommands is a function, because "help" and "load" refer back to it.
var promptCommands func() []promptCommand

func init() { promptCommands = sync.OnceValue(listCommands) }

func listCommands() []promptCommand {
	return []promptCommand{
		{"start", "Start forwarding", (*prompt).start},
		{"start tx_first", "Start, with one generated burst on each stream", func(p *prompt, _ []string) error { return p.start([]string{"1"}) }},
		{"start tx_first N", "Start, with N such bursts", (*prompt).start},
		{"stop", "Stop forwarding, and show the run's statistics", (*prompt).stop},
		{"quit", "Stop, close the ports and leave", func(p *prompt, _ []string) error { p.quit(); return nil }},
		{"help", "List the commands", (*prompt).help},
		{"help WORD", "List those that have the word", (*prompt).help},
		{"sleep TIME", "Wait for so many seconds, or as in 500ms", (*prompt).sleep},
		{"load FILE...", "Run the commands in a file", (*prompt).load},

		{"show port stats PORT", "Show counters, and rates since the last such command", onPorts((*prompt).showStats)},
		{"show port xstats PORT", "Show counters by queue and drop reason, and the device's", onPorts((*prompt).showExtendedStats)},
		{"show port info PORT", "Show a port's address, link, queues and filter", onPorts((*prompt).showInfo)},
		{"show port summary PORT", "Show a line for each port", (*prompt).showSummary},
		{"show config fwd", "Show the mode, and the streams of each CPU", (*prompt).showForwarding},
		{"show config rxtx", "Show the burst and the queues", (*prompt).showQueues},
		{"show fwd stats all", "Show the counters since the last start", (*prompt).showRunStats},
		{"clear port stats|xstats PORT", "Count from zero in \"show port\"", (*prompt).clearStats},
		{"clear fwd stats all", "Count from zero in \"show fwd stats\" and \"stop\"", (*prompt).clearRunStats},

		{"set fwd MODE", "Choose io, mac, macswap, csum, rxonly, txonly, flowgen or icmpecho", setMode(false)},
		{"set fwd MODE retry", "The same, and wait for a full output", setMode(true)},
		{"set burst N", "Move up to N packets at a time", setOption("burst", "Number of packets per burst set to %s")},
		{"set txpkts LENGTHS...", "Generate frames with segments of these lengths", setOption("txpkts", "")},
		{"set eth-peer PORT MAC", "Choose the address that a port sends to", setOption("eth-peer", "")},
		{"set nbcore N", "Forward on at most N workers", setOption("nb-cores", "Number of forwarding cores set to %s")},
		{"set nbport N", "Forward on the first N ports", setOption("nb-ports", "Number of forwarding ports set to %s")},
		{"set portlist LIST...", "Forward on these ports, paired in this order", choosePorts("portlist")},
		{"set portmask MASK", "Forward on the ports in a mask, such as 0x3", choosePorts("portmask")},
		{"set verbose LEVEL", "Print packets: 0 none, 1 received, 2 sent, 3 both", (*prompt).setVerbose},
		{"set promisc PORT on|off", "Receive frames for every address", onPorts((*prompt).setPromiscuous)},
		{"set allmulti PORT on|off", "Receive every multicast frame", onPorts((*prompt).setAllMulticast)},
		{"set link-up port PORT", "Let the link come up", onPorts(setLink(true))},
		{"set link-down port PORT", "Set the link down", onPorts(setLink(false))},

		{"port stop PORT", "Stop a port, to change its queues", whileStopped(onPorts((*prompt).stopPort))},
		{"port start PORT", "Start it again", whileStopped(onPorts((*prompt).startPort))},
		{"port config all rxq|txq|rxd|txd N", "Set the number or depth of the queues", (*prompt).setQueues},
		{"port config all max-pkt-len BYTES", "Set the MTU for frames of this length, with header and FCS", (*prompt).setMaxFrame},
		{"port config mtu PORT N", "Set the MTU", onPorts((*prompt).setMTU)},
		{"mac_addr add|remove|set PORT MAC", "Receive a further address, or set the port's own", (*prompt).changeAddress},
		{"vlan set filter on|off PORT", "Receive only untagged frames and the VLANs of rx_vlan", (*prompt).filterVLANs},
		{"rx_vlan add|rm VLAN PORT", "Change the VLANs that the filter passes", (*prompt).changeVLAN},

		{"flow create PORT RULE...", "Add a flow rule", onPorts((*prompt).createRule)},
		{"flow validate PORT RULE...", "Check a rule without adding it", onPorts((*prompt).validateRule)},
		{"flow list PORT", "List the rules", onPorts((*prompt).listRules)},
		{"flow query PORT ID count", "Show what a rule has counted", onPorts((*prompt).queryRule)},
		{"flow destroy PORT rule ID...", "Remove a rule; repeat \"rule ID\" for more", onPorts((*prompt).destroyRules)},
		{"flow flush PORT", "Remove all rules", onPorts((*prompt).flushRules)},
		{"flow isolate PORT true|false|1|0", "Receive only what the rules match", whileStopped(onPorts((*prompt).isolate))},
	}
}

// match returns how many of the words fit c, the arguments among them, and what
// c has in the next place, which is nothing at its end.
func (c *promptCommand) match(words []string) (fitting int, args, next []string) {
	for part := range strings.FieldsSeq(c.syntax) {
		choices := strings.Split(part, "|")
		switch {
		case fitting == len(words):
			return fitting, nil, choices
		case strings.HasSuffix(part, "..."):
			return len(words), append(args, words[fitting:]...), nil
		case part != strings.ToLower(part):
			args = append(args, words[fitting])
		case !slices.Contains(choices, strings.ToLower(words[fitting])):
			return fitting, nil, choices
		case len(choices) > 1:
			args = append(args, strings.ToLower(words[fitting]))
		}
		fitting++
	}
	return fitting, args, nil
}

// findCommand returns an error that names the first word which fits no command.
func findCommand(words []string) (_ *promptCommand, args []string, _ error) {
	commands, most := promptCommands(), 0
	for i := range commands {
		fitting, args, next := commands[i].match(words)
		if fitting == len(words) && next == nil {
			return &commands[i], args, nil
		}
		most = max(most, fitting)
	}
	before, choices := strings.Join(words[:most], " "), strings.ReplaceAll(strings.Join(nextWords(words[:most]), ", "), "...", "")
	switch {
	case most == 0:
		return nil, nil, fmt.Errorf(`unknown command %.64q: "help" at the prompt lists them`, words[0])
	case most == len(words):
		return nil, nil, fmt.Errorf("%.64q is not a whole command: add %s", before, oneOf(choices))
	case choices == "":
		return nil, nil, fmt.Errorf("unexpected word %.64q after %.64q: remove it, or put a # before a comment", words[most], before)
	}
	return nil, nil, fmt.Errorf("unknown word %.64q after %.64q: write %s", words[most], before, oneOf(choices))
}

func oneOf(choices string) string {
	if strings.Contains(choices, ",") {
		return "one of " + choices
	}
	return choices
}

// nextWords returns what could follow words in a command.
func nextWords(words []string) (all []string) {
	for _, c := range promptCommands() {
		if fitting, _, next := c.match(words); fitting == len(words) {
			all = append(all, next...)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (p *prompt) help(args []string) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, c := range promptCommands() {
		if len(args) == 0 || strings.EqualFold(args[0], "all") || strings.Contains(c.syntax, strings.ToLower(args[0])) {
			fmt.Fprintf(table, "%s\t%s\n", strings.TrimSuffix(c.syntax, "..."), c.help)
		}
	}
	_ = table.Flush() // a Builder takes everything
	if text.Len() == 0 {
		return fmt.Errorf(`no command has the word %.64q: "help" lists them all`, args[0])
	}
	p.printf("%s\nPORT is a port's number, or \"all\".\n", &text)
	return nil
}
