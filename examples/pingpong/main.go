// Pingpong measures the latency of RDMA sends and the bandwidth of RDMA writes,
// between two hosts or between two queue pairs of one device.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	_ "github.com/gopmd/gopmd/pmd/all" // the RDMA drivers, and ports for a model's cable
	"github.com/gopmd/gopmd/rdma"
	_ "github.com/gopmd/gopmd/sim/all" // for --sim
)

const synopsis = "pingpong [EAL options] -- [--listen HOST:PORT | --connect HOST:PORT] [--size BYTES] [--count N] [DEVICE]"

const maxCount = 10_000_000

type options struct {
	device          string
	listen, connect string
	size, count     int
}

func main() {
	if err := eal.Main(os.Args[1:], start); err != nil {
		fmt.Fprintln(os.Stderr, "pingpong:", err)
		os.Exit(eal.ExitStatus(err))
	}
}

func start(ctx context.Context, rt *eal.Runtime, args []string) error {
	o, err := parse(args, rt.Config().Devices)
	if err != nil {
		return fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	return run(ctx, rt, o, os.Stdout)
}

func parse(args, devices []string) (o options, err error) {
	flags := pflag.NewFlagSet("pingpong", pflag.ExitOnError)
	flags.StringVar(&o.listen, "listen", "", "serve one client on this TCP `ADDRESS`")
	flags.StringVar(&o.connect, "connect", "", "measure against the server at this TCP `ADDRESS`")
	flags.IntVar(&o.size, "size", 4096, "`BYTES` in a message")
	flags.IntVar(&o.count, "count", 1000, "messages in each measurement")
	flags.Usage = func() { fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage()) }
	err = flags.Parse(args)
	switch devices = slices.Concat(devices, flags.Args()); {
	case err != nil:
		return o, err
	case o.listen != "" && o.connect != "":
		return o, errors.New("give --listen or --connect, not both")
	case o.size < 1 || o.size > maxSize || o.count < 1 || o.count > maxCount:
		return o, fmt.Errorf("--size must be 1 to %d, and --count 1 to %d", maxSize, maxCount)
	case len(devices) != 1:
		return o, errors.New("name one device, such as rxe0, or try --sim hns")
	}
	o.device = devices[0]
	return o, nil
}

func run(ctx context.Context, rt *eal.Runtime, o options, out io.Writer) error {
	device, err := rdma.Open(rt, o.device, rdma.Config{})
	if err != nil {
		return err
	}
	client := func(e *end) error { return e.measure(o.size, o.count, out) }
	switch {
	case o.listen != "":
		stream, err := acceptOne(ctx, o.listen)
		if err != nil {
			return err
		}
		return play(ctx, device, stream, (*end).echo)
	case o.connect != "":
		stream, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", o.connect)
		if err != nil {
			return err
		}
		return play(ctx, device, stream, client)
	}
	near, far := net.Pipe()
	served := make(chan error)
	go func() { served <- play(ctx, device, far, (*end).echo) }()
	return errors.Join(play(ctx, device, near, client), <-served)
}

func acceptOne(ctx context.Context, address string) (net.Conn, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	return listener.Accept()
}

// play connects a queue pair over a stream, and takes one role on it.
func play(ctx context.Context, device *rdma.Device, stream net.Conn, role func(*end) error) error {
	defer stream.Close()
	e, err := newEnd(device)
	if err != nil {
		return err
	}
	if err := stream.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	if e.peer, err = e.qp.ConnectOver(stream, e.memory.Remote()); err != nil {
		return err
	}
	// From here on the stream only tells when the peer has gone.
	_ = stream.SetDeadline(time.Time{}) // it fails only if that has happened
	var cancel context.CancelCauseFunc
	e.ctx, cancel = context.WithCancelCause(ctx)
	go func() {
		_, _ = stream.Read(make([]byte, 1)) // however it ends
		cancel(errPeerLeft)
	}()
	return role(e)
}
