package eal

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Main is the frame of a whole program. It reads the EAL options in args as
// [ParseArgs] does, and calls program with a new Runtime, the other arguments,
// and a context that ends at SIGINT or SIGTERM. Then it closes the Runtime.
//
// A second signal ends the process at once. Main itself never exits.
func Main(args []string, program func(ctx context.Context, rt *Runtime, args []string) error) error {
	config, rest, err := ParseArgs(args)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// timeout(1) signals its child and then the whole group, which is one request.
	const echo = 50 * time.Millisecond
	context.AfterFunc(ctx, func() { time.AfterFunc(echo, stop) })
	rt, err := Init(config)
	if err != nil {
		return err
	}
	return errors.Join(program(ctx, rt, rest), rt.Close())
}
