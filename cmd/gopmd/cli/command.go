package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

// withEAL makes cmd take EAL options before its own, and call run with them.
func withEAL(cmd *cobra.Command, run func(*cobra.Command, eal.Config) error) *cobra.Command {
	cmd.Use += " [EAL options] [--] [options]"
	cmd.DisableFlagParsing, cmd.DisableFlagsInUseLine = true, true
	cmd.Flags().SortFlags = false
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		_, err := fmt.Fprintf(cmd.OutOrStderr(), "Usage:\n  %s\n\nExamples:\n%s\n\nOptions:\n%s\nEAL options:\n%s",
			cmd.UseLine(), cmd.Example, cmd.Flags().FlagUsages(), eal.Usage())
		return err
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if slices.Contains(args, "--help") || slices.Contains(args, "-h") {
			return cmd.Help()
		}
		config, rest, err := eal.ParseArgs(args)
		if err == nil {
			err = parseOwnOptions(cmd.Flags(), rest, args)
		}
		if err != nil {
			return eal.UsageError(err)
		}
		logTo(&config, cmd.ErrOrStderr())
		return run(cmd, config)
	}
	return cmd
}

func logTo(config *eal.Config, w io.Writer) {
	config.Logger = new(config.Logger.Output(zerolog.ConsoleWriter{Out: lineOutput{w}, NoColor: true, TimeFormat: time.TimeOnly}))
}

// parseOwnOptions parses own, which is the part of args that the EAL left.
func parseOwnOptions(flags *pflag.FlagSet, own, args []string) error {
	err := flags.Parse(own)
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		option := "--" + unknown.GetSpecifiedName()
		if unknown.GetSpecifiedShortnames() != "" {
			option = option[1:]
		}
		if _, left, _ := eal.ParseArgs([]string{option}); len(left) == 0 {
			return fmt.Errorf("%s is an EAL option: put it before the --", option)
		}
		return fmt.Errorf("unknown flag %.80q", option)
	}
	if err != nil || flags.NArg() == 0 {
		return err
	}
	// The word is not shown: a stray space may have cut it from a device's secret.
	at := slices.Index(args, flags.Arg(0))
	if at > 0 && args[at-1] == "-a" {
		return errors.New("-a with an address is an EAL option: put it before the --")
	}
	return fmt.Errorf("unexpected argument, word %d after the command: options start with -, "+
		"and a port is given with --vdev or -a, without spaces", at+1)
}

// withPorts calls run with a new runtime and its ports, and closes them afterwards.
func withPorts(config eal.Config, p forward.PortConfig, f forward.Config, run func(*eal.Runtime, []*ethdev.Port) error) error {
	signal.Ignore(syscall.SIGPIPE) // a reader that leaves must not end the process with its ports open
	rt, err := eal.Init(config)
	if err != nil {
		return eal.UsageError(err) // Init only checks the options
	}
	ports, err := forward.OpenPorts(rt, p, f)
	if err == nil {
		err = run(rt, ports)
	}
	// A port whose output has failed says so again when it closes.
	if closing := rt.Close(); closing != nil && (err == nil || !strings.Contains(err.Error(), closing.Error())) {
		return errors.Join(err, closing)
	}
	return err
}

func writeJSON[T any](w io.Writer, value T) error { return json.NewEncoder(w).Encode(value) }
