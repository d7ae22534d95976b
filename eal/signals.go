package eal

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// untilSignal returns the context of [Main]. It writes nothing, so a blocked
// standard error cannot hold it up. SIGHUP is the program's, which may reload on it.
func untilSignal() (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		// timeout(1) signals its child and then the whole group, which is one request.
		const echo = 50 * time.Millisecond
		<-signals
		first := time.Now()
		cancel()
		for s := range signals {
			if time.Since(first) > echo {
				die(s.(syscall.Signal))
			}
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
		cancel()
	}
}

// die ends the process by a signal or, where that was ignored at the start, with
// the status that a shell would give it.
func die(sig syscall.Signal) {
	signal.Reset(sig)
	_ = syscall.Kill(os.Getpid(), sig)
	time.Sleep(100 * time.Millisecond)
	os.Exit(128 + int(sig))
}
