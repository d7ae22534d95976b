package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/pod"
	"github.com/gopmd/gopmd/internal/tool/forward"
	"github.com/gopmd/gopmd/packet"
)

type fwdOptions struct {
	ports       forward.PortConfig
	engine      forward.Config
	choice      portChoice
	rules       []forward.PortRule
	observers   observers
	commands    promptOptions
	statsPeriod time.Duration
	json        bool
}

func fwdCommand() *cobra.Command {
	o := &fwdOptions{
		ports: forward.PortConfig{BufferSize: forward.DefaultBufferSize},
		engine: forward.Config{Mode: forward.IO, Topology: forward.Paired, Idle: forward.Poll,
			Peers: map[int]packet.MAC{}, Traffic: forward.Traffic{Flows: forward.DefaultFlows}},
	}
	cmd := withEAL(&cobra.Command{
		Use:   "fwd",
		Short: "Forward or generate packets, as DPDK's testpmd does",
		Long: `Forward or generate packets, as DPDK's testpmd does.

Ports pair off, and a lone port sends back out of itself. The run ends at the
duration, on a signal, when every input file is exhausted, or when every stream
has failed. With -i, a prompt takes testpmd's everyday commands instead.`,
		Example: `  gopmd fwd --vdev net_null0 -- --forward-mode=macswap --duration=5
  gopmd fwd --vdev net_null0 -- -i
  gopmd fwd --vdev net_pcap0,rx_pcap=in.pcap,tx_pcap=out.pcap
  gopmd fwd -l 1 --vdev net_memif0,role=server -- --forward-mode=flowgen --json`,
	}, o.run)
	o.addRunFlags(cmd.Flags())
	o.commands.addFlags(cmd.Flags())
	o.observers.addFlags(cmd.Flags())
	o.addPortFlags(cmd.Flags())
	o.addRuleFlags(cmd.Flags())
	o.addTrafficFlags(cmd.Flags())
	addTestpmdFlags(cmd.Flags())
	return cmd
}

func (o *fwdOptions) run(cmd *cobra.Command, config eal.Config) error {
	devices := len(config.Devices) + len(config.Sim)
	if devices == 0 {
		return eal.UsageError(errors.New("no port is named: add one, as in --vdev net_null0"))
	}
	if err := o.plan().Check(devices); err != nil {
		return eal.UsageError(err)
	}
	out, err := resultsOutput(cmd, config.Devices)
	if err != nil {
		return err
	}
	prompt, err := o.newPrompt(cmd, &config, out)
	if err != nil {
		return eal.UsageError(err)
	}
	if !cmd.Flags().Changed("stats-period") && !o.commands.interactive && isatty.IsTerminal(os.Stderr.Fd()) {
		o.statsPeriod = time.Second
	}
	if len(config.Sim) == 0 {
		config.Devices = withoutClearing(config.Devices)
	}
	return withPorts(config, o.ports, o.engine, func(rt *eal.Runtime, ports []*ethdev.Port) error {
		if o.engine.Workers > rt.Workers() {
			log := rt.Logger("fwd")
			log.Warn().Msgf("--nb-cores is %d, but there are only %d CPUs to use; %s", o.engine.Workers, rt.Workers(),
				pod.Or("raise resources.limits.cpu, or give --spare-cpus 0", "list more with -l"))
		}
		if !cmd.Flags().Changed("idle") {
			o.engine.Idle = defaultIdle(o.engine, rt.Workers(), rt.CPUQuota())
		}
		numbers, err := o.choice.among(len(ports))
		if err != nil {
			return eal.UsageError(err)
		}
		if err := forward.AddRules(rt, ports, o.rules); err != nil {
			return err
		}
		if prompt != nil {
			if err := o.observers.start(rt); err != nil {
				return err
			}
			return prompt.serve(cmd.Context(), rt, ports)
		}
		ports, o.engine = o.engine.Select(ports, numbers)
		o.engine.Burst, o.engine.Depth = cmp.Or(o.engine.Burst, defaultBurst(o.engine, ports)), o.ports.Depth
		engine, err := forward.New(rt, ports, o.engine)
		if err != nil {
			return eal.UsageError(err)
		}
		if err := o.observers.start(rt); err != nil {
			return err
		}
		report, err := runWatched(cmd.Context(), engine, o.statsPeriod, func(before, now forward.Report) {
			writeRates(cmd.ErrOrStderr(), before, now)
		})
		err = errors.Join(err, engine.ReportRules(&report))
		return errors.Join(err, o.writeReport(out, cmd.ErrOrStderr(), report))
	})
}

// defaultIdle keeps empty polls from using up a CPU quota that packets will need.
func defaultIdle(c forward.Config, workers int, quota float64) forward.Idle {
	if float64(min(workers, cmp.Or(c.Workers, workers))) > quota && !c.Latency {
		return forward.Sleep
	}
	return forward.Poll
}

func (o *fwdOptions) writeReport(out, messages io.Writer, report forward.Report) error {
	if o.json {
		writeCaveats(messages, report)
		return writeJSON(out, report)
	}
	return writeSummary(out, report)
}

// xdpBurst gives Linux longer runs of frames to send, which speeds TCP through
// veths. The buffers come from the ports' rings, so the pool need not grow.
const xdpBurst = 128

func defaultBurst[Port interface{ Driver() string }](c forward.Config, ports []Port) int {
	generates := c.TxFirst || c.Mode == forward.TxOnly || c.Mode == forward.FlowGen
	if generates || slices.ContainsFunc(ports, func(p Port) bool { return p.Driver() != "net_af_xdp" }) {
		return forward.DefaultBurst
	}
	return xdpBurst
}

func (o *fwdOptions) addRunFlags(f *pflag.FlagSet) {
	c := &o.engine
	wordFlag(f, &c.Mode, "forward-mode", "`MODE`: io, mac, macswap, csum, rxonly, txonly, flowgen or icmpecho")
	wordFlag(f, &c.Topology, "port-topology", "`KIND`: paired, chained or loop")
	intFlag(f, &c.Burst, "burst", 0, forward.MaxBurst, fmt.Sprintf("move up to `N` packets at a time (default %d, or %d between AF_XDP ports)", forward.DefaultBurst, xdpBurst))
	intFlag(f, &c.Workers, "nb-cores", 1, math.MaxUint16, "forward on at most `N` workers (default all)")
	wordFlag(f, &c.Idle, "idle", "`POLICY` while no packets come: poll or sleep")
	f.BoolVar(&c.FixChecksums, "fix-checksums", false, "recompute TCP and UDP checksums, to replay a capture taken on a sending host")
	timeFlag(f, &c.Duration, "duration", "end after this `TIME`: seconds, or as in 500ms")
	timeFlag(f, &o.statsPeriod, "stats-period", "print rates on standard error every `TIME`; 0 for never (default 1 on a terminal)")
	f.BoolVar(&o.json, "json", false, "print the final counters as one JSON object")
}

const (
	minMTU       = 68
	headerAndFCS = packet.EthernetLen + 4
)

func (o *fwdOptions) addPortFlags(f *pflag.FlagSet) {
	const maxDescriptors = 1 << 15
	p := &o.ports
	intFlag(f, &p.RxQueues, "rxq", 0, forward.MaxQueues, "`N` receive queues on each port (default 1)")
	intFlag(f, &p.TxQueues, "txq", 0, forward.MaxQueues, "`N` transmit queues on each port (default 1)")
	deepen := func(text string) error {
		n, err := parseInt(text, 0, maxDescriptors)
		if n > 0 {
			p.Depth = max(p.Depth, 1<<bits.Len(uint(n-1)))
		}
		return err
	}
	f.Func("rxd", "`N` descriptors in each ring, rounded up to a power of two (default the driver's)", deepen)
	f.Func("txd", "as --rxd; the larger `N` serves both directions", deepen)
	f.Func("max-pkt-len", "set the MTU for frames of `BYTES`, with header and FCS (default the port's own)", func(text string) error {
		n, err := parseInt(text, minMTU+headerAndFCS, math.MaxUint16+headerAndFCS)
		p.MTU = n - headerAndFCS
		return err
	})
	intFlag(f, &p.Buffers, "total-num-mbufs", 1, 1<<26, "`N` buffers in the pool (default enough for the ports)")
	f.Func("mbuf-size", fmt.Sprintf("`BYTES` in a buffer, with 128 of headroom (default %d)", p.BufferSize), func(text string) error {
		sizes, err := parseInts(text, forward.MinBufferSize, math.MaxUint16)
		if err == nil {
			p.BufferSize = sizes[0] // testpmd's others serve only to split packets
		}
		return err
	})
	o.choice.addFlags(f)
	const addresses = packet.HashIPv4 | packet.HashIPv6
	actionFlag(f, "rss-ip", "spread packets by their IP addresses alone", func() { p.RSS.Fields |= addresses })
	actionFlag(f, "rss-udp", "as --rss-ip, and by UDP ports", func() { p.RSS.Fields |= addresses | packet.HashUDPv4 | packet.HashUDPv6 })
	actionFlag(f, "disable-rss", "have RSS put every packet in queue 0", func() { p.RSS.Table = []uint16{0} })
}

func (o *fwdOptions) addTrafficFlags(f *pflag.FlagSet) {
	t := &o.engine.Traffic
	f.BoolVar(&o.engine.TxFirst, "tx-first", false, "send one burst on each stream as soon as its link is up")
	f.Func("txpkts", "generate frames with segments of these lengths: `N[,N...]` (default 64)", func(text string) (err error) {
		t.Segments, err = parseInts(text, 1, math.MaxUint16)
		return err
	})
	f.Func("tx-ip", "IPv4 addresses of generated frames: `SRC,DST`", func(text string) error {
		source, destination, _ := strings.Cut(text, ",")
		t.Source, _ = netip.ParseAddr(strings.TrimSpace(source)) // the zero Addr is not IPv4
		t.Destination, _ = netip.ParseAddr(strings.TrimSpace(destination))
		if !t.Source.Is4() || !t.Destination.Is4() {
			return errors.New("give two IPv4 addresses, as in 198.18.0.1,198.18.0.2")
		}
		return nil
	})
	f.Func("tx-udp", "UDP ports of generated frames: `SRC[,DST]`", func(text string) error {
		first, second, both := strings.Cut(text, ",")
		source, err := parseInt(first, 0, math.MaxUint16)
		destination := source
		if err == nil && both {
			destination, err = parseInt(second, 0, math.MaxUint16)
		}
		t.Ports = &packet.UDPFields{SourcePort: uint16(source), DestinationPort: uint16(destination)}
		return err
	})
	f.Func("eth-peer", "address that a port sends to: `PORT,MAC` (default 02:00:00:00:00:PORT)", func(text string) error {
		number, address, _ := strings.Cut(text, ",")
		port, err := parseInt(number, 0, math.MaxUint16)
		var mac packet.MAC
		if err != nil || mac.UnmarshalText([]byte(withLeadingZeros(address))) != nil {
			return errors.New("give a port's number and an address, as in 0,02:00:00:00:00:01")
		}
		o.engine.Peers[port] = mac
		return nil
	})
	intFlag(f, &t.Flows, "flowgen-flows", 1, forward.MaxFlows, "cycle through `N` destinations in flowgen")
	f.BoolVar(&t.MultiFlow, "txonly-multi-flow", false, "vary the UDP source port in txonly")
	rateFlag(f, &o.engine.Rate, "rate", "generate `PPS` packets a second on each port, as in 1000, 10k or 1.5M (default all that it takes)")
	f.BoolVar(&o.engine.Latency, "latency", false, "time the round trips of flowgen's frames, and report percentiles and a histogram")
	timeFlag(f, &o.engine.LatencyWarmup, "latency-warmup", "leave the frames of a port's first `TIME` out of --latency")
}

// addTestpmdFlags accepts, unlisted, the testpmd options that ask for what is
// always so, or that tune what has no effect on the packets.
func addTestpmdFlags(f *pflag.FlagSet) {
	hidden := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, name := range []string{"numa", "no-numa", "mlockall", "no-mlockall", "no-flush-rx", "enable-scatter", "enable-drop-en",
		"enable-rx-cksum", "disable-link-check", "no-lsc-interrupt", "no-rmv-interrupt"} {
		hidden.Bool(name, false, "")
	}
	for _, name := range []string{"mbcache", "socket-num", "rxfreet", "txfreet", "txrst", "rxpt", "rxht", "rxwt", "txpt", "txht", "txwt"} {
		intFlag(hidden, new(int), name, 0, math.MaxInt32, "")
	}
	hidden.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	f.AddFlagSet(hidden)
	// DPDK's guides shorten these, as getopt allows.
	whole := map[string]string{"i": "interactive", "a": "auto-start", "nb-core": "nb-cores"}
	f.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(whole[name], name))
	})
}
