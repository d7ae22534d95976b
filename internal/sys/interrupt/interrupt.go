// Package interrupt turns the signals that ask a program to stop into a context.
package interrupt

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// echo is how soon a further signal is the same request: timeout(1) signals its
// child and then the whole group.
const echo = 50 * time.Millisecond

// Context ends at SIGINT, SIGTERM or one of also. After that, a SIGINT or SIGTERM
// calls again, which should end the process. stop gives the signals back.
func Context(again func(syscall.Signal), also ...os.Signal) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, append(also, syscall.SIGINT, syscall.SIGTERM)...)
	go func() {
		<-signals
		first := time.Now()
		cancel()
		for s := range signals {
			if (s == syscall.SIGINT || s == syscall.SIGTERM) && time.Since(first) > echo {
				again(s.(syscall.Signal))
			}
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
		cancel()
	}
}
