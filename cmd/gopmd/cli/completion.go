package cli

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/sim"
)

func completionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print a script that makes a shell complete gopmd's commands and options",
		Example: `  source <(gopmd completion bash)    # needs the bash-completion package
  source <(gopmd completion zsh)     # after compinit
  gopmd completion fish | source`,
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch shell := strings.Join(args, " "); strings.ToLower(shell) {
			case "bash":
				return cmd.Root().GenBashCompletionV2(cmd.OutOrStdout(), true)
			case "zsh":
				return cmd.Root().GenZshCompletion(cmd.OutOrStdout())
			case "fish":
				return writeFishScript(cmd.OutOrStdout(), cmd.Root())
			default:
				return eal.UsageError(fmt.Errorf("name one shell, of bash, zsh and fish, not %.80q", shell))
			}
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return eal.UsageError(err) })
	return cmd
}

// writeFishScript mends cobra's script, which gives a word such as
// --vdev=net_null0 to "string split" as if it were an option.
func writeFishScript(w io.Writer, root *cobra.Command) error {
	var script strings.Builder
	if err := root.GenFishCompletion(&script, true); err != nil {
		return err
	}
	_, err := io.WriteString(w, strings.Replace(script.String(), `string split --max 1 \t`, `string split --max 1 -- \t`, 1))
	return err
}

// addCompletions has cmd and those below it complete the values of their options.
func addCompletions(cmd *cobra.Command) {
	cmd.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	if cmd.DisableFlagParsing {
		cmd.ValidArgsFunction = completeWithEAL
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		// This fails only for an option that has its own completion, which stays.
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, func(_ *cobra.Command, before []string, word string) ([]string, cobra.ShellCompDirective) {
			return completeValue(flag, before, word)
		})
	})
	for _, child := range cmd.Commands() {
		addCompletions(child)
	}
}

// completeWithEAL completes a word for a command that parses its own line.
// Cobra has offered the names of the command's own options, and does no more.
func completeWithEAL(cmd *cobra.Command, before []string, word string) (found []string, _ cobra.ShellCompDirective) {
	options := pflag.NewFlagSet("", pflag.ContinueOnError)
	if !slices.Contains(before, "--") {
		options = listedEALOptions()
	}
	lookup := func(arg string) *pflag.Flag {
		if name, long := strings.CutPrefix(arg, "--"); long {
			if flag := options.Lookup(name); flag != nil {
				return flag
			}
			return cmd.Flags().Lookup(name)
		}
		if len(arg) == 2 && arg[0] == '-' {
			return options.ShorthandLookup(arg[1:])
		}
		return nil
	}
	if name, value, joined := strings.Cut(word, "="); joined && lookup(name) != nil {
		return completeValue(lookup(name), before, value)
	}
	if len(before) > 0 {
		if flag := lookup(before[len(before)-1]); flag != nil && flag.NoOptDefVal == "" {
			return completeValue(flag, before, word)
		}
	}
	if strings.HasPrefix(word, "-") {
		options.Bool("help", false, "help for "+cmd.Name())
		options.VisitAll(func(flag *pflag.Flag) {
			if _, help := pflag.UnquoteUsage(flag); strings.HasPrefix("--"+flag.Name, word) {
				found = append(found, cobra.CompletionWithDesc("--"+flag.Name, help))
			}
		})
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}

// listedEALOptions describes the options that [eal.Usage] lists.
func listedEALOptions() *pflag.FlagSet {
	options := pflag.NewFlagSet("", pflag.ContinueOnError)
	line := regexp.MustCompile(`(?m)^ +(?:-(\w), )?--([\w-]+)\S*(?: (\S+))?  +(.*)$`)
	for _, m := range line.FindAllStringSubmatch(eal.Usage(), -1) {
		if short, name, value, help := m[1], m[2], m[3], m[4]; value == "" {
			options.BoolP(name, short, false, help)
		} else {
			options.StringP(name, short, "", strings.Replace(help, value, "`"+value+"`", 1))
		}
	}
	return options
}

// completeValue returns the values of an option that start with prefix.
func completeValue(flag *pflag.Flag, before []string, prefix string) ([]string, cobra.ShellCompDirective) {
	values, directive := choices(flag), cobra.ShellCompDirectiveNoFileComp
	switch kind, _ := pflag.UnquoteUsage(flag); {
	case kind == "FILE" || kind == "PATH":
		return nil, cobra.ShellCompDirectiveDefault
	case kind == "DIR":
		return nil, cobra.ShellCompDirectiveFilterDirs
	case flag.Name == "vdev":
		for i, driver := range values {
			values[i] = unusedDevice(driver, before)
		}
		fallthrough
	case flag.Name == "sim":
		directive |= cobra.ShellCompDirectiveNoSpace // keys may follow
	}
	return slices.DeleteFunc(values, func(v string) bool { return !strings.HasPrefix(v, prefix) }), directive
}

// choices returns the words that an option takes, if they can be listed. Most
// are read from its help, which then ends as in "`KIND`: a, b or c (default a)".
func choices(flag *pflag.Flag) []string {
	switch flag.Name {
	case "vdev":
		return slices.DeleteFunc(ethdev.Drivers(), func(driver string) bool { return slices.Contains(addressedDrivers, driver) })
	case "sim":
		return sim.Models()
	}
	bare := regexp.MustCompile(` \([^)]*\)`).ReplaceAllString(flag.Usage, "")
	if list := regexp.MustCompile(`: ((?:[a-z]+, )*[a-z]+) or ([a-z]+)$`).FindStringSubmatch(bare); list != nil {
		return append(strings.Split(list[1], ", "), list[2])
	}
	return nil
}

// addressedDrivers take a PCI address, and no name.
var addressedDrivers = []string{"net_e1000_em", "net_e1000_igb", "net_e1000_igb_vf", "net_ena", "net_gve", "net_iavf", "net_ixgbe", "net_ixgbe_vf", "net_mlx5", "net_virtio", "net_vmxnet3"}

// unusedDevice returns the driver's first device name that args do not have.
func unusedDevice(driver string, args []string) string {
	for n := 0; ; n++ {
		name := driver + strconv.Itoa(n)
		if !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(strings.TrimPrefix(arg, "--vdev=")+",", name+",") }) {
			return name
		}
	}
}
