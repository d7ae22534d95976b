package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/forward"
	"github.com/gopmd/gopmd/internal/usage"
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
			err = cmd.Flags().Parse(rest)
		}
		if err == nil && cmd.Flags().NArg() > 0 {
			err = fmt.Errorf("unexpected argument %.80q: options start with -, and a port is given with --vdev or -a", cmd.Flags().Arg(0))
		}
		if err != nil {
			return usage.Mark(err)
		}
		return run(cmd, config)
	}
	return cmd
}

// withPorts calls run with a new runtime and its ports, and closes them afterwards.
func withPorts(config eal.Config, p forward.PortConfig, f forward.Config, run func(*eal.Runtime, []*ethdev.Port) error) error {
	rt, err := eal.Init(config)
	if err != nil {
		return usage.Mark(err) // Init only checks the options
	}
	ports, err := forward.OpenPorts(rt, p, f)
	if err == nil {
		err = run(rt, ports)
	}
	return errors.Join(err, rt.Close())
}

func writeJSON[T any](w io.Writer, value T) error { return json.NewEncoder(w).Encode(value) }
