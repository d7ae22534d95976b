package eal

import (
	"context"
	"errors"

	"github.com/gopmd/gopmd/internal/usage"
)

// ErrUsage is matched, with [errors.Is], by errors that are mistakes on a command
// line rather than failures: a bad EAL option, an unknown driver, a device's unknown
// key. Its text is "usage", so a program can report its own mistakes with
//
//	fmt.Errorf("%w: myapp [EAL options] -- FILE", eal.ErrUsage)
var ErrUsage = usage.Err

// ExitStatus returns the customary status for a program that ends with err: 0 for
// nil, 2 if it matches [ErrUsage], and otherwise 1.
func ExitStatus(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, ErrUsage):
		return 2
	}
	return 1
}

// Main is the frame of a whole program. It reads the EAL options in args as
// [ParseArgs] does, and calls program with a new Runtime, the other arguments,
// and a context that ends at SIGINT or SIGTERM. Then it closes the Runtime.
//
// A second SIGINT or SIGTERM ends the process at once. Otherwise Main never exits:
// print its error, in which control characters are spelled out, and give [os.Exit]
// the [ExitStatus].
func Main(args []string, program func(ctx context.Context, rt *Runtime, args []string) error) error {
	config, rest, err := ParseArgs(args)
	if err != nil {
		return err
	}
	ctx, stop := untilSignal()
	defer stop()
	rt, err := Init(config)
	if err != nil {
		return err
	}
	return usage.Escape(errors.Join(HintMisplaced(program(ctx, rt, rest), rest), rt.Close()))
}
