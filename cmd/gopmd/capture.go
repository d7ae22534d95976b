package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/capwire"
	"github.com/gopmd/gopmd/internal/usage"
)

type captureOptions struct {
	target
	file      string
	direction string
	snapLen   int
	count     int
	duration  time.Duration
}

var errTerminal = usage.Mark(errors.New(`pcapng is not for a terminal: give -w FILE, or add "| tshark -i -"`))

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
				return usage.Mark(fmt.Errorf("unexpected argument %.80q: give one port, and leave filtering to tshark -Y", args[1]))
			}
			return nil
		},
		RunE: o.run,
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usage.Mark(err) })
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
		return request, usage.Mark(fmt.Errorf("there is no direction %.80q: give in, out or inout", o.direction))
	}
	return request, nil
}

func (o *captureOptions) run(cmd *cobra.Command, args []string) error {
	request, err := o.request(args)
	if err != nil {
		return err
	}
	var out *os.File // a plain file is left alone until the capture has started
	switch {
	case o.file == "":
		return usage.Mark(errors.New("-w is empty: give a file, or - for standard output"))
	case o.file == "-":
		if out = os.Stdout; isatty.IsTerminal(out.Fd()) {
			return errTerminal
		}
	case isNamedPipe(o.file):
		fmt.Fprintf(cmd.ErrOrStderr(), "waiting for a reader of %q\n", o.file)
		if out, err = awaitReader(cmd.Context(), o.file); out == nil {
			return err
		}
	}
	start := time.Now()
	client, err := capwire.Dial(cmd.Context(), o.prefix, o.instance, request)
	if err != nil {
		return err
	}
	defer client.Close()
	if out == nil {
		if out, err = createPrivate(o.file); err != nil {
			return err
		}
	}
	signal.Ignore(syscall.SIGPIPE)
	defer context.AfterFunc(cmd.Context(), client.Stop)()
	if o.duration > 0 {
		defer time.AfterFunc(o.duration, client.Stop).Stop()
	}
	defer onHangUp(out, client.Stop)()

	fmt.Fprintf(cmd.ErrOrStderr(), "capturing on %q\n", client.Port)
	captured, dropped, err := writePcapng(out, client, request.SnapLen, start)
	fmt.Fprintf(cmd.ErrOrStderr(), "%d captured, %d dropped\n", captured, dropped)
	if errors.Is(err, syscall.EPIPE) {
		err = nil // the reader has seen enough
	}
	return errors.Join(err, out.Close())
}

func isNamedPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == os.ModeNamedPipe
}

// awaitReader opens a named pipe once it has a reader, or returns nil and no
// error if ctx ends first. A blocking open could not be interrupted.
func awaitReader(ctx context.Context, path string) (*os.File, error) {
	for {
		pipe, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		if !errors.Is(err, syscall.ENXIO) {
			return pipe, err
		}
		select {
		case <-ctx.Done():
			return nil, nil
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// createPrivate opens an empty file that only its owner can read, or a device.
func createPrivate(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|syscall.O_NOCTTY, 0o600)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case isatty.IsTerminal(file.Fd()):
		err = errTerminal
	case info.Mode().IsRegular():
		if err = file.Chmod(0o600); err == nil {
			err = file.Truncate(0)
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// onHangUp calls f if the reader of a pipe leaves, which on a quiet port no write would show.
func onHangUp(pipe *os.File, f func()) (stop func()) {
	fds := []unix.PollFd{{Fd: int32(pipe.Fd())}}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for ctx.Err() == nil {
			if n, _ := unix.Poll(fds, 1000); n > 0 { // an error is a signal
				f()
				return
			}
		}
	}()
	return cancel
}

// writePcapng copies a capture to out until it ends. If the program fails, the
// file is still completed.
func writePcapng(out io.Writer, client *capwire.Client, snapLen int, start time.Time) (captured, dropped uint64, err error) {
	w, err := pcapgo.NewNgWriterInterface(bufio.NewWriterSize(out, 64<<10),
		pcapgo.NgInterface{Name: client.Port, LinkType: layers.LinkTypeEthernet, SnapLength: uint32(snapLen)},
		pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "gopmd capture", OS: runtime.GOOS, Hardware: runtime.GOARCH}})
	if err != nil {
		return 0, 0, err
	}
	for {
		if client.Idle() {
			if err := w.Flush(); err != nil {
				return captured, dropped, err
			}
		}
		record, err := client.Next()
		if dropped += record.Lost; err != nil || record.Kind == capwire.End {
			end := time.Now()
			stats := pcapgo.NgInterfaceStatistics{LastUpdate: end, StartTime: start, EndTime: end, PacketsReceived: captured + dropped, PacketsDropped: dropped}
			return captured, dropped, cmp.Or(err, w.WriteInterfaceStats(0, stats), w.Flush())
		}
		if err := writePacket(w, record); err != nil {
			return captured, dropped, err
		}
		captured++
	}
}

func writePacket(w *pcapgo.NgWriter, record capwire.Record) error {
	queue := uint32(record.Queue)
	options := pcapgo.NgPacketOptions{Flags: &pcapgo.NgEpbFlags{Direction: pcapgo.NgEpbFlagDirectionInbound}, Queue: &queue}
	if record.Kind == capwire.Sent {
		options.Flags.Direction = pcapgo.NgEpbFlagDirectionOutbound
	}
	if record.Lost > 0 {
		options.DropCount = &record.Lost
	}
	info := gopacket.CaptureInfo{Timestamp: time.Unix(0, record.UnixNano), CaptureLength: len(record.Data), Length: int(record.WireLen)}
	return w.WritePacketWithOptions(info, record.Data, options)
}
