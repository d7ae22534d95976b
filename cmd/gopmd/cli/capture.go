package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/monitor/capwire"
	"github.com/gopmd/gopmd/internal/tool/tcpdump"
)

type captureOptions struct {
	target
	ports            []string
	filter           string
	drops, onlyDrops bool
	file             string
	direction        string
	snapLen          int
	count            int
	duration         time.Duration
}

func captureCommand() *cobra.Command {
	o := &captureOptions{direction: "inout"}
	cmd := &cobra.Command{
		Use:   "capture [options] [PORT...] [FILTER]",
		Short: "Record a running program's packets as pcapng",
		Long: `Record a running program's packets as pcapng.

PORT is a name, a number or "any", and may be left out if there is only one.
FILTER is written as for tcpdump. A reader that is too slow loses captured
packets, which are counted, never forwarded ones.`,
		Example: `  gopmd capture net_memif0 -w out.pcapng -c 1000
  gopmd capture -i 0 -i 1 -w dns.pcapng 'udp port 53 and not host 10.0.0.1'
  gopmd capture --file-prefix router --drops-only any | tshark -i - -T fields -e frame.comment -e ip.src`,
		DisableFlagsInUseLine: true,
		RunE:                  o.run,
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return eal.UsageError(err) })
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.SortFlags, cmd.Flags().SortFlags = false, false
	o.addFlags(f)
	f.StringArrayVarP(&o.ports, "interface", "i", nil, "record this `PORT`, or every port if it is \"any\"; may be repeated")
	f.FuncP("filter", "f", "record only the packets that match this tcpdump `FILTER`", func(text string) error {
		if o.filter != "" {
			return errors.New(`give one filter, and join its parts with "and" or "or"`)
		}
		o.filter = text
		return nil
	})
	f.BoolVar(&o.drops, "drops", false, "also record dropped packets, with the reason as a comment")
	f.BoolVar(&o.onlyDrops, "drops-only", false, "record dropped packets and no others")
	f.StringVarP(&o.file, "write", "w", "-", "write to `FILE`, or - for standard output")
	wordFlag(f, &o.direction, "direction", "`WHICH` packets: in, out or inout")
	intFlag(f, &o.snapLen, "snaplen", 0, capwire.MaxSnapLen, "keep the first `BYTES` of each packet (default all)")
	intFlag(f, &o.count, "count", 0, math.MaxInt, "end after `N` packets")
	timeFlag(f, &o.duration, "duration", "end after this `TIME`: seconds, or as in 500ms")
	for name, letter := range map[string]string{"direction": "Q", "snaplen": "s", "count": "c"} { // tcpdump's
		f.Lookup(name).Shorthand = letter
	}
	// These options of tcpdump's ask for what is always so.
	for name, letter := range map[string]string{"numeric": "n", "packet-buffered": "U", "no-promiscuous-mode": "p"} {
		f.BoolP(name, letter, false, "")
		f.Lookup(name).Hidden = true
	}
	cmd.Flags().AddFlagSet(f)
	return cmd
}

func (o *captureOptions) request() (capwire.Request, error) {
	request := capwire.Request{SnapLen: cmp.Or(o.snapLen, capwire.MaxSnapLen), Count: uint64(o.count), Drops: o.drops, OnlyDrops: o.onlyDrops}
	switch o.direction {
	case "in", "rx":
		request.Rx = true
	case "out", "tx":
		request.Tx = true
	case "inout", "both":
		request.Rx, request.Tx = true, true
	default:
		return request, eal.UsageError(fmt.Errorf("there is no direction %.80q: give in, out or inout", o.direction))
	}
	return request, nil
}

// choose gives the request its ports and filter. Without -i or -f to tell which the
// arguments are, those that name ports of the program come first.
func (o *captureOptions) choose(ctx context.Context, request *capwire.Request, args []string) (err error) {
	var notPort error
	switch {
	case len(args) == 0:
	case o.filter != "" && o.ports != nil:
		return eal.UsageError(fmt.Errorf("unexpected argument %.80q: put the whole filter after -f in quotes", args[0]))
	case o.filter != "":
		o.ports = args
	case o.ports != nil:
		o.filter = strings.Join(args, " ")
	default:
		client, err := o.dial(ctx, capwire.Request{List: true})
		if err != nil {
			return err
		}
		client.Close()
		for ; len(args) > 0; args = args[1:] {
			if _, notPort = capwire.Select(client.Ports, args[0]); notPort != nil && strings.TrimSpace(args[0]) != "" {
				break
			}
			o.ports = append(o.ports, args[0])
		}
		o.filter = strings.Join(args, " ")
	}
	request.Ports = o.ports
	request.Filter, err = tcpdump.Compile(o.filter)
	if err == nil {
		return nil
	}
	if notPort != nil && len(strings.Fields(args[0])) == 1 {
		if _, rest := tcpdump.Compile(strings.Join(args[1:], " ")); rest == nil { // so only that word is wrong
			return fmt.Errorf("%w. Nor is that a filter: %w", notPort, err)
		}
	}
	return eal.UsageError(fmt.Errorf("the filter %.80q: %w", o.filter, err))
}

func (o *captureOptions) run(cmd *cobra.Command, args []string) error {
	request, err := o.request()
	if err != nil {
		return err
	}
	if o.file == "" {
		return eal.UsageError(errors.New("-w is empty: give a file, or - for standard output"))
	}
	if err := o.choose(cmd.Context(), &request, args); err != nil {
		return err
	}
	out, err := openCapture(cmd.Context(), o.file, cmd.ErrOrStderr())
	if out == nil {
		return err
	}
	start := time.Now()
	client, err := o.dial(cmd.Context(), request)
	if err != nil {
		if out.Created {
			err = errors.Join(err, os.Remove(o.file))
		}
		return errors.Join(err, out.Close())
	}
	defer client.Close()
	if err := out.Begin(); err != nil {
		return errors.Join(fmt.Errorf("-w %q: %w", o.file, err), out.Close())
	}
	defer context.AfterFunc(cmd.Context(), client.Stop)()
	if o.duration > 0 {
		defer time.AfterFunc(o.duration, client.Stop).Stop()
	}
	defer onHangUp(out, client.Stop)()

	names := slices.Clone(client.Sources)
	for i, name := range names {
		names[i] = strconv.Quote(name)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "capturing on %s\n", strings.Join(names, ", "))
	w := &pcapngWriter{path: o.file, out: out, filter: strings.TrimSpace(o.filter), news: cmd.ErrOrStderr()}
	err = w.copy(client, request.SnapLen, start)
	total, whose := w.total(), ""
	if o.drops || o.onlyDrops {
		whose = " by the capture"
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%d captured, %d dropped%s\n", total.captured, total.dropped, whose)
	if errors.Is(err, syscall.EPIPE) {
		err = nil // the reader has seen enough
	}
	return errors.Join(err, out.Close())
}

// dial waits for a stopped program little longer than the capture was to last.
func (o *captureOptions) dial(ctx context.Context, request capwire.Request) (*capwire.Client, error) {
	patience := 30 * time.Second
	if o.duration > 0 {
		patience = min(patience, max(o.duration, capwire.StopPatience))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("waited %v; is it stopped?", patience))
	defer cancel()
	return capwire.Dial(ctx, o.prefix, o.instance, request)
}
