package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/gen"
	"github.com/gopmd/gopmd/ip/host"
)

type genOptions struct {
	config     gen.Config
	search     gen.SearchConfig // which has the sizes of a plain run too
	ports      ethdev.Config
	vlan       uint16 // of the ports that have none of their own
	pcap, plot string
	rfc2544    bool
	json       bool
	observers  observers
}

func genCommand() *cobra.Command {
	o := new(genOptions)
	cmd := withEAL(&cobra.Command{
		Use:   "gen",
		Short: "Send test traffic through a device, and measure loss, latency and throughput",
		Long: `Send test traffic through a device, and measure loss, latency and throughput.

The first port sends to the second. A lone port expects its frames back, as from
an echo server. Without a rate, a count or a duration, it sends 1,000 frames a
second for ten seconds.`,
		Example: `  gopmd gen --vdev net_af_packet0,iface=left --vdev net_af_packet1,iface=right -- \
      --address 0,10.0.0.2/24 --gateway 0,10.0.0.1 \
      --address 1,192.0.2.2/24 --gateway 1,192.0.2.1 --count 2000
  gopmd gen -a 03:00.0 -a 03:00.1 -- --rfc2544 --plot throughput.svg
  gopmd gen --vdev net_pcap0,tx_pcap=out.pcap -- --size imix --count 100 --wait 1ms`,
	}, o.run)
	o.addFlags(cmd.Flags())
	return cmd
}

func (o *genOptions) run(cmd *cobra.Command, config eal.Config) error {
	switch changed := cmd.Flags().Changed; {
	case !o.rfc2544 && (changed("plot") || changed("loss") || len(o.search.Sizes) > 1):
		return eal.UsageError(errors.New("--plot, --loss and a list of sizes belong to a search: add --rfc2544"))
	case len(o.search.Sizes) == 1:
		o.config.Size = o.search.Sizes[0]
	}
	out, err := resultsOutput(cmd, config.Devices)
	if err != nil {
		return err
	}
	if o.config.ProgressPeriod > 0 || !cmd.Flags().Changed("stats-period") && !o.rfc2544 && isatty.IsTerminal(os.Stderr.Fd()) {
		o.config.Progress = progressWriter(cmd.ErrOrStderr())
	}
	config.Devices = withSilentNulls(config.Devices)
	signal.Ignore(syscall.SIGPIPE) // a reader that leaves must not end the process with its ports open
	rt, err := eal.Init(config)
	if err != nil {
		return eal.UsageError(err)
	}
	return errors.Join(o.runOn(cmd.Context(), rt, out, cmd.ErrOrStderr()), rt.Close())
}

func (o *genOptions) runOn(ctx context.Context, rt *eal.Runtime, out, messages io.Writer) error {
	o.ports.ExtraBuffers = 2 * host.ExtraBuffers
	ports, err := ethdev.OpenAll(rt, o.ports)
	if err != nil {
		return err
	}
	for i := range min(len(ports), 2) {
		o.port(i).VLAN = cmp.Or(o.port(i).VLAN, o.vlan)
	}
	if o.pcap != "" {
		if o.config.Replay, err = readPcap(ctx, rt, o.pcap); err != nil {
			return err
		}
	}
	if err := o.observers.start(rt); err != nil {
		return err
	}
	if o.rfc2544 {
		return o.runSearch(ctx, rt, ports, out, messages)
	}
	result, err := gen.Run(ctx, rt, ports, o.config)
	switch {
	case result.Directions == nil:
		return err
	case o.json:
		writeGenCaveats(messages, result)
		return errors.Join(err, writeJSON(out, result))
	}
	return errors.Join(err, writeGenResult(out, result))
}

func (o *genOptions) runSearch(ctx context.Context, rt *eal.Runtime, ports []*ethdev.Port, out, messages io.Writer) error {
	if err := checkWritable(o.plot); err != nil { // now, rather than after a long search
		return err
	}
	o.search.Trial = func(t gen.Trial) { writeTrial(messages, t) }
	found, err := gen.Search(ctx, rt, ports, o.config, o.search)
	if len(found) == 0 {
		return err
	}
	if o.plot != "" {
		var svg strings.Builder
		err = errors.Join(err, gen.WriteSVG(&svg, found), os.WriteFile(o.plot, []byte(svg.String()), 0o666))
	}
	if !o.json {
		return errors.Join(err, writeThroughputs(out, found))
	}
	writeSearchCaveats(messages, found)
	return errors.Join(err, writeJSON(out, newSearchReport(found)))
}

// checkWritable leaves a file as it finds it.
func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	_, missing := os.Lstat(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return fmt.Errorf("--plot: %w", err)
	}
	if missing != nil {
		defer os.Remove(path)
	}
	return file.Close()
}

func readPcap(ctx context.Context, rt *eal.Runtime, path string) ([]gen.Recorded, error) {
	if strings.Contains(path, ",") {
		return nil, eal.UsageError(errors.New("the capture file's name has a comma: rename it, or use --pcap - and standard input"))
	}
	port, err := ethdev.Open(rt, "net_pcap_replay,rx_pcap="+path, ethdev.Config{})
	if err != nil {
		return nil, err
	}
	recording, err := gen.ReadRecording(ctx, port)
	return recording, errors.Join(err, port.Close())
}

// withSilentNulls keeps null ports from making up frames, none of which could be a test frame.
func withSilentNulls(devices []string) (silent []string) {
	for _, device := range devices {
		args, err := eal.ParseDeviceArgs(device)
		if err == nil && strings.HasPrefix(args.Name(), "net_null") && len(args.Strings("no-rx"))+len(args.Strings("copy")) == 0 {
			device += ",no-rx=1"
		}
		silent = append(silent, device)
	}
	return silent
}

func progressWriter(w io.Writer) func(gen.Progress) {
	var before gen.Progress
	return func(now gen.Progress) {
		if now.Elapsed < before.Elapsed || now.Sent < before.Sent || now.Received < before.Received { // a new trial
			before = gen.Progress{}
		}
		seconds := (now.Elapsed - before.Elapsed).Seconds()
		fmt.Fprintf(w, "%6.1fs  sent %d (%s)  received %d (%s)\n", now.Elapsed.Seconds(),
			now.Sent, perSecond(now.Sent-before.Sent, seconds, "pps"), now.Received, perSecond(now.Received-before.Received, seconds, "pps"))
		before = now
	}
}
