// Package cli is the gopmd command. It knows the drivers and models that the
// program links, so a driver in another module gets the whole tool from this:
//
//	import (
//		_ "example.com/mynic"
//		"github.com/gopmd/gopmd/cmd/gopmd/cli"
//		_ "github.com/gopmd/gopmd/pmd/all"
//	)
//
//	func main() { cli.Main() }
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/sys/interrupt"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

func rootCommand() *cobra.Command {
	var version, asJSON bool
	root := &cobra.Command{
		Use:               "gopmd",
		Short:             "Forward, generate and count packets on poll-mode ports",
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if version {
				return writeVersion(cmd.OutOrStdout(), asJSON)
			}
			cmd.PrintErrln(cmd.UsageString())
			return errors.New("name a command")
		},
	}
	root.AddCommand(demoCommand(), fwdCommand(), genCommand(), infoCommand(), topCommand(), queryCommand(), captureCommand(), selftestCommand())
	root.AddCommand(devicesCommand(host.Linux{}, interfaceInUse), doctorCommand(host.Linux{}), hugepagesCommand(host.Linux{}))
	root.AddCommand(versionCommand(), completionCommand())
	root.Flags().BoolVar(&version, "version", false, "print the version")
	root.Flags().BoolVar(&asJSON, "json", false, "with --version, print one JSON object")
	addCompletions(root)
	return root
}

// Main runs the command that [os.Args] names, and ends the process.
func Main() {
	messages := newMessageOutput(os.Stderr)
	root := rootCommand()
	root.SetOut(textOutput{os.Stdout})
	root.SetErr(textOutput{messages})
	cmd, err := root.ExecuteContextC(untilSignal(messages))
	status := 0
	if err != nil {
		status = exitFailure
		root.PrintErrf("%s: %s\n", cmd.CommandPath(), withoutSecrets(err.Error(), os.Args[1:]))
		if cmd == root || errors.Is(err, eal.ErrUsage) {
			status = exitUsage
			root.PrintErrf("Run '%s --help' for usage.\n", cmd.CommandPath())
		}
	}
	messages.flush()
	os.Exit(status)
}

// untilSignal returns a context that SIGINT, SIGTERM or SIGHUP ends. A second
// signal ends the process.
func untilSignal(messages io.Writer) context.Context {
	var also []os.Signal
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup(1)
		also = append(also, syscall.SIGHUP)
	}
	ctx, _ := interrupt.Context(func(syscall.Signal) {
		fmt.Fprintln(messages, "gopmd: ended by a second signal")
		os.Exit(exitFailure)
	}, also...)
	return ctx
}
