package eal

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gopmd/gopmd/internal/sys/interrupt"
)

// Main is the frame of a whole program. It reads the EAL options in args as
// [ParseArgs] does, and calls program with a new Runtime, the other arguments,
// and a context that ends at SIGINT or SIGTERM. Then it closes the Runtime.
//
// A second SIGINT or SIGTERM ends the process at once. Otherwise Main never exits:
// print its error, in which control characters are spelled out, and give [os.Exit]
// the [ExitStatus].
func Main(args []string, program func(ctx context.Context, rt *Runtime, args []string) error) error {
	return MainWithSlog(nil, args, program)
}

// MainWithSlog is [Main] for a program on package slog: gopmd's messages go to log,
// and not to standard error.
func MainWithSlog(log *slog.Logger, args []string, program func(ctx context.Context, rt *Runtime, args []string) error) error {
	config, rest, err := ParseArgs(args)
	if err != nil {
		return err
	}
	config.Slog = log
	ctx, stop := interrupt.Context(die) // SIGHUP is left to the program, which may reload on it
	defer stop()
	rt, err := Init(config)
	if err != nil {
		return err
	}
	return escape(errors.Join(hintMisplaced(program(ctx, rt, rest), rest), rt.Close()))
}

// die ends the process by a signal or, where that was ignored at the start, with
// the status that a shell would give it.
func die(sig syscall.Signal) {
	signal.Reset(sig)
	_ = syscall.Kill(os.Getpid(), sig)
	time.Sleep(100 * time.Millisecond)
	os.Exit(128 + int(sig))
}
