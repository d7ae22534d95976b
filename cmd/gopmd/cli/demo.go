package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

type demoOptions struct {
	duration time.Duration
	json     bool
}

// The demo's ports.
const (
	generatorPort = iota
	forwarderPort
)

func demoCommand() *cobra.Command {
	o := &demoOptions{duration: 3 * time.Second}
	cmd := withEAL(&cobra.Command{
		Use:   "demo",
		Short: "Bounce packets between a generator and a forwarder; needs no set-up",
		Long: `Bounce packets between a generator and a forwarder that are joined by memif, a
shared-memory link. It needs no root, hugepages or network interface.`,
		Example: "  gopmd demo\n  gopmd demo --duration=10 --json",
	}, o.run)
	timeFlag(cmd.Flags(), &o.duration, "duration", "end after this `TIME`: seconds, or as in 500ms; 0 for never")
	cmd.Flags().BoolVar(&o.json, "json", false, "print only the final counters, as one JSON object")
	return cmd
}

func (o *demoOptions) run(cmd *cobra.Command, config eal.Config) error {
	// PCI devices may come from a pod's environment, unasked; they are left alone.
	notPCI := func(device string) bool { _, err := pci.ParseName(device); return err != nil }
	if len(config.Sim) > 0 || slices.ContainsFunc(config.Devices, notPCI) {
		return eal.UsageError(errors.New("the demo makes its own ports; use gopmd fwd for others"))
	}
	socket := ",socket=gopmd-demo-" + rand.Text() // abstract, so no file is made
	config.Devices = []string{generatorPort: "net_memif0,role=server" + socket, forwarderPort: "net_memif1,role=client" + socket}
	// Closing one port takes the other's link down, which is no cause for a warning here.
	config.LogLevels = slices.Insert(config.LogLevels, 0,
		eal.LogLevel{Pattern: "*", Level: zerolog.WarnLevel}, eal.LogLevel{Pattern: "ethdev", Level: zerolog.ErrorLevel})
	plan := forward.Config{
		PortModes: map[int]forward.Mode{generatorPort: forward.FlowGen, forwarderPort: forward.MACSwap},
		Topology:  forward.Loop, Retry: true, Duration: o.duration,
	}
	return withPorts(config, forward.PortConfig{}, plan, func(rt *eal.Runtime, ports []*ethdev.Port) error {
		if err := waitForLinks(cmd.Context(), ports); err != nil {
			return err
		}
		engine, err := forward.New(rt, ports, plan)
		if err != nil {
			return err
		}
		var report forward.Report
		if o.json {
			err = engine.Run(cmd.Context())
			report = engine.Report()
			err = errors.Join(err, writeJSON(&impatientOutput{w: cmd.OutOrStdout()}, report))
		} else {
			report, err = narrate(cmd, engine, min(rt.Workers(), len(config.Devices)))
		}
		if err == nil && report.Ports[generatorPort].RxPackets == 0 {
			err = errors.New("no packet came back; try a longer --duration, or --log-level=debug for details")
		}
		return err
	})
}

func waitForLinks(ctx context.Context, ports []*ethdev.Port) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	for _, port := range ports {
		if err := port.WaitLink(ctx); err != nil {
			return err
		}
	}
	return nil
}

func narrate(cmd *cobra.Command, engine *forward.Engine, cpus int) (forward.Report, error) {
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	out := &impatientOutput{w: cmd.OutOrStdout()}
	var writeErr error
	say := func(text string) {
		if _, err := io.WriteString(out, text); err != nil {
			writeErr = err
			stop() // the rates are all that the demo is for
		}
	}
	where := "each on its own CPU"
	if cpus == 1 {
		where = "both on one CPU"
	}
	say(fmt.Sprintf("A generator sends %d-byte UDP frames over memif, and a forwarder swaps their\naddresses and sends them back, %s.\n\n",
		forward.DefaultFrameLen, where))
	report, err := runWatched(ctx, engine, 500*time.Millisecond, func(before, now forward.Report) {
		was, is, seconds := before.Ports[generatorPort], now.Ports[generatorPort], now.Seconds-before.Seconds
		say(fmt.Sprintf("%5.1fs  sent %11s   came back %s\n", now.Seconds,
			perSecond(is.TxPackets-was.TxPackets, seconds, "pps"), rates(is.RxPackets-was.RxPackets, is.RxBytes-was.RxBytes, seconds)))
	})
	total := report.Ports[generatorPort]
	say(fmt.Sprintf("\n%d of %d packets came back in %.1f s: %s.\n",
		total.RxPackets, total.TxPackets, report.Seconds, perSecond(total.RxPackets, report.Seconds, "pps")))
	return report, errors.Join(err, writeErr)
}
