package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/monitor/capwire"
)

type captureOptions struct {
	target
	file      string
	direction string
	snapLen   int
	count     int
	duration  time.Duration
}

func captureCommand() *cobra.Command {
	o := &captureOptions{direction: "inout"}
	cmd := &cobra.Command{
		Use:   "capture [options] [PORT]",
		Short: "Record a running program's packets as pcapng",
		Long: `Record a running program's packets as pcapng.

PORT is a name or a number, and may be left out if there is only one. A reader
that is too slow loses captured packets, which are counted, never forwarded ones.`,
		Example: `  gopmd capture net_memif0 -w out.pcapng -c 1000
  gopmd capture --file-prefix router -Q in 0 | tshark -i -`,
		DisableFlagsInUseLine: true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 {
				return eal.UsageError(fmt.Errorf("unexpected argument %.80q: give one port, and leave filtering to tshark -Y", args[1]))
			}
			return nil
		},
		RunE: o.run,
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return eal.UsageError(err) })
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.SortFlags, cmd.Flags().SortFlags = false, false
	o.addFlags(f)
	f.StringVarP(&o.file, "write", "w", "-", "write to `FILE`, or - for standard output")
	wordFlag(f, &o.direction, "direction", "`WHICH` packets: in, out or inout")
	intFlag(f, &o.snapLen, "snaplen", 0, capwire.MaxSnapLen, "keep the first `BYTES` of each packet (default all)")
	intFlag(f, &o.count, "count", 0, math.MaxInt, "end after `N` packets")
	timeFlag(f, &o.duration, "duration", "end after this `TIME`: seconds, or as in 500ms")
	for name, letter := range map[string]string{"direction": "Q", "snaplen": "s", "count": "c"} { // tcpdump's
		f.Lookup(name).Shorthand = letter
	}
	cmd.Flags().AddFlagSet(f)
	return cmd
}

func (o *captureOptions) request(args []string) (capwire.Request, error) {
	request := capwire.Request{SnapLen: cmp.Or(o.snapLen, capwire.MaxSnapLen), Count: uint64(o.count)}
	if len(args) > 0 {
		request.Port = args[0]
	}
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

func (o *captureOptions) run(cmd *cobra.Command, args []string) error {
	request, err := o.request(args)
	if err != nil {
		return err
	}
	if o.file == "" {
		return eal.UsageError(errors.New("-w is empty: give a file, or - for standard output"))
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

	fmt.Fprintf(cmd.ErrOrStderr(), "capturing on %q\n", client.Port)
	w := &pcapngWriter{path: o.file, out: out}
	err = w.copy(client, request.SnapLen, start)
	fmt.Fprintf(cmd.ErrOrStderr(), "%d captured, %d dropped\n", w.captured, w.dropped)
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
