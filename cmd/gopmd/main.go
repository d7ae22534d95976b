// Gopmd forwards, generates and counts packets on poll-mode ports.
//
//	gopmd COMMAND [EAL options] [--] [command options]
//
// The exit status is 0, 1 after a failure, or 2 after wrong usage. See
// docs/tool.md, or "gopmd help".
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/usage"
	_ "github.com/gopmd/gopmd/pmd/all"
	_ "github.com/gopmd/gopmd/sim/all"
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
	root.AddCommand(demoCommand(), fwdCommand(), infoCommand(), topCommand(), captureCommand(), selftestCommand())
	root.AddCommand(devicesCommand(host.Linux{}, interfaceInUse), doctorCommand(host.Linux{}), hugepagesCommand(host.Linux{}))
	root.AddCommand(versionCommand(), completionCommand())
	root.Flags().BoolVar(&version, "version", false, "print the version")
	root.Flags().BoolVar(&asJSON, "json", false, "with --version, print one JSON object")
	addCompletions(root)
	return root
}

func main() {
	root := rootCommand()
	cmd, err := root.ExecuteContextC(untilSignal())
	if err == nil {
		return
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", cmd.CommandPath(), err)
	if cmd == root || usage.Is(err) {
		fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}

// untilSignal returns a context that SIGINT or SIGTERM ends. A second signal
// ends the process.
func untilSignal() context.Context {
	// timeout(1) signals its child and then the whole group, which is one request.
	const echo = 50 * time.Millisecond
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-signals
		first := time.Now()
		cancel()
		for range signals {
			if time.Since(first) > echo {
				fmt.Fprintln(os.Stderr, "gopmd: ended by a second signal")
				os.Exit(exitFailure)
			}
		}
	}()
	return ctx
}
