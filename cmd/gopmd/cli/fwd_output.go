package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/monitor/capio"
)

// resultsOutput returns where fwd's report goes: to standard output, unless a
// port writes packets there. It fails if messages would end up among packets.
func resultsOutput(cmd *cobra.Command, devices []string) (*impatientOutput, error) {
	out := cmd.OutOrStdout()
	for _, device := range devices {
		args, err := eal.ParseDeviceArgs(device)
		if err != nil {
			return nil, eal.UsageError(err)
		}
		for _, path := range args.Strings("tx_pcap") {
			file, err := capio.Stat(path, true)
			messages, _ := os.Stderr.Stat() // SameFile takes nil
			if err == nil && os.SameFile(file, messages) && file.Mode()&os.ModeCharDevice == 0 {
				return nil, eal.UsageError(fmt.Errorf("%s would write its packets among the messages on standard error: redirect those elsewhere, as with 2>fwd.log", args.Name()))
			}
			if capio.IsStdout(path) {
				out = textOutput{os.Stderr}
			}
		}
	}
	return &impatientOutput{w: out}, nil
}
