// Mocktest joins two ports and keeps one UDP port's traffic from crossing. Its
// test shows how to try such a program on mocked VFIO, without root or hardware.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
	_ "github.com/gopmd/gopmd/sim/all" // for --sim
)

const synopsis = "mocktest [EAL options that name two ports] -- [--udp-port PORT]"

func main() {
	if err := eal.Main(os.Args[1:], run); err != nil {
		fmt.Fprintln(os.Stderr, "mocktest:", err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	flags := pflag.NewFlagSet("mocktest", pflag.ContinueOnError)
	block := flags.Uint16("udp-port", 69, "drop IPv4 UDP packets for this `PORT`")
	flags.Usage = func() {
		fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage())
		os.Exit(0)
	}
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("%w: %s", eal.ErrUsage, synopsis)
	}
	f, err := openFilter(rt, *block)
	if err != nil {
		return err
	}
	fmt.Printf("joining %s and %s\n", f.ports[0].Name(), f.ports[1].Name())
	err = f.run(ctx, rt)
	fmt.Printf("forwarded %d, blocked %d\n", f.ports[0].Stats().TxPackets+f.ports[1].Stats().TxPackets, f.blocked)
	return err
}
