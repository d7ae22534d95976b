package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/usage"
)

// resultsOutput returns where fwd's report goes: to standard output, unless a
// port writes packets there. It fails if messages would end up among packets.
func resultsOutput(cmd *cobra.Command, devices []string) (io.Writer, error) {
	out := cmd.OutOrStdout()
	for _, device := range devices {
		args, err := eal.ParseDeviceArgs(device)
		if err != nil {
			return nil, usage.Mark(err)
		}
		for _, path := range args.Strings("tx_pcap") {
			file, err := os.Stat(path)
			if path == "-" {
				file, err = os.Stdout.Stat()
			}
			if err != nil || path == os.DevNull {
				continue
			}
			if isOpenAs(file, os.Stderr) && file.Mode()&os.ModeCharDevice == 0 {
				return nil, usage.Mark(fmt.Errorf("%s would write its packets among the messages on standard error: redirect those elsewhere, as with 2>fwd.log", args.Name()))
			}
			if isOpenAs(file, os.Stdout) {
				out = textOutput{os.Stderr}
			}
		}
	}
	return &impatientOutput{w: out}, nil
}

func isOpenAs(file os.FileInfo, stream *os.File) bool {
	open, err := stream.Stat()
	return err == nil && os.SameFile(file, open)
}
